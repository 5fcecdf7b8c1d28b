import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from hi4d_jax.geometry.skinning import compute_forward_kinematics

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS)
def test_compute_forward_kinematics_matches_sequential_composition(seed):
    rng, parents = np.random.default_rng(seed), (-1, 0, 1, 1, 3, 4, 5, 0, 6)
    rotations, joints = rng.normal(size=(2, len(parents), 3))
    expected = []
    for parent, rotation, joint in zip(parents, Rotation.from_rotvec(rotations).as_matrix(), joints, strict=True):
        local = np.block([[rotation, (joint - rotation @ joint)[:, None]], [np.eye(4)[3]]])
        expected.append(local if parent < 0 else expected[parent] @ local)
    np.testing.assert_allclose(
        compute_forward_kinematics(rotations, joints, parents), np.array(expected)[:, :3], atol=2e-5
    )
