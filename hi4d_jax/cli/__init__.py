"""The `hi4d` command. JAX is imported only once the arguments are known to be valid."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from platformdirs import user_cache_path

import hi4d_jax
from hi4d_jax.cli.parser import Invocation, parse_command_line
from hi4d_jax.errors import InputError
from hi4d_jax.io.paths import expand_path

GC_THRESHOLD = 50_000  # allocations: at Python's default, garbage collection takes a third of JAX's tracing time
HOST_COMMANDS = {
    "contact_stats",
    "evaluate_bodies",
    "evaluate_geometry",
    "export",
    "import_body",
    "open_viewer",
    "overlay",
    "render",
}
"""These never open the accelerator, which a tracking run may be using."""


def keep_compilations() -> None:
    """Enable JAX's persistent compilation cache, unless it is configured. Compiling outlasts tracking a short clip."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("hi4d-jax")))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


def _run_command(invocation: Invocation) -> object:
    gc.set_threshold(GC_THRESHOLD)
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # idle threads would spin on the cores that others need
    if invocation.function_name in HOST_COMMANDS:
        os.environ["JAX_PLATFORMS"] = "cpu"
    keep_compilations()
    outcome = getattr(hi4d_jax, invocation.function_name)(**invocation.arguments)
    atexit.register(gc.freeze)  # the final collection would take a second to traverse JAX's objects
    return outcome.summary(expand_path(invocation.arguments["out"])) if invocation.function_name == "track" else outcome


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, by default that of `sys.argv`, and return the exit code."""
    try:
        print(_run_command(parse_command_line(sys.argv[1:] if arguments is None else arguments)))
    except InputError as error:
        print(f"hi4d: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"hi4d: {error}. Nothing is lost: fix that, and run the same command again.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("hi4d: interrupted. Run the same command again to resume.", file=sys.stderr)
        return 130
    return 0
