"""The argument parser. Each command's options and help come from its function's signature and docstring."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, get_args, get_origin

from docstring_parser.google import parse as parse_docstring
from jsonargparse import ArgumentParser, set_parsing_settings

import hi4d_jax
from hi4d_jax.cli.config_files import PRESET_PATHS, read_config_file
from hi4d_jax.cli.signatures import load_signature
from hi4d_jax.config import Config

COMMANDS = {
    "track": ("commands/track.py", "track"),
    "view": ("commands/view.py", "open_viewer"),
    "render": ("commands/render.py", "render"),
    "export": ("commands/export.py", "export"),
    "overlay": ("commands/overlay.py", "overlay"),
    "register": ("commands/register.py", "register"),
    "avatar": ("commands/avatar.py", "learn_avatar"),
    "animate": ("commands/animate.py", "animate"),
    "keypoints": ("commands/keypoints.py", "triangulate"),
    "body import": ("commands/body.py", "import_body"),
    "evaluate geometry": ("commands/evaluate_geometry.py", "evaluate_geometry"),
    "evaluate bodies": ("commands/evaluate_bodies.py", "evaluate_bodies"),
    "stats": ("commands/stats.py", "contact_stats"),
    "generate": ("synthetic/clips.py", "generate"),
}
"""The source file and the function of each command."""
GROUPS = {"body": "Work with body models.", "evaluate": "Score meshes or bodies, as the paper does."}
NAMED_PARAMETERS = ("out", "truth")
"""These are options even where they are required. Other required parameters are positional."""


@dataclass(frozen=True)
class Invocation:
    """A parsed command line: a function of `hi4d_jax`, and its keyword arguments."""

    function_name: str
    arguments: dict[str, Any]


def _add_arguments(parser: ArgumentParser, function: Callable[..., Any]) -> None:
    parameters = inspect.signature(function).parameters
    help_texts = {entry.arg_name: entry.description for entry in parse_docstring(function.__doc__).params}
    for name, parameter in parameters.items():
        is_required, annotation = parameter.default is parameter.empty, parameter.annotation
        options: dict[str, Any] = {"help": (help_texts[name] or "").replace("%", "%%")}
        if name in ("config", "terms"):
            continue
        if name == "show_progress":
            name, options = "quiet", {"help": "Draw no progress bars.", "action": "store_true"}
        elif annotation is bool:
            options |= {"action": "store_true"}
        elif any(get_origin(member) is Sequence for member in (annotation, *get_args(annotation))):
            options |= {"nargs": "+"}
        else:
            options |= {"type": annotation} | ({} if is_required else {"default": parameter.default})
        if is_required and name not in NAMED_PARAMETERS:
            parser.add_argument(name, **options)
        else:
            parser.add_argument(f"--{name}", required=is_required, **options)
    if "config" in parameters:
        parser.add_argument("--config", action="config", help=f"A YAML file, or a preset: {', '.join(PRESET_PATHS)}.")
        parser.add_class_arguments(Config)


def _build_parser(arguments: Sequence[str]) -> ArgumentParser:
    set_parsing_settings(docstring_parse_attribute_docstrings=True)
    parser = ArgumentParser(prog="hi4d", description=hi4d_jax.__doc__, version=hi4d_jax.__version__)
    subcommands = {"": parser.add_subcommands(dest="command")}
    for name, source in COMMANDS.items():
        (group, _, leaf), function = name.rpartition(" "), load_signature(*source)
        if group not in subcommands:
            group_parser = ArgumentParser(description=GROUPS[group])
            subcommands[""].add_subcommand(group, group_parser, help=GROUPS[group])
            subcommands[group] = group_parser.add_subcommands(dest="command")
        required = [p.name for p in inspect.signature(function).parameters.values() if p.default is p.empty]
        usage = " ".join(f"--{key} {key.upper()}" if key in NAMED_PARAMETERS else key.upper() for key in required)
        summary = str(function.__doc__).partition("\n")[0]
        command_parser = ArgumentParser(description=summary, usage=f"hi4d {name} {usage} [options]")
        if " ".join(arguments[: name.count(" ") + 1]) == name:  # adding the settings is slow, so only once
            _add_arguments(command_parser, function)
        subcommands[group].add_subcommand(leaf, command_parser, help=summary)
    return parser


def _normalize_arguments(arguments: Sequence[str]) -> list[str]:
    """Replace each `--config` by its settings as JSON, and attach `-y` to its `--up`, or it would be an option."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
    normalized: list[str] = []
    for previous, word in pairwise(["", *words]):
        if previous == "--up":
            normalized[-1] += f"={word.lower().removeprefix('+')}"
        else:
            normalized.append(json.dumps(read_config_file(word), default=str) if previous == "--config" else word)
    return normalized


def parse_command_line(arguments: Sequence[str]) -> Invocation:
    """Parse `arguments`, which exclude the program's name. Exits after `--help`, or with code 2 on a usage error.

    Raises:
        InputError: A config file or a setting is not valid.
    """
    parser = _build_parser(arguments)
    namespace, words = parser.instantiate(parser.parse_args(_normalize_arguments(arguments))), []
    while "command" in namespace:
        words.append(namespace.command)
        namespace = namespace[namespace.command]
    function = load_signature(*COMMANDS[" ".join(words)])
    parameters = inspect.signature(function).parameters
    values = {name: namespace[name] for name in parameters if name in namespace}
    if "show_progress" in parameters:
        values["show_progress"] = not namespace.quiet
    if "config" in parameters:
        values["config"] = Config(**{setting.name: namespace[setting.name] for setting in fields(Config)})
    return Invocation(function.__name__, values)
