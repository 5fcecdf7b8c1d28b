"""The query points and quadrature weights at which the terms of eq. 6 to 8 are evaluated for one scan."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from hi4d_jax.avatar.displacement import BAND_LAYER_COUNT, CELL_SIZES, LEVEL_OF_ROW
from hi4d_jax.fitting.correspondences import FAR_DISTANCE, Correspondences, ScanSamples, find_nearest_other
from hi4d_jax.geometry.point_cloud import PointCloud
from hi4d_jax.tracking.query_points import PosedVertices, QueryPoints

CONTACT_DISTANCE = 0.04  # metres from a scan sample to a second person
CONTACT_CAPACITY_DIVISOR = 6  # at most one sample in this many is near a second person
MAX_SECOND_PROTRUSION = 0.005  # metres: a second avatar further outside the scan is left to the model-to-scan term
MAX_PENETRATION_DEPTH = 0.05  # metres: a deeper overlap is an error of pose, not of shape
MIN_PROTRUSION = 0.002  # metres outside the scan


@struct.dataclass
class ResidualGroups:
    """One value per query point, grouped by the term that uses it."""

    scan_to_model: Array
    """Scan samples, queried on their assigned avatar."""
    scan_to_second: Array
    """The scan samples within CONTACT_DISTANCE of a second avatar, queried on that avatar."""
    model_to_scan: Array
    """The scan points nearest to avatar samples that protrude from the scan."""
    collision_first: Array
    """The set S of eq. 8: points midway through an overlap, queried on one avatar."""
    collision_second: Array
    """The same points, queried on the other avatar."""

    def concatenate_groups(self) -> Array:
        """Concatenate the groups in field order."""
        return jnp.concatenate(jax.tree.leaves(self))

    def split_values(self, values: Array) -> Self:
        """Split concatenated `values` into groups with the same lengths as these."""
        return type(self)(*jnp.split(values, np.cumsum([len(group) for group in jax.tree.leaves(self)])[:-1]))


@struct.dataclass
class ShapeResiduals:
    """The data of eq. 7 for one frame."""

    query_points: QueryPoints
    """All groups, concatenated."""
    areas: ResidualGroups
    """The surface area that each query point represents, in square metres, times its robust weight."""
    contact_indices: Int[Array, " contacts"]
    """The scan sample of each `scan_to_second` query point. Padding is out of bounds."""


def _find_indices(mask: Array, count: int) -> Array:
    """Return the first `count` indices in `mask`, padded with the out-of-bounds index `len(mask)`."""
    return jnp.nonzero(mask, size=count, fill_value=len(mask))[0]


def _take_clipped[T](tree: T, index: Array) -> T:
    return jax.tree.map(lambda x: x.at[index].get(mode="clip"), tree)


def build_shape_residuals(
    vertices: PosedVertices, surfaces: PointCloud, scan: ScanSamples, matches: Correspondences
) -> ShapeResiduals:
    """Select and linearise the query points of every group, from the `matches` between `scan` and posed `surfaces`."""
    person_count, model_count = matches.other_person.shape
    scan_count = len(matches.labels)
    contacts = _find_indices(matches.second_distance < CONTACT_DISTANCE, scan_count // CONTACT_CAPACITY_DIVISOR)
    queries = scan.cloud.extract_subset(jnp.minimum(contacts, scan_count - 1))
    second_person, to_second = find_nearest_other(surfaces, queries, _take_clipped(matches.labels, contacts))
    is_excluded = (to_second.distance < -MAX_SECOND_PROTRUSION) | ~vertices.is_unflipped[second_person, to_second.index]
    to_second = replace(to_second, distance=jnp.where(is_excluded, FAR_DISTANCE, to_second.distance))

    person, vertex = jnp.divmod(jnp.arange(person_count * model_count), model_count)
    other_person, to_other, to_scan, to_scan_weight = jax.tree.map(
        lambda x: x.reshape(len(person), *x.shape[2:]),
        (matches.other_person, matches.to_other, matches.to_scan, matches.to_scan_weight),
    )
    sample_area = scan.cloud.spacing**2
    model_area = sample_area * scan_count / len(person)
    protrusions = _find_indices(to_scan.distance > MIN_PROTRUSION, len(person) // 4)
    scan_on_model = replace(to_scan, index=vertex, distance=-to_scan.distance)

    overlaps = (to_other.distance < 0) & (to_other.distance > -MAX_PENETRATION_DEPTH) & (to_other.normal_cosine < 0)
    overlaps &= vertices.is_unflipped[person, vertex] & vertices.is_unflipped[other_person, to_other.index]
    collisions = _find_indices(overlaps, len(person) // CONTACT_CAPACITY_DIVISOR)
    midpoint_on_second = replace(to_other, distance=to_other.distance / 2)
    midpoint_on_first = replace(midpoint_on_second, index=vertex, direction=-midpoint_on_second.direction)

    hits = [
        (matches.labels, matches.to_model),
        (second_person, to_second),
        _take_clipped((person, scan_on_model), protrusions),
        _take_clipped((person, midpoint_on_first), collisions),
        _take_clipped((other_person, midpoint_on_second), collisions),
    ]
    scan_areas = sample_area * matches.to_model_weight * vertices.is_unflipped[matches.labels, matches.to_model.index]
    areas = ResidualGroups(
        scan_areas,
        scan_areas.at[contacts].get(fill_value=0, mode="fill"),
        model_area * to_scan_weight.at[protrusions].get(fill_value=0, mode="fill"),
        *2 * [model_area * (collisions < len(person))],
    )
    query_points = vertices.make_query_points(*jax.tree.map(lambda *groups: jnp.concatenate(groups), *hits))
    return ShapeResiduals(query_points, areas, contacts)


def compute_coverage(residuals: ShapeResiduals, person_count: int) -> Float[Array, "people rows"]:
    """Return each displacement row's coverage by trusted scan samples not near a second person, from 0 to 1."""
    areas = residuals.areas.scan_to_model.at[residuals.contact_indices].set(0, mode="drop")
    scan_points = jax.tree.map(lambda x: x[: len(areas)], residuals.query_points)
    row_areas = scan_points.accumulate_weights(areas, person_count * len(LEVEL_OF_ROW)).reshape(person_count, -1)
    return jnp.minimum(row_areas / (np.square(CELL_SIZES) / BAND_LAYER_COUNT)[LEVEL_OF_ROW], 1)
