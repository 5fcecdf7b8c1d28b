"""The part of an avatar's shape that tracking refines: a multiresolution displacement field in canonical space.

Displacing the level set, rather than retraining occupancy, lets a hem move centimetres in a frame and keep its shape.
Only nodes near the surface are stored, with all levels in one table.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct
from jaxtyping import Array, Float, Int
from pykdtree.kdtree import KDTree
from scipy import ndimage

from hi4d_jax.avatar.fields import CANONICAL_BOX
from hi4d_jax.geometry.grid import CORNERS, Grid, find_neighbor_indices, gather_weighted
from hi4d_jax.geometry.scheduling import take_rows

CELL_SIZES = (0.06, 0.02)  # metres
CAPACITIES = (2304, 18_432)  # nodes: enough for about 2.3 square metres of surface, above which the cells grow
BAND_LAYER_COUNT = 3  # stored nodes for each square cell of surface
UNUSED_NODE_POSITION = 10.0  # metres
LEVEL_OF_ROW = np.repeat(np.arange(len(CELL_SIZES)), CAPACITIES)

InterpolationWeights = tuple[Int[Array, "... k"], Float[Array, "... k"]]


@struct.dataclass
class DisplacementGrids:
    """The sparse grids of a displacement field, one for each of CELL_SIZES."""

    grids: tuple[Grid, ...]
    rows: tuple[Int[Array, " nodes"], ...]
    """For each grid node, the table row of the nearest stored node."""
    neighbors: Int[Array, "rows 6"]
    """The rows of each row's six neighbours. A missing neighbour is the row itself."""
    node_positions: Float[Array, "rows 3"]
    """Each row's node, in canonical space. Unused rows lie at UNUSED_NODE_POSITION."""

    def compute_interpolation_weights(self, point: Float[Array, "... 3"]) -> InterpolationWeights:
        """Returns the table rows that displace a canonical point, eight for each level, and their weights."""
        nodes, weights = zip(*(grid.compute_corner_weights(point) for grid in self.grids), strict=True)
        rows = [take_rows(table, node) for table, node in zip(self.rows, nodes, strict=True)]
        return jnp.concatenate(rows, -1), jnp.concatenate(weights, -1)


class DisplacementField(nn.Module):
    """The displacement, in metres, as a Flax module whose one parameter is the table."""

    @nn.compact
    def __call__(self, interpolation: InterpolationWeights) -> Float[Array, "... 3"]:
        return gather_weighted(self.param("table", nn.initializers.zeros, (sum(CAPACITIES), 3)), *interpolation)


def evaluate_displacement(table: Float[Array, "rows 3"], interpolation: InterpolationWeights) -> Float[Array, "... 3"]:
    """Returns the canonical displacement, in metres, at the points that `interpolation` was computed for."""
    return jnp.asarray(DisplacementField().apply({"params": {"table": table}}, interpolation))


def _make_level(points: np.ndarray, cell: float, capacity: int, first_row: int) -> tuple[Grid, Any, Any, Any]:
    """Returns one level's grid, and its parts of `rows`, `neighbors` and `node_positions`."""
    shape = tuple((np.ceil(np.array(CANONICAL_BOX) / cell).astype(int) + 3).tolist())
    while True:
        origin = (points.min(0) + points.max(0)) / 2 - cell * (np.array(shape) - 1) / 2
        is_stored = np.zeros(shape, bool)
        is_stored[tuple((((points - origin) / cell).astype(int)[:, None] + CORNERS).T)] = True
        if is_stored.sum() <= capacity:
            break
        cell *= 1.05
    level_rows, rows, neighbors = first_row + np.arange(capacity), np.full(shape, -1), find_neighbor_indices(is_stored)
    rows[is_stored] = level_rows[: len(neighbors)]
    neighbors = np.pad(neighbors, ((0, capacity - len(neighbors)), (0, 0)), constant_values=-1)
    nearest_stored = ndimage.distance_transform_edt(~is_stored, return_distances=False, return_indices=True)
    grid = Grid(jnp.asarray(origin), jnp.asarray(cell, jnp.float32), shape)
    positions = np.full((capacity, 3), UNUSED_NODE_POSITION, np.float32)
    positions[: is_stored.sum()] = origin + cell * np.argwhere(is_stored)
    return (
        grid,
        rows[tuple(nearest_stored)].ravel(),
        np.where(neighbors < 0, level_rows[:, None], first_row + neighbors),
        positions,
    )


def make_displacement_grids(points: np.ndarray) -> DisplacementGrids:
    """Builds grids whose stored nodes surround the (n, 3) canonical surface `points`."""
    first_rows = np.cumsum((0, *CAPACITIES[:-1])).tolist()
    levels = [_make_level(points, *level) for level in zip(CELL_SIZES, CAPACITIES, first_rows, strict=True)]
    grids, rows, *tables = zip(*levels, strict=True)
    return DisplacementGrids(
        grids, tuple(map(jnp.asarray, rows)), *(jnp.asarray(np.concatenate(parts)) for parts in tables)
    )


def match_rows(positions: np.ndarray, target_positions: np.ndarray) -> np.ndarray:
    """Returns, for each row of `positions`, the nearest row of `target_positions` on the same level."""
    queries, targets = (np.c_[nodes, UNUSED_NODE_POSITION * LEVEL_OF_ROW] for nodes in (positions, target_positions))
    return KDTree(targets).query(queries)[1]
