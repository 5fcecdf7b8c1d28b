"""A pose corrective that gives back the volume that linear blend skinning loses at bent and twisted joints."""

import jax
import jax.numpy as jnp
from jax.scipy.spatial.transform import Rotation
from jaxtyping import Array, Float

from hi4d_jax.avatar.displacement import LEVEL_OF_ROW, UNUSED_NODE_POSITION
from hi4d_jax.body.model import Pose
from hi4d_jax.config import TrackingConfig
from hi4d_jax.geometry.linear import apply_matrix, compute_norm, einsum, invert_matrix
from hi4d_jax.geometry.skinning import blend_transforms, transform_points
from hi4d_jax.tracking.template import Template

MAX_CORRECTIVE = 0.03  # metres


def skin_dual_quaternions(
    points: Float[Array, "n 3"], weights: Float[Array, "n joints"], bones: Float[Array, "joints 3 4"]
) -> Float[Array, "n 3"]:
    """Transform `points` by dual quaternion blending (Kavan et al. 2008), which is rigid at every point."""
    rotation, translation = Rotation.from_matrix(bones[..., :3]).as_quat(), bones[..., 3]
    screw = jnp.c_[
        rotation[:, 3:] * translation + jnp.cross(translation, rotation[:, :3]), -(translation * rotation[:, :3]).sum(1)
    ]
    signs = jnp.sign(einsum("jd,kd->jk", rotation, rotation))[weights.argmax(1)]  # q and -q are one rotation
    blend = einsum("nj,jd->nd", weights * signs, jnp.c_[rotation, screw])
    blend /= jnp.linalg.norm(blend[:, :4], axis=1, keepdims=True)
    axis, scalar, screw_axis, screw_scalar = jnp.split(blend, (3, 4, 7), axis=1)
    rotated = points + 2 * jnp.cross(axis, jnp.cross(axis, points) + scalar * points)
    return rotated + scalar * screw_axis - screw_scalar * axis + jnp.cross(axis, screw_axis)


def _compute_corrective(template: Template, rotations: Float[Array, "joints 3"]) -> Float[Array, "rows 3"]:
    nodes = template.displacement_grids.node_positions
    weights = template.weight_volume(nodes)

    def compute_offsets(rotations: Array) -> Array:
        bones = template.cloud.skeleton.compute_bone_transforms(Pose(rotations.at[0].set(0), jnp.zeros(3)))
        transforms = blend_transforms(weights, bones)
        difference = skin_dual_quaternions(nodes, weights, bones) - transform_points(transforms, nodes)
        return jnp.nan_to_num(apply_matrix(invert_matrix(transforms[..., :3]), difference))

    offsets = compute_offsets(rotations) - compute_offsets(template.avatar.mean_rotations)
    is_fine_node = (LEVEL_OF_ROW.max() == LEVEL_OF_ROW) & (nodes[:, 0] < UNUSED_NODE_POSITION)
    return offsets * (is_fine_node * jnp.minimum(MAX_CORRECTIVE / compute_norm(offsets), 1))[:, None]


def compute_volume_correctives(
    templates: Template, poses: Pose, config: TrackingConfig
) -> Float[Array, "people rows 3"]:
    """Return the displacement tables with which linear blending matches dual quaternions in `poses`.

    They are relative to each avatar's mean pose, where training has already made up for the loss. They are zero if
    `config` refines no displacement.
    """
    if config.refine != "displacement" or not config.shape_steps:
        return jnp.zeros_like(templates.displacement_grids.node_positions)
    return jax.lax.map(lambda args: _compute_corrective(*args), (templates, poses.rotations))
