"""Multiresolution isosurface extraction, which samples a field finely only near its zero level set."""

from collections.abc import Callable

import numpy as np
from skimage.measure import marching_cubes

from hi4d_jax.mesh.triangle_mesh import Mesh

type Fields = Callable[[np.ndarray], np.ndarray]
"""Maps (N, 3) points to (channels, N) approximate signed distances, negative inside."""

STRIDES = (8, 4, 2, 1)
REFINEMENT_RADIUS = 1.6  # cells of the current level: their diagonal, less the part that interpolation gets right


def _upsample_grid(values: np.ndarray) -> np.ndarray:
    """Interpolate (channels, X, Y, Z) values linearly onto a grid of half the spacing."""
    fine = np.empty((len(values), *(2 * n - 1 for n in values.shape[1:])), np.float32)
    fine[:, ::2, ::2, ::2] = values
    for view in (fine[:, :, ::2, ::2].swapaxes(0, 1), fine[:, :, :, ::2].swapaxes(0, 2), fine.swapaxes(0, 3)):
        view[1::2] = (view[:-1:2] + view[2::2]) / 2
    return fine


def compute_grid_shape(low: np.ndarray, high: np.ndarray, cell: float, stride: int = 1) -> tuple[int, ...]:
    """Return the node count along each axis of the grid of `sample_fields`, taking every `stride`-th node."""
    return tuple((np.ceil((high - low) / (cell * STRIDES[0])).astype(int) * STRIDES[0] // stride + 1).tolist())


def sample_fields(fields: Fields, low: np.ndarray, high: np.ndarray, cell: float, band: float = 0) -> np.ndarray:
    """Sample fields on a regular grid, from coarse to fine.

    Args:
        fields: The function to sample.
        low: (3,) position of the first node, in metres.
        high: (3,) position that the grid reaches or exceeds.
        cell: Node spacing, in metres.
        band: Values within this distance of zero are exact. The others may be interpolated.

    Returns:
        (channels, X, Y, Z) values at `low + cell * (i, j, k)`.
    """
    shape = compute_grid_shape(low, high, cell, STRIDES[0])
    nodes = np.indices(shape).reshape(3, -1).T
    values = fields(low + cell * STRIDES[0] * nodes).reshape(-1, *shape)
    is_exact = np.ones(shape, bool)
    for stride in STRIDES[1:]:
        values, coarse_is_exact = _upsample_grid(values), is_exact
        is_exact = np.zeros(values.shape[1:], bool)
        is_exact[::2, ::2, ::2] = coarse_is_exact
        pending = np.flatnonzero((np.abs(values) < band + REFINEMENT_RADIUS * cell * stride).any(0) & ~is_exact)
        if len(pending):
            nodes = np.stack(np.unravel_index(pending, is_exact.shape), axis=1)
            values.reshape(len(values), -1)[:, pending] = fields(low + cell * stride * nodes)
            is_exact.ravel()[pending] = True
    return values


def run_marching_cubes(values: np.ndarray, low: np.ndarray, cell: float) -> Mesh:
    """Extract the closed surface around the negative values of a grid.

    Args:
        values: (X, Y, Z) signed distances at `low + cell * (i, j, k)`.
        low: (3,) position of the first node, in metres.
        cell: Node spacing, in metres.

    Returns:
        The surface, which is empty if no value is negative.
    """
    if values.min() >= 0:
        return Mesh.from_arrays(np.zeros((0, 3)), np.zeros((0, 3)))
    padded = np.pad(values, 1, constant_values=cell)
    # A value of zero would put several vertices on one node, and make the surface non-manifold there.
    padded[np.abs(padded) < 1e-3 * cell] = 1e-3 * cell
    # Visit only the cubes with a negative corner. scikit-image indexes a cube by its highest corner.
    cube_mask = padded < 0
    for view in (cube_mask.swapaxes(0, axis) for axis in range(3)):
        view[1:] |= view[:-1]
    vertices, faces, *_ = marching_cubes(padded, 0.0, mask=cube_mask)
    return Mesh.from_arrays(low + cell * (vertices.astype(float) - 1), faces)


def extract_isosurfaces(fields: Fields, low: np.ndarray, high: np.ndarray, cell: float) -> list[Mesh]:
    """Return the closed zero level set of each channel of `fields`. The arguments are those of `sample_fields`."""
    return [run_marching_cubes(values, low, cell) for values in sample_fields(fields, low, high, cell)]
