"""Small linear algebra that stays in full float32 on every device.

GPUs and TPUs round matrix products to fewer bits by default, which is an error of millimetres at the size of a body.
The 3x3 products are sums of broadcasts, which keep full precision everywhere and fuse with adjacent operations.
"""

from functools import partial

import jax.numpy as jnp
from jaxtyping import Array, Float

einsum = partial(jnp.einsum, precision="highest")


def dot(a: Float[Array, "... 3"], b: Float[Array, "... 3"]) -> Float[Array, "..."]:
    """Returns the dot product over the last axis."""
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2]


def apply_matrix(matrix: Float[Array, "... 3 3"], vector: Float[Array, "... 3"]) -> Float[Array, "... 3"]:
    """Returns `matrix @ vector`, broadcasting over the leading axes."""
    return dot(matrix, vector[..., None, :])


def multiply_matrices(a: Float[Array, "... 3 3"], b: Float[Array, "... 3 n"]) -> Float[Array, "... 3 n"]:
    """Returns `a @ b`, broadcasting over the leading axes."""
    return dot(a[..., :, None, :], b.mT[..., None, :, :])


def invert_matrix(matrix: Float[Array, "... 3 3"]) -> Float[Array, "... 3 3"]:
    """Returns the adjugate divided by the determinant. A singular matrix gives a large, finite result."""
    x, y, z = matrix[..., 0, :], matrix[..., 1, :], matrix[..., 2, :]
    adjugate = jnp.stack([jnp.cross(y, z), jnp.cross(z, x), jnp.cross(x, y)], axis=-1)
    determinant = dot(x, adjugate[..., 0])
    return adjugate / jnp.where(jnp.abs(determinant) < 1e-6, 1e-6, determinant)[..., None, None]


def compute_norm(vector: Float[Array, "... 3"]) -> Float[Array, "..."]:
    """Returns the Euclidean norm, floored at 1e-12 so that its gradient is finite at zero."""
    return jnp.sqrt(dot(vector, vector) + 1e-24)


def normalize_vector(vector: Float[Array, "... 3"]) -> Float[Array, "... 3"]:
    """Returns the unit vector, or zero for the zero vector."""
    return vector / compute_norm(vector)[..., None]
