"""The points at which shape refinement queries the avatars.

Poses and skinning are fixed during a shape step, so each query point is matched to canonical space once. Its signed
distance is then linear in the displacement field, by the implicit function theorem.
"""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from hi4d_jax.avatar.displacement import InterpolationWeights, evaluate_displacement
from hi4d_jax.avatar.model import make_grid_skinning
from hi4d_jax.avatar.search import search_roots
from hi4d_jax.body.model import Pose
from hi4d_jax.fitting.correspondences import Correspondences, find_assigned_samples
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.geometry.grid import gather_weighted, scatter_weighted
from hi4d_jax.geometry.linear import apply_matrix, dot, invert_matrix
from hi4d_jax.geometry.point_cloud import PointCloud, SurfaceHit
from hi4d_jax.geometry.scheduling import materialize
from hi4d_jax.geometry.skinning import blend_transforms, make_affine, transform_points
from hi4d_jax.tracking.template import Template

BROYDEN_STEP_COUNT = 2  # starts come from the nearest vertex, so their error is a few millimetres
MAX_FIELD_DISTANCE = 0.006  # metres: further from its level set, a field trained on occupancy is not a distance


@struct.dataclass
class QueryPoints:
    """Signed distances from world points to avatars, as linear functions of a change in the displacement tables."""

    rows: Int[Array, "n corners"]
    """Indices into the concatenated displacement tables of all people."""
    row_weights: Float[Array, "n corners"]
    direction: Float[Array, "n 3"]
    """The gradient of the distance, in canonical space."""
    distance: Float[Array, " n"]
    """Metres, before any change."""

    def compute_distances(self, change: Float[Array, "all_rows 3"]) -> Float[Array, " n"]:
        """Return the signed distances after `change` is added to the displacement."""
        return materialize(self.distance - dot(self.direction, gather_weighted(change, self.rows, self.row_weights)))

    def backpropagate_gradient(self, gradient: Float[Array, " n"], row_count: int) -> Float[Array, "all_rows 3"]:
        """Convert a gradient with respect to the distances into one with respect to the change."""
        return scatter_weighted(
            -materialize(gradient)[:, None] * self.direction, self.rows, self.row_weights, row_count
        )

    def accumulate_weights(self, weights: Float[Array, " n"], row_count: int) -> Float[Array, " all_rows"]:
        """Distribute the `weights` of the query points over the rows that they depend on."""
        return scatter_weighted(weights[:, None], self.rows, self.row_weights, row_count)[:, 0]


@struct.dataclass
class PosedVertices:
    """How each avatar vertex depends on the displacement tables in the current frame."""

    rows: Int[Array, "people vertices corners"]
    """Indices into the concatenated displacement tables of all people."""
    row_weights: Float[Array, "people vertices corners"]
    linear_transforms: Float[Array, "people vertices 3 3"]
    """The linear part of the skinning, from canonical space to world space."""
    is_unflipped: Bool[Array, "people vertices"]
    """False where refinement has inverted the surface. Residuals there would inflate the fold without bound."""

    @classmethod
    def from_poses(
        cls, templates: Template, interpolation: InterpolationWeights, clouds: SkinnedPointCloud, poses: Pose
    ) -> Self:
        """Build from the refined canonical `clouds` and the displacement's `interpolation` weights at the vertices."""
        rows, row_weights = interpolation
        row_offsets = templates.displacement_grids.neighbors.shape[1] * jnp.arange(len(rows))
        transforms = jax.vmap(SkinnedPointCloud.compute_point_transforms)(templates.cloud, poses)
        is_unflipped = dot(clouds.surface.normals, templates.cloud.surface.normals) > 0
        return cls(rows + row_offsets[:, None, None], row_weights, transforms[..., :3], is_unflipped)

    def make_query_points(self, person: Int[Array, " n"], hit: SurfaceHit) -> QueryPoints:
        """Linearise each world-space `hit` on the avatar of its `person`."""
        vertex = person * self.is_unflipped.shape[1] + hit.index
        rows, row_weights, transforms = (
            x.reshape(-1, *x.shape[2:])[vertex] for x in (self.rows, self.row_weights, self.linear_transforms)
        )
        return QueryPoints(rows, row_weights, apply_matrix(transforms.mT, hit.direction), hit.distance)


def compute_root_distances(
    templates: Template,
    vertices: Float[Array, "people vertices 3"],
    displacement: Float[Array, "people rows 3"],
    poses: Pose,
    rotations: Float[Array, "people joints 3"],
    surfaces: PointCloud,
    points_posed: Float[Array, "n 3"],
    matches: Correspondences,
) -> SurfaceHit:
    """Evaluate each scan sample's signed distance in the shape field, at the root that Broyden's method finds.

    Args:
        templates: The avatars.
        vertices: Their canonical vertices, before displacement.
        displacement: The displacement tables.
        poses: The poses of the skinning that the search inverts.
        rotations: The rotations that condition the shape fields, for which `vertices` were computed.
        surfaces: The displaced vertices in world space.
        points_posed: The scan samples in world space.
        matches: Correspondences between those samples and `surfaces`.

    Returns:
        `matches.to_model` with new distances. The distance to the mesh is kept where the search does not converge, or
        where it is at least MAX_FIELD_DISTANCE.
    """
    hit = matches.to_model

    def search_person(person: Array, template: Template, table: Array, pose: Pose) -> tuple[Array, Array]:
        assigned = find_assigned_samples(matches, person)
        index, bones = hit.index[assigned], template.cloud.skeleton.compute_bone_transforms(pose)
        grid_skinning = make_grid_skinning(template.weight_volume, bones)

        def compute_displaced_transform(point: Array) -> Array:
            transform = grid_skinning(point)
            offset = evaluate_displacement(table, template.displacement_grids.compute_interpolation_weights(point))
            return make_affine(transform[:, :3], transform_points(transform, offset))

        inverse = invert_matrix(blend_transforms(template.cloud.weights[index], bones)[..., :3])
        start = vertices[person, index] + apply_matrix(inverse, points_posed[assigned] - surfaces.points[person, index])
        roots = search_roots(compute_displaced_transform, points_posed[assigned], start[:, None], BROYDEN_STEP_COUNT)
        field = template.avatar.compute_distance(roots.point[:, 0], template.cloud.weights[index], rotations[person])
        distance = (field - template.field_values[index]) / template.field_slopes[index]
        is_valid = (assigned >= 0) & roots.converged[:, 0] & (jnp.abs(hit.distance[assigned]) < MAX_FIELD_DISTANCE)
        return jnp.where(is_valid, assigned, len(points_posed)), distance

    people = jnp.arange(len(vertices))
    indices, distances = jax.lax.map(lambda args: search_person(*args), (people, templates, displacement, poses))
    return replace(hit, distance=hit.distance.at[indices].set(distances, mode="drop"))
