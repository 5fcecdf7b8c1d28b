import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from hi4d_jax.tracking.corrective import skin_dual_quaternions

skin_points = jax.jit(skin_dual_quaternions)
POINTS = np.random.default_rng(0).normal(0, 0.3, (8, 3))


@given(st.integers(0, 1000), st.floats(-3, 3), st.floats(0, 1))
def test_a_twisted_limb_keeps_its_radius_in_any_frame(seed, twist, weight):
    world = np.c_[Rotation.random(rng=seed).as_matrix(), [0.5, -1, 2]]
    twisted = np.c_[world[:, :3] @ Rotation.from_rotvec([twist, 0, 0]).as_matrix(), world[:, 3]]
    skinned = skin_points(POINTS, np.tile([1 - weight, weight], (len(POINTS), 1)), np.stack([world, twisted]))
    local = (skinned - world[:, 3]) @ world[:, :3]
    np.testing.assert_allclose(local[:, 0], POINTS[:, 0], atol=1e-5)
    np.testing.assert_allclose(np.hypot(*local[:, 1:].T), np.hypot(*POINTS[:, 1:].T), atol=1e-5)
    angles = np.angle((local[:, 1] + 1j * local[:, 2]) / (POINTS[:, 1] + 1j * POINTS[:, 2]))
    expected = 2 * np.angle(1 - weight + weight * np.exp(0.5j * twist))
    np.testing.assert_allclose(angles, expected, atol=1e-3)
