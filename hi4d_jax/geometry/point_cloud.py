"""Oriented point clouds, and a nearest-neighbour search that runs inside `jit` on any device.

Clouds are stored in progressive order: every prefix covers the whole surface evenly, so subsampling is a slice.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int
from pykdtree.kdtree import KDTree

from hi4d_jax.geometry.linear import compute_norm, dot
from hi4d_jax.geometry.scheduling import map_chunked, materialize, take_rows

POINTS_PER_PATCH = 64
PATCH_SIZE = 256  # patches overlap fourfold, so the nearest patch nearly always holds the nearest point
QUERY_CHUNK_SIZE = 1024  # queries at a time, so that their distance table stays in cache
PROGRESSIVE_CELL_SIZES = 0.2 * 0.75 ** np.arange(10)  # metres

type CostFunction = Callable[[slice], Float[Array, "... n"]]


@struct.dataclass
class PointCloud:
    """Surface samples, in metres, with unit normals."""

    points: Float[Array, "n 3"]
    normals: Float[Array, "n 3"]
    spacing: Float[Array, ""]
    """Metres between neighbouring points. Each point represents a disc of this radius."""
    patches: Int[Array, "patches size"] | None = None
    """Row i lists the points nearest to point i. Without patches, every point is searched."""
    evidence: Float[Array, " n"] | None = None
    """From 0 to 1, how far the scan can be trusted at each point: 0 where no camera saw it. None means 1."""

    def extract_subset(self, index: Int[Array, " n"]) -> Self:
        """Returns the points at `index`, with the same spacing and without patches."""
        return type(self)(self.points[index], self.normals[index], self.spacing)

    def subsample(self, count: int) -> Self:
        """Returns the first `count` points, with the spacing scaled to their density and without patches."""
        spacing = self.spacing * max(self.points.shape[-2] / count, 1) ** 0.5
        evidence = None if self.evidence is None else self.evidence[..., :count]
        return type(self)(self.points[..., :count, :], self.normals[..., :count, :], spacing, None, evidence)


@struct.dataclass
class SurfaceHit:
    """The nearest point of a cloud to each query point."""

    index: Int[Array, "..."]
    distance: Float[Array, "..."]
    """Signed distance from the surface to the query, in metres, positive outside."""
    direction: Float[Array, "... 3"]
    """The gradient of `distance` with respect to the query."""
    normal_cosine: Float[Array, "..."]
    """The cosine between the two normals."""

    def compute_cost(self, normal_scale: ArrayLike) -> Float[Array, "..."]:
        """Returns the matching cost in square metres. Perpendicular normals cost a distance of 1.4 `normal_scale`."""
        return self.distance**2 + 2 * (1 - self.normal_cosine) * jnp.square(normal_scale)


def compute_progressive_order(points: np.ndarray) -> np.ndarray:
    """Returns a permutation of (n, 3) `points` that lists one point of each large cell, then of each smaller cell."""
    order, ordered_count = np.random.default_rng(0).permutation(len(points)), 0
    offsets = (points - points.min(0)).T
    for cell in PROGRESSIVE_CELL_SIZES:
        x, y, z = (offsets / cell).astype(np.int64)
        # Sorting cell keys with each point's rank in the low bits finds the first point of every cell.
        keys = np.sort((x << 48 | y << 36 | z << 24).take(order) | np.arange(len(order)))
        is_leading = np.arange(len(order)) < ordered_count
        is_leading[keys[np.r_[True, np.diff(keys >> 24) > 0]] & (1 << 24) - 1] = True
        order, ordered_count = np.r_[order[is_leading], order[~is_leading]], int(is_leading.sum())
    return order


def make_point_cloud(points: np.ndarray, normals: np.ndarray, area: float) -> PointCloud:
    """Builds a searchable cloud from (n, 3) points in progressive order that cover `area` square metres."""
    points = np.ascontiguousarray(points, np.float32)
    patches = KDTree(points).query(points[: len(points) // POINTS_PER_PATCH], k=PATCH_SIZE)[1]
    spacing = np.float32(np.sqrt(area / len(points)))
    return PointCloud(*jax.device_put((points, normals.astype(np.float32), spacing, patches.astype(np.int32))))


def find_packed_argmin(compute_costs: CostFunction, count: int, slice_count: int = 8) -> Int[Array, "..."]:
    """Finds the index of the cost of least magnitude, to a relative tolerance of 0.1% for a thousand costs.

    The index is packed into the low bits of each cost, so that a plain minimum finds it, and the costs are computed a
    slice at a time, so that they are never all stored. On a CPU that is twenty times faster than `jnp.argmin`.

    Args:
        compute_costs: Returns the costs of a slice of the candidates, along its last axis.
        count: The number of candidates.
        slice_count: The number of slices, if it divides `count`; otherwise their greatest common divisor is used.
    """
    index_mask, width = (1 << (count - 1).bit_length()) - 1, count // math.gcd(count, slice_count)

    def pack_keys(first: int) -> Array:
        # The small offset keeps the keys above the denormals, which are flushed to zero.
        bits = jax.lax.bitcast_convert_type(
            compute_costs(slice(first, first + width)).astype(jnp.float32) + 1e-12, jnp.int32
        )
        return bits & (2**31 - 1 - index_mask) | np.arange(first, first + width, dtype=np.int32)

    minimum = jax.lax.bitcast_convert_type(
        reduce(jax.lax.min, map(pack_keys, range(0, count, width))), jnp.float32
    ).min(-1)
    return jax.lax.bitcast_convert_type(minimum, jnp.int32) & index_mask


def compute_squared_distances(
    queries: Float[Array, "... q d"], targets: Float[Array, "... n d"]
) -> Float[Array, "... q n"]:
    """Returns the squared Euclidean distance from every query to every target."""
    terms = [(queries[..., :, None, d] - targets[..., None, :, d]) ** 2 for d in range(queries.shape[-1])]
    return sum(terms[1:], terms[0])


def make_distance_function(queries: Float[Array, "q d"], targets: Float[Array, "n d"]) -> CostFunction:
    """Returns a function from a slice of the targets to the (q, slice) squared distances of the queries to them.

    Expanding |q - t|^2 halves the work. The origin is moved to the first target, which limits cancellation.
    """
    queries, targets = materialize(queries - targets[0]).T[:, :, None], targets - targets[0]
    squared_norms, table = (
        materialize(reduce(jnp.add, queries**2)),
        materialize(jnp.vstack([(targets**2).sum(1), -2 * targets.T])),
    )
    coordinates = list(queries)

    def compute_costs(columns: slice) -> Array:
        first, *rest = table[:, columns]
        return sum(
            (coordinate * row[None] for coordinate, row in zip(coordinates, rest, strict=True)),
            squared_norms + first[None],
        )

    return compute_costs


def _find_nearest_indices(
    queries: Float[Array, "q d"], targets: Float[Array, "n d"], patches: Array | None
) -> Int[Array, " q"]:
    centers = targets if patches is None else targets[: len(patches)]
    members = [] if patches is None else [take_rows(column, patches) for column in targets.T]

    def search_chunk(chunk: Array) -> Array:
        center = find_packed_argmin(make_distance_function(chunk, centers), len(centers))
        if patches is None:
            return center

        def compute_member_costs(columns: slice) -> Array:
            terms = [
                (chunk[:, d, None] - take_rows(column[:, columns], center)) ** 2 for d, column in enumerate(members)
            ]
            return sum(terms[1:], terms[0])

        return patches[center, find_packed_argmin(compute_member_costs, patches.shape[1], 4)]

    return map_chunked(search_chunk, queries, QUERY_CHUNK_SIZE)


@jax.jit
def find_nearest(cloud: PointCloud, queries: PointCloud, normal_scale: ArrayLike | None = None) -> SurfaceHit:
    """Finds the nearest point of `cloud` to each query, and the signed distance to that point's disc.

    Args:
        cloud: The surface. With patches the search is approximate.
        queries: The query points and their normals.
        normal_scale: Metres of distance for a unit difference between normals. With None, only positions count.
    """

    def make_features(source: PointCloud) -> Array:
        return (
            source.points
            if normal_scale is None
            else jnp.concatenate([source.points, normal_scale * source.normals], -1)
        )

    index = _find_nearest_indices(make_features(queries), make_features(cloud), cloud.patches)
    normal, offset = cloud.normals[index], queries.points - cloud.points[index]
    height = dot(offset, normal)
    tangential = offset - height[:, None] * normal
    beyond_disc = tangential * jnp.maximum(1 - cloud.spacing / compute_norm(tangential), 0)[:, None]
    side = jnp.where(height < 0, -1.0, 1.0)
    outward = (jnp.abs(height) + 1e-7)[:, None] * normal + side[:, None] * beyond_disc
    distance = compute_norm(outward)
    return SurfaceHit(index, side * distance, outward / distance[:, None], dot(normal, queries.normals))
