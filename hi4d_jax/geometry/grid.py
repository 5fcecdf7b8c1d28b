"""Regular grids and trilinear interpolation."""

import itertools
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float, Int

from hi4d_jax.geometry.linear import dot, einsum
from hi4d_jax.geometry.scheduling import make_opaque_ones, materialize, take_rows

CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
type Shape = tuple[int, ...]


@struct.dataclass
class Grid:
    """Nodes at `origin + cell * (i, j, k)`, in metres. Values on a grid are stored flat, in C order."""

    origin: Float[Array, "3"]
    cell: Float[Array, ""]
    shape: Shape = struct.field(pytree_node=False)

    @classmethod
    def from_center(cls, center: Float[Array, "3"], size: tuple[float, ...], cell: float) -> Self:
        """Creates the smallest grid of spacing `cell` that covers a box of side lengths `size` about `center`."""
        shape = np.ceil(np.array(size) / cell).astype(int) + 1
        return cls(center - cell * (shape - 1) / 2, jnp.asarray(cell), tuple(shape.tolist()))

    @property
    def size(self) -> int:
        """The number of nodes."""
        return int(np.prod(self.shape))

    def compute_node_positions(self) -> Float[Array, "nodes 3"]:
        """Returns the position of every node, in storage order."""
        return self.origin + self.cell * jnp.indices(self.shape).reshape(3, -1).T

    def _to_grid_coordinates(self, point: Float[Array, "... 3"]) -> Float[Array, "... 3"]:
        """Converts metres to cells. Points outside the grid are clamped to its border."""
        return materialize(jnp.clip((point - self.origin) / self.cell, 0, np.array(self.shape) - 1))

    def compute_corner_weights(self, point: Float[Array, "... 3"]) -> tuple[Int[Array, "... 8"], Float[Array, "... 8"]]:
        """Returns the flat indices of the eight nodes around each point, and their trilinear weights."""
        return _compute_corner_weights(self.shape, self._to_grid_coordinates(point))

    def interpolate_values(
        self, values: Float[Array, "nodes channels"], point: Float[Array, "... 3"]
    ) -> Float[Array, "... channels"]:
        """Interpolates `values` trilinearly at `point`, which is clamped to the grid. Differentiable in both."""
        return _interpolate_differentiably(self.shape, values, self._to_grid_coordinates(point))

    def resample_values(
        self, values: Float[Array, "nodes channels"], target: "Grid"
    ) -> Float[Array, "target_nodes channels"]:
        """Evaluates `interpolate_values` at every node of `target`, as one matrix product for each axis."""
        for axis in (2, 1, 0):
            positions = target.origin + target.cell * jnp.arange(target.shape[axis])[:, None]
            coordinates = self._to_grid_coordinates(positions)[:, axis]
            weights = jax.nn.relu(1 - jnp.abs(coordinates[:, None] - jnp.arange(self.shape[axis])))
            values = einsum(
                "ji,aib->ajb", weights, values.reshape(int(np.prod(self.shape[:axis])), self.shape[axis], -1)
            )
        return values.reshape(target.size, -1)


def find_neighbor_indices(mask: np.ndarray) -> np.ndarray:
    """Finds the six axis neighbours of each selected node of a grid.

    Args:
        mask: (x, y, z) booleans that select n nodes.

    Returns:
        (n, 6) indices into the selected nodes in C order, with -1 for a neighbour that is not selected.
    """
    indices, offsets = np.full(mask.shape, -1), np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    indices[mask] = np.arange(mask.sum())
    return np.pad(indices, 1, constant_values=-1)[tuple((np.argwhere(mask)[:, None] + offsets + 1).T)].T


def _compute_strides(shape: Shape) -> np.ndarray:
    return np.array([shape[1] * shape[2], shape[2], 1])


def _locate_cell(shape: Shape, position: Float[Array, "... 3"]) -> tuple[Int[Array, "..."], Float[Array, "... 3"]]:
    """Returns the flat index of the cell's lowest node, and the fractional position within the cell."""
    low = jnp.clip(jnp.floor(position), 0, np.array(shape) - 2)
    base_index = dot(low, jnp.asarray(_compute_strides(shape), low.dtype))  # integers, so floats are exact
    return jnp.clip(base_index.astype(jnp.int32), 0), position - low


def _compute_corner_weights(
    shape: Shape, position: Float[Array, "... 3"]
) -> tuple[Int[Array, "... 8"], Float[Array, "... 8"]]:
    base_index, fraction = _locate_cell(shape, position)
    x, y, z = (1 - CORNERS[:, axis] + (2 * CORNERS[:, axis] - 1) * fraction[..., axis, None] for axis in range(3))
    return base_index[..., None] + CORNERS @ _compute_strides(shape), materialize(x * y * z)


def _interpolate_trilinear(shape: Shape, values: Array, position: Array, derivative_axis: int | None = None) -> Array:
    """Returns the interpolated values, or their derivative per cell along `derivative_axis`."""
    base_index, fraction = _locate_cell(shape, position)

    def interpolate_axis(offset: int, axis: int) -> Array:
        if axis == 3:
            return take_rows(values, base_index + offset)
        low = interpolate_axis(offset, axis + 1)
        high = interpolate_axis(offset + _compute_strides(shape)[axis], axis + 1)
        return high - low if axis == derivative_axis else low + fraction[..., axis, None] * (high - low)

    return materialize(interpolate_axis(0, 0))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _interpolate_differentiably(
    shape: Shape, values: Float[Array, "nodes channels"], position: Float[Array, "... 3"]
) -> Array:
    return _interpolate_trilinear(shape, values, position)


@partial(_interpolate_differentiably.defjvp, symbolic_zeros=True)
def _compute_interpolation_jvp(shape: Shape, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Automatic differentiation would transpose the eight gathers into eight scatters, each with its own buffer."""
    (values, position), (values_tangent, position_tangent), terms = primals, tangents, []
    if not isinstance(values_tangent, SymbolicZero):
        rows, weights = _compute_corner_weights(shape, position)
        terms.append((take_rows(values_tangent, rows) * weights[..., None]).sum(-2))
    if not isinstance(position_tangent, SymbolicZero):
        terms += [
            _interpolate_trilinear(shape, values, position, axis) * position_tangent[..., axis, None]
            for axis in range(3)
        ]
    output = _interpolate_differentiably(shape, values, position)
    return output, sum(terms[1:], terms[0]) / make_opaque_ones(output)


def gather_weighted(
    values: Float[Array, "rows channels"], rows: Int[Array, "... k"], weights: Float[Array, "... k"]
) -> Float[Array, "... channels"]:
    """Returns the sum over k of `weights[..., k] * values[rows[..., k]]`. `rows` must be in range."""
    terms = [take_rows(values, rows[..., k]) * weights[..., k, None] for k in range(rows.shape[-1])]
    return materialize(sum(terms[1:], terms[0]))


def scatter_weighted(
    values: Float[Array, "n channels"], rows: Int[Array, "n k"], weights: Float[Array, "n k"], row_count: int
) -> Float[Array, "row_count channels"]:
    """Applies the transpose of `gather_weighted`: adds `weights[n, k] * values[n]` to row `rows[n, k]` of zeros."""
    table = jnp.zeros((row_count, values.shape[1]))
    updates = weights[..., None] * materialize(values)[:, None]
    return table.at[rows].add(updates, mode="promise_in_bounds", wrap_negative_indices=False)
