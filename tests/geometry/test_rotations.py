import jax
import jax.numpy as jnp
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy.spatial.transform import Rotation

from hi4d_jax.geometry.rotations import compute_left_jacobian, matrix_from_rotvec, rotvec_from_matrix

SEEDS = st.integers(0, 2**32 - 1)
# The sampled angles are the singular ones: zero, the switch to the Taylor series, and pi.
ANGLES = st.floats(0, 3) | st.sampled_from([0.0, 0.0316, np.pi])


def make_rotvec(seed, angle):
    return angle * trimesh.unitize(np.random.default_rng(seed).normal(size=3))


@given(SEEDS, ANGLES)
def test_matrix_from_rotvec_matches_scipy_and_inverts(seed, angle):
    matrix = matrix_from_rotvec(jnp.asarray(make_rotvec(seed, angle)))
    np.testing.assert_allclose(matrix, Rotation.from_rotvec(make_rotvec(seed, angle)).as_matrix(), atol=2e-6)
    np.testing.assert_allclose(matrix_from_rotvec(rotvec_from_matrix(matrix)), matrix, atol=2e-6)


@pytest.mark.parametrize("angle", [0.0, 0.01, 1.0])
def test_matrix_from_rotvec_has_correct_gradients_at_and_away_from_zero(angle):
    with jax.enable_x64():
        point = jnp.asarray(make_rotvec(0, angle))
        check_grads(jax.jit(matrix_from_rotvec), (point,), order=1)
        rotation = jnp.einsum("abk,cb->kac", jax.jacfwd(matrix_from_rotvec)(point), matrix_from_rotvec(point))
        np.testing.assert_allclose(rotation[:, [2, 0, 1], [1, 2, 0]].T, compute_left_jacobian(point), atol=1e-7)
