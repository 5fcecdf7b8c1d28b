"""Affine transforms, kinematic chains and linear blend skinning."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hi4d_jax.geometry.linear import apply_matrix, einsum, invert_matrix, multiply_matrices
from hi4d_jax.geometry.rotations import matrix_from_rotvec

Affine = Float[Array, "... 3 4"]


def make_affine(linear: Float[Array, "... 3 3"], translation: Float[Array, "... 3"]) -> Affine:
    """Returns the matrix [linear | translation]."""
    return jnp.concatenate([linear, translation[..., None]], axis=-1)


def transform_points(transform: Affine, point: Float[Array, "... 3"]) -> Float[Array, "... 3"]:
    """Applies an affine transform to points, broadcasting over the leading axes."""
    return apply_matrix(transform[..., :3], point) + transform[..., 3]


def compose_affine(outer: Affine, inner: Affine) -> Affine:
    """Returns the transform that applies `inner` and then `outer`."""
    return make_affine(multiply_matrices(outer[..., :3], inner[..., :3]), transform_points(outer, inner[..., 3]))


def invert_affine(transform: Affine) -> Affine:
    """Returns the inverse transform. The linear part need not be a rotation."""
    linear = invert_matrix(transform[..., :3])
    return make_affine(linear, -apply_matrix(linear, transform[..., 3]))


def blend_transforms(weights: Float[Array, "... joints"], bones: Float[Array, "joints 3 4"]) -> Affine:
    """Returns each point's skinning transform: the sum of the bone transforms under its weights (eq. 3)."""
    return einsum("...j,jab->...ab", weights, bones)


@cache
def compute_descendant_matrix(parents: tuple[int, ...]) -> np.ndarray:
    """Returns a (joints, joints) matrix whose entry (j, k) is 1 where joint k is j or a descendant of j."""
    descendants = np.eye(len(parents), dtype=np.float32)
    for joint in range(len(parents) - 1, 0, -1):
        descendants[parents[joint]] += descendants[joint]
    return descendants


@partial(jax.jit, static_argnames="parents")
def compute_forward_kinematics(
    rotations: Float[Array, "joints 3"], joints_rest: Float[Array, "joints 3"], parents: tuple[int, ...]
) -> Float[Array, "joints 3 4"]:
    """Computes each bone's transform from the rest pose. Every joint, the root too, rotates about its rest position.

    Args:
        rotations: Rotation vectors relative to the parent, in radians.
        joints_rest: Joint positions in the rest pose, in metres.
        parents: Each joint's parent index, with -1 for the root.
    """
    matrices = matrix_from_rotvec(rotations)
    bones = jnp.concatenate(
        [make_affine(matrices, joints_rest - apply_matrix(matrices, joints_rest)), jnp.eye(3, 4)[None]]
    )
    # Pointer jumping doubles the chain length at each iteration, so it takes four batched products for SMPL.
    # A loop over joints compiles slowly.
    ancestor = np.array([*parents, -1])
    while (ancestor >= 0).any():
        bones, ancestor = compose_affine(bones[ancestor], bones), ancestor[ancestor]
    return bones[:-1]
