"""Rotation vectors and matrices, with finite gradients at zero, which is the rest pose."""

import jax.numpy as jnp
from jax.scipy.spatial.transform import Rotation
from jaxtyping import Array, Float

from hi4d_jax.geometry.linear import dot, multiply_matrices

SMALL_ANGLE_SQUARED = 1e-3  # below this the closed forms cancel in float32, and two Taylor terms are exact


def _evaluate_rodrigues_series(rotvec: Float[Array, "... 3"], first_term: int) -> Float[Array, "... 3 3"]:
    """Returns I + a K + b K^2, for the cross-product matrix K of `rotvec` and its angle t.

    (a, b) are the two terms from index `first_term` of: sin t / t, (1 - cos t) / t^2, (t - sin t) / t^3.
    """
    angle_squared = dot(rotvec, rotvec)[..., None, None]
    is_small = angle_squared < SMALL_ANGLE_SQUARED
    angle = jnp.sqrt(jnp.where(is_small, 1.0, angle_squared))
    a, b = (
        jnp.where(is_small, 1 - angle_squared / 6, jnp.sin(angle) / angle),
        jnp.where(is_small, 1 / 2 - angle_squared / 24, 2 * (jnp.sin(angle / 2) / angle) ** 2),
        jnp.where(is_small, 1 / 6 - angle_squared / 120, (angle - jnp.sin(angle)) / angle**3),
    )[first_term : first_term + 2]
    skew = jnp.cross(jnp.eye(3), rotvec[..., None, :])
    return jnp.eye(3) + a * skew + b * multiply_matrices(skew, skew)


def matrix_from_rotvec(rotvec: Float[Array, "... 3"]) -> Float[Array, "... 3 3"]:
    """Converts a rotation vector, in radians, to a rotation matrix."""
    return _evaluate_rodrigues_series(rotvec, 0)


def compute_left_jacobian(rotvec: Float[Array, "... 3"]) -> Float[Array, "... 3 3"]:
    """Returns the left Jacobian of SO(3): it maps a change of `rotvec` to a rotation in the parent's frame."""
    return _evaluate_rodrigues_series(rotvec, 1)


def rotvec_from_matrix(matrix: Float[Array, "... 3 3"]) -> Float[Array, "... 3"]:
    """Converts a rotation matrix to the rotation vector of angle at most pi. Not differentiable at the identity."""
    return Rotation.from_matrix(matrix).as_rotvec()
