"""After the last frame: train the avatars on what the whole clip showed, and complete each frame's hidden surface."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float

from hi4d_jax.avatar.displacement import evaluate_displacement
from hi4d_jax.avatar.fine_tuning import fine_tune_avatar
from hi4d_jax.avatar.model import Avatar
from hi4d_jax.config import TrackingConfig
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.geometry.linear import dot
from hi4d_jax.geometry.skinning import transform_points
from hi4d_jax.tracking.corrective import compute_volume_correctives
from hi4d_jax.tracking.frame_problem import CanonicalMeshes, ShapeParams
from hi4d_jax.tracking.rig import compute_evidence
from hi4d_jax.tracking.state import INITIAL_OBSERVATION_COUNT, TrackState
from hi4d_jax.tracking.template import Template

# The fraction of the mean displacement that is learned. The rest is mostly sliding cloth and errors of pose.
SKIN_LEARNING_FRACTION, CLOTH_LEARNING_FRACTION = 0.7, 0.3


def _compute_normal_offsets(template: Template, table: Float[Array, "rows 3"]) -> Float[Array, " vertices"]:
    surface = template.cloud.surface
    interpolation = template.displacement_grids.compute_interpolation_weights(surface.points)
    return dot(evaluate_displacement(table, interpolation), surface.normals)


def learn_from_frames(
    templates: Template, observations: Iterable[tuple[Array | np.ndarray, np.ndarray]]
) -> list[Avatar]:
    """Train each avatar further, towards the mean of its displacement over the frames that show each region.

    Args:
        templates: The "grid" avatars that were tracked.
        observations: For each frame, its (people, rows, 3) displacement and the (people, rows) weight of each row.
    """
    cloth_weight = np.asarray(templates.cloth_weight)
    total, count = np.zeros((*cloth_weight.shape, 3), np.float32), np.zeros_like(cloth_weight)
    for displacement, weight in observations:
        total += weight[..., None] * np.asarray(displacement)
        count += weight
    fraction = SKIN_LEARNING_FRACTION * (1 - cloth_weight) + CLOTH_LEARNING_FRACTION * cloth_weight
    tables = total * (fraction / (count + INITIAL_OBSERVATION_COUNT))[..., None]

    def fine_tune_person(person: int) -> Avatar:
        template = jax.tree.map(lambda x: jax.device_put(np.asarray(x)[person]), templates)
        offsets = jax.jit(_compute_normal_offsets)(template, tables[person]) * template.field_slopes
        return fine_tune_avatar(template.avatar, template.cloud.surface, template.cloud.weights, offsets)

    return list(map(fine_tune_person, range(len(tables))))


@jax.jit
def compute_learned_offsets(templates: Template, avatars: Avatar) -> Float[Array, "people vertices"]:
    """Return the metres by which the surface of the stacked `avatars` lies outside that of `templates`."""

    def compute_person_offsets(args: tuple[Template, Avatar]) -> Array:
        template, avatar = args
        old, new = (
            candidate.compute_canonical_vertices(avatar.mean_rotations)
            for candidate in (template, replace(template, avatar=avatar))
        )
        return dot(new - old, template.cloud.surface.normals)

    return jax.lax.map(compute_person_offsets, (templates, avatars))


@partial(jax.jit, static_argnames="config")
def complete_frame(
    templates: Template,
    state: TrackState,
    mesh_rotations: Float[Array, "people joints 3"],
    learned_offsets: Float[Array, "people vertices"] | None,
    config: TrackingConfig,
) -> tuple[Float[Array, "people vertices 3"], Float[Array, "people vertices 3"], Float[Array, "people vertices"]]:
    """Rebuild a tracked frame's surfaces. Where they were hidden, the trained avatars replace the running mean.

    Args:
        templates: The avatars that were tracked.
        state: The result of `track_frame`.
        mesh_rotations: From its diagnostics.
        learned_offsets: The result of `compute_learned_offsets`, or None if the avatars were not trained further.
        config: The settings of `track_frame`.

    Returns:
        The vertices in world space, the part of them that is due to `learned_offsets`, and their evidence.
    """
    poses = state.pose.current
    shapes = ShapeParams(state.shape.displacement + compute_volume_correctives(templates, poses, config), state.network)
    clouds = CanonicalMeshes.from_rotations(templates, mesh_rotations).make_clouds(templates, shapes, poses)
    surfaces = jax.vmap(SkinnedPointCloud.apply_pose)(clouds, poses)
    evidence = compute_evidence(surfaces, templates, state.rig)
    if learned_offsets is None:
        return surfaces.points, 0 * surfaces.points, evidence
    offsets = learned_offsets - jax.vmap(_compute_normal_offsets)(templates, state.shape.mean_displacement)
    points = clouds.surface.points + ((1 - evidence) * offsets)[..., None] * templates.cloud.surface.normals
    transforms = jax.vmap(SkinnedPointCloud.compute_point_transforms)(templates.cloud, poses)
    vertices = transform_points(transforms, points)
    return vertices, vertices - surfaces.points, evidence
