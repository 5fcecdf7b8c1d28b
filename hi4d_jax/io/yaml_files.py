"""YAML with bounded size, depth and alias expansion."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from hi4d_jax.errors import InputError

MAX_YAML_BYTES = 256_000
MAX_EXPANDED_NODES = 100_000
CHARACTERS_PER_NODE = 100  # aliases multiply long strings too
MAX_FLOW_DEPTH = 32


class _DepthLimitedLoader(yaml.SafeLoader):
    """PyYAML's scanner takes quadratic time in the depth of brackets, long before the recursion limit is reached."""

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        if self.flow_level >= MAX_FLOW_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(token_class)


def _validate_nodes(root: yaml.Node, path: Path) -> None:
    """Refuse duplicate keys, of which PyYAML would silently keep the last, and exponential alias expansion."""

    @cache
    def count_nodes(node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value) // CHARACTERS_PER_NODE
        if isinstance(node, yaml.SequenceNode):
            return 1 + sum(map(count_nodes, node.value))
        names = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in names:
                raise InputError(f"{path} sets {key.value} in two places (line {key.start_mark.line + 1}). Merge them.")
            names.add(key.value)
        return 1 + sum(count_nodes(key) + count_nodes(value) for key, value in node.value)

    if count_nodes(root) > MAX_EXPANDED_NODES:
        raise InputError(f"{path} expands to over {MAX_EXPANDED_NODES:,} values. Remove its nested YAML aliases.")


def parse_yaml(text: str | bytes, path: Path) -> Any:
    """Parse one YAML document into plain values, or None if it is empty.

    Args:
        text: The document.
        path: Its file, for error messages.

    Raises:
        InputError: It is malformed, repeats a key, or exceeds a limit.
    """
    if len(text) > MAX_YAML_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_YAML_BYTES:,} bytes for YAML. Check the file name.")
    try:
        loader = _DepthLimitedLoader(text)
        if (root := loader.get_single_node()) is None:
            return None
        _validate_nodes(root, path)
        return loader.construct_document(root)
    except RecursionError as error:
        raise InputError(f"Cannot parse {path} as YAML: it is nested too deeply.") from error
    except (LookupError, AttributeError) as error:  # PyYAML does not validate explicitly tagged scalars
        raise InputError(f"Cannot parse {path} as YAML: a value does not match its !! tag.") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"Cannot parse {path} as YAML: {' '.join(str(error).split())}") from error


def read_yaml(path: Path) -> Any:
    """Read a file with `parse_yaml`."""
    with path.open("rb") as file:
        return parse_yaml(file.read(MAX_YAML_BYTES + 1), path)
