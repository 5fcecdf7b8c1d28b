import jax
import jax.numpy as jnp
import pytest
from jax.test_util import check_grads

from hi4d_jax.avatar.search import attach_implicit_gradient, compute_inverse_jacobian, solve_broyden
from hi4d_jax.geometry.rotations import matrix_from_rotvec
from hi4d_jax.geometry.skinning import blend_transforms, make_affine


@pytest.mark.parametrize("bend", [0.0, 0.9])
def test_attach_implicit_gradient_matches_finite_differences(bend):
    @jax.jit
    def find_root(rotations, sharpness, point):
        def skinning(x):
            weights = jax.nn.softmax(sharpness * x[0] * jnp.array([-1.0, 1.0]))
            return blend_transforms(
                weights, make_affine(matrix_from_rotvec(rotations), jnp.array([[0.0, 0, 0], [0.01, 0.02, 0]]))
            )

        actual = solve_broyden(skinning, point, point, step_count=25).point
        return attach_implicit_gradient(skinning(actual), point, actual, compute_inverse_jacobian(skinning, actual))

    with jax.enable_x64():
        rotations = jnp.array([[0.0, 0, 0], [0.2, 0.1, 1.0]]) * bend
        check_grads(
            find_root, (rotations, jnp.array(6.0), jnp.array([0.03, -0.05, 0.02])), order=1, atol=1e-6, rtol=1e-5
        )
