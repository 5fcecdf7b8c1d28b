"""Combinations of the signed distances, in metres, of people in contact. All take NumPy or JAX arrays."""

from typing import Any


def compute_smooth_union(first: Any, second: Any, blend_width: Any) -> Any:
    """Returns the signed distance to the union of two surfaces (eq. 6), with gaps under `blend_width / 2` bridged.

    Capture rigs cannot see into narrow gaps, and reconstruct bridges across them. A `blend_width` of zero gives the
    paper's plain maximum of occupancies.
    """
    difference = abs(first - second)
    return (first + second - difference) / 2 - (blend_width - difference).clip(0) ** 2 / (4 * blend_width + 1e-12)


def compute_union_slope(first: Any, second: Any, blend_width: Any) -> Any:
    """Returns the derivative of `compute_smooth_union` with respect to `first`. That for `second` is 1 minus this."""
    return (0.5 + (second - first) / (2 * blend_width + 1e-12)).clip(0, 1)


def compute_compressed_distance(own: Any, other: Any) -> Any:
    """Returns the signed distance to the surface `own`, cut midway through its overlap with the surface `other`."""
    return own - (own + other).clip(None, 0) / 2
