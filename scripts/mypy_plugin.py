"""A mypy plugin that removes the rank-specific overloads of `numpy.ndarray.__getitem__`.

NumPy 2.6 declares 63 overloads, and mypy tries every one on an array of unknown rank. It also infers a subscript again
for each overload of the enclosing call, operator or subscript, so the cost is exponential in the nesting depth: one
line such as `a[b[c[:, 0]] < 1]` takes many seconds. The remaining overloads accept the same indices and preserve the
dtype of array results. The removed ones only infer the rank, which no annotation in this project specifies.
"""

import re
from collections.abc import Callable

from mypy.nodes import Decorator, OverloadedFuncDef, OverloadPart
from mypy.plugin import ClassDefContext, Plugin

RANK_ALIAS_PATTERN = re.compile(r"\b_(\d|JustN)D\b")  # the stubs' shape aliases, such as _2D


def _is_rank_specific(overload: OverloadPart) -> bool:
    function = overload.func if isinstance(overload, Decorator) else overload
    return bool(RANK_ALIAS_PATTERN.search(str(function.arguments[0].type_annotation)))


def _remove_rank_overloads(context: ClassDefContext) -> None:
    if context.cls.fullname != "numpy.ndarray":
        return
    for method in context.cls.defs.body:
        if isinstance(method, OverloadedFuncDef) and method.name == "__getitem__":
            method.items = [overload for overload in method.unanalyzed_items if not _is_rank_specific(overload)]
            method.unanalyzed_items = method.items.copy()


class NumpyIndexingPlugin(Plugin):
    """Edits the stub of `numpy.ndarray` before mypy analyzes its methods."""

    def get_base_class_hook(self, fullname: str) -> Callable[[ClassDefContext], None] | None:
        """Return the hook for subclasses of `ndarray`'s base class, and None for others."""
        return _remove_rank_overloads if fullname == "numpy._ArrayOrScalarCommon" else None


def plugin(version: str) -> type[Plugin]:
    """Return the plugin class. mypy calls this function by name."""
    return NumpyIndexingPlugin
