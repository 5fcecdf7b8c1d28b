"""The nodes of a grid that training samples reach: a twentieth of the finest grid. Only these are trained."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int
from scipy import ndimage

from hi4d_jax.geometry.grid import Grid, find_neighbor_indices
from hi4d_jax.geometry.scheduling import take_rows

DENSITY_SIGMA = 1.0  # cells


@struct.dataclass
class NarrowBand:
    """A subset of a grid's nodes, as sorted flat indices."""

    nodes: Int[Array, " rows"]
    neighbors: Int[Array, "6 rows"]
    """The rows of each row's neighbours, or the row count for a neighbour outside the band."""

    @classmethod
    def from_points(cls, grid: Grid, points: np.ndarray, max_row_count: int) -> Self:
        """Selects the `max_row_count` nodes with the highest density of the (n, 3) `points`."""
        nearest = np.rint((points - np.asarray(grid.origin)) / np.asarray(grid.cell)).astype(int)
        counts = np.bincount(np.ravel_multi_index(tuple(nearest.T), grid.shape, "clip"), minlength=grid.size)
        density = ndimage.gaussian_filter(counts.reshape(grid.shape).astype(np.float32), DENSITY_SIGMA, radius=2)
        mask = np.zeros(grid.shape, bool)
        mask.flat[np.argpartition(-density, min(max_row_count, grid.size) - 1, axis=None)[:max_row_count]] = True
        neighbors = find_neighbor_indices(mask)
        return cls(jnp.asarray(np.flatnonzero(mask)), jnp.asarray(np.where(neighbors < 0, len(neighbors), neighbors).T))

    def scatter_rows(self, rows: Float[Array, "rows channels"], values: Float[Array, "nodes channels"]) -> Array:
        """Returns `values` with the band's nodes replaced by `rows`."""
        return values.at[self.nodes].set(rows, indices_are_sorted=True, unique_indices=True, mode="promise_in_bounds")

    def compute_laplacian(self, rows: Float[Array, "rows channels"]) -> Float[Array, "rows channels"]:
        """Returns half the gradient of the squared differences between neighbours, with zeros outside the band."""
        padded = jnp.pad(rows, ((0, 1), (0, 0)))
        return 6 * rows - sum(take_rows(padded, side) for side in self.neighbors)
