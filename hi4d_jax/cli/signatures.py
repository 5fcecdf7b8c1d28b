"""The signatures of the command functions, read without importing their modules, which would import JAX."""

import ast
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from hi4d_jax.config import Config
from hi4d_jax.io.paths import PathLike

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The names that a command's parameter annotations may use. The command line has no option for a `PoseTerm`.
ANNOTATION_NAMES = {"Config": Config, "Literal": Literal, "PathLike": PathLike, "PoseTerm": Any, "Sequence": Sequence}


def load_signature(module_path: str, function_name: str) -> Callable[..., Any]:
    """Return a function with the parameters and docstring of `function_name`, and no body.

    Args:
        module_path: The source file that defines it, relative to the package.
        function_name: A top-level function of that file.
    """
    path = PACKAGE_DIRECTORY / module_path
    definitions = (node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.FunctionDef))
    definition = next(node for node in definitions if node.name == function_name)
    definition.body, definition.returns, definition.decorator_list = definition.body[:1], None, []
    namespace: dict[str, Any] = {"__name__": __name__, **ANNOTATION_NAMES}
    exec(compile(ast.Module([definition], []), path, "exec"), namespace)
    return namespace[function_name]
