"""Correspondences between a scan and several posed surfaces, in both directions, and between the surfaces."""

from dataclasses import replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int

from hi4d_jax.geometry.point_cloud import (
    POINTS_PER_PATCH,
    PointCloud,
    SurfaceHit,
    compute_progressive_order,
    find_nearest,
    make_point_cloud,
)
from hi4d_jax.mesh.triangle_mesh import Mesh, compute_lengths, normalize_vectors

FAR_DISTANCE = 10.0  # metres: the distance assigned to an excluded match
MAX_INTERIOR_DEPTH = 0.12  # metres: no point of a body is further below its surface
OCCLUSION_DISTANCE = 0.02  # metres: cameras do not see a surface this near to another person
INSIDE_WEIGHT = 0.3  # a model point inside the scan may be self-occluded, whereas one outside is always an error
MAX_NORMAL_SCALE = 0.04  # metres
MIN_DETAIL_CURVATURE = 50.0  # per metre
ASSIGNMENT_HEADROOM = 1.25  # a large person is assigned more than an equal fraction of the scan samples
PIN_WEIGHT = 30.0
UNPINNED = -1


@struct.dataclass
class ScanSamples:
    """Oriented samples of a scan in world space, in progressive order."""

    cloud: PointCloud
    pin_labels: Int[Array, " points"]
    """The person index that a pin assigns to each point, or UNPINNED."""

    def subsample(self, count: int) -> Self:
        """Return the first `count` samples, which cover the scan evenly."""
        return replace(self, cloud=self.cloud.subsample(count), pin_labels=self.pin_labels[:count])


@struct.dataclass
class Correspondences:
    """Nearest-point matches for one set of poses. Distances are signed, in metres, and positive outside."""

    labels: Int[Array, " scan"]
    """The person index assigned to each scan sample."""
    to_model: SurfaceHit
    """(scan,): each scan sample's match on its assigned person."""
    to_model_weight: Float[Array, " scan"]
    second_distance: Float[Array, " scan"]
    """Unsigned distance from each scan sample to its best match on any other person, by position and normal."""
    to_scan: SurfaceHit
    """(people, model): each model sample's match on the scan."""
    to_scan_weight: Float[Array, "people model"]
    other_person: Int[Array, "people model"]
    to_other: SurfaceHit
    """(people, model): each model sample's match on `other_person`, the nearest other person."""


def sample_scan(mesh: Mesh, count: int, detail: float, pins: tuple[np.ndarray, ...] | None = None) -> ScanSamples:
    """Sample a scan's surface deterministically.

    Args:
        mesh: The scan, in world space.
        count: Number of samples, including pins.
        detail: Relative density of high-curvature regions in any prefix of the samples.
        pins: Points (n, 3), normals (n, 3) and person indices (n,). They come first, so subsampling keeps them.
    """
    points, face_indices = mesh.sample_surface(count, np.random.default_rng(0))
    order = compute_progressive_order(points)
    # Fingers, hems and creases are small but decide the labels, so they move forward in the order.
    corners = mesh.faces.take(face_indices[order], axis=0).T
    normal_range, face_size = (
        compute_lengths(np.ptp(values.take(corners, axis=0), axis=0)) for values in (mesh.vertex_normals, mesh.vertices)
    )
    is_curved = normal_range > MIN_DETAIL_CURVATURE * face_size
    rank = (np.arange(count) - count // POINTS_PER_PATCH).clip(0)  # patch centres stay evenly distributed
    order = order[np.argsort(rank / np.where(is_curved, detail, 1), kind="stable")]
    points, normals = points[order], normalize_vectors(mesh.face_vectors[face_indices[order]])
    labels = np.full(count, UNPINNED, np.int32)
    if pins is not None:
        points, normals, labels = (np.r_[a, b][:count] for a, b in zip(pins, (points, normals, labels), strict=True))
    return ScanSamples(make_point_cloud(points, normals, mesh.area), jax.device_put(labels.astype(np.int32)))


def select_hits(hits: SurfaceHit, person: Int[Array, " n"]) -> SurfaceHit:
    """Reduce (people, n) hits to (n,), by taking each query's hit on `person`."""
    return jax.tree.map(lambda values: values[person, jnp.arange(len(person))], hits)


def find_nearest_other(surfaces: PointCloud, queries: PointCloud, person: Array) -> tuple[Int[Array, " n"], SurfaceHit]:
    """Find each query's nearest point on any person except `person`.

    Args:
        surfaces: Posed surfaces, with a leading axis over people.
        queries: n points in world space.
        person: The excluded person index: a scalar, or (n,) for one index per query.

    Returns:
        The nearest person's index and the hit on them. The distance is FAR_DISTANCE if there is no valid match.
    """
    person_count = len(surfaces.points)
    others = jnp.arange(person_count) if person.ndim else (person + jnp.arange(1, max(person_count, 2))) % person_count
    hits = jax.lax.map(lambda other: find_nearest(jax.tree.map(lambda x: x[other], surfaces), queries), others)
    # A sign taken from a single normal can be wrong, and always is beyond MAX_INTERIOR_DEPTH.
    is_invalid = (hits.distance < -MAX_INTERIOR_DEPTH) | (others[:, None] == person)
    distance = jnp.where(is_invalid, FAR_DISTANCE, hits.distance)
    nearest = distance.argmin(0)
    return others[nearest], select_hits(replace(hits, distance=distance), nearest)


def compute_normal_scale(scale: ArrayLike, normal_weight: ArrayLike) -> Array:
    """Return the length in metres by which normals are scaled in a search over position and normal."""
    return jnp.minimum(scale, MAX_NORMAL_SCALE) * normal_weight


def compute_robust_weight(hit: SurfaceHit, scale: ArrayLike, normal_weight: ArrayLike = 1.0) -> Array:
    """Return the Cauchy weight of each hit, from 0 to 1, reduced to zero where the normals oppose each other."""
    return jnp.clip(2 - 1.5 * normal_weight * (1 - hit.normal_cosine), 0, 1) / (1 + jnp.square(hit.distance / scale))


@partial(jax.jit, static_argnames="sample_count")
def find_correspondences(
    surfaces: PointCloud, scan: ScanSamples, sample_count: int, scale: ArrayLike, normal_weight: ArrayLike = 1.0
) -> Correspondences:
    """Match a scan and posed surfaces in both directions, and the surfaces with each other.

    A match is weighted by the evidence of its points, unless it is pinned.

    Args:
        surfaces: Posed surfaces, with a leading axis over people.
        scan: The scan's samples.
        sample_count: Scan samples per person. Each surface contributes half as many model samples.
        scale: Expected residual, in metres.
        normal_weight: Influence of normals on the matching, from 0 to 1.
    """
    people = jnp.arange(len(surfaces.points))
    scan_subset, model_subset = scan.subsample(sample_count * len(people)), surfaces.subsample(sample_count // 2)
    normal_scale = compute_normal_scale(scale, normal_weight)

    hits = jax.lax.map(lambda surface: find_nearest(surface, scan_subset.cloud, normal_scale), surfaces)
    is_pinned = scan_subset.pin_labels != UNPINNED
    labels = jnp.where(is_pinned, scan_subset.pin_labels, hits.compute_cost(normal_scale).argmin(0))
    to_model = select_hits(hits, labels)
    second_distance = jnp.where(people[:, None] == labels, FAR_DISTANCE, jnp.abs(hits.distance)).min(0)

    to_scan = jax.lax.map(lambda queries: find_nearest(scan.cloud, queries, normal_scale), model_subset)
    other_person, to_other = jax.lax.map(lambda args: find_nearest_other(surfaces, *args), (model_subset, people))
    visibility = jnp.where(to_scan.distance > 0, 1.0, INSIDE_WEIGHT * (to_other.distance > OCCLUSION_DISTANCE))
    to_model_weight = compute_robust_weight(to_model, scale, normal_weight)
    if surfaces.evidence is not None:
        to_model_weight *= surfaces.evidence[labels, to_model.index]
        visibility *= surfaces.evidence[:, : sample_count // 2]
    if scan.cloud.evidence is not None:
        to_model_weight *= scan.cloud.evidence[: len(labels)]
    matched_pins = scan.pin_labels[to_scan.index]
    is_pinned_to_other = (matched_pins != UNPINNED) & (matched_pins != people[:, None])
    pin_weight = PIN_WEIGHT / (1 + jnp.abs(to_model.distance) / scale)
    return Correspondences(
        labels,
        to_model,
        jnp.where(is_pinned, pin_weight, to_model_weight),
        second_distance,
        to_scan,
        compute_robust_weight(to_scan, scale, normal_weight) * visibility * ~is_pinned_to_other,
        other_person,
        to_other,
    )


def find_assigned_samples(matches: Correspondences, person: ArrayLike) -> Int[Array, " n"]:
    """Return the indices of the scan samples assigned to `person`, padded with -1 to a static length."""
    capacity = min(int(ASSIGNMENT_HEADROOM * len(matches.labels) / len(matches.other_person)), len(matches.labels))
    return jnp.nonzero(matches.labels == person, size=capacity, fill_value=-1)[0]
