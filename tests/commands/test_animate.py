"""`hi4d animate`."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hi4d_jax import animate
from hi4d_jax.commands.animate import retarget_motion
from hi4d_jax.geometry.coordinates import UP_ROTATIONS
from hi4d_jax.io.meshes import read_mesh
from hi4d_jax.io.motions import read_motion
from tests.commands.gltf_skinning import compute_skinned_vertices


def test_animate_follows_an_amass_motion(trained_avatar, config, tmp_path):
    poses, motion = np.zeros((9, 156)), tmp_path / "motion.npz"
    poses[:, 0], poses[8, 3 * 16 + 2] = np.pi / 2, 1.2  # upright where +Z is up, and the left arm rises
    np.savez(motion, poses=poses, trans=np.tile([0, 2, 1.0], (9, 1)), mocap_framerate=120.0, gender="male")
    for name in ("ply", "animation"):
        summary = animate(trained_avatar[0], motion, tmp_path / name, config, format=name, show_progress=False)
        assert "3 frames" in summary
    first, last = (read_mesh(tmp_path / f"ply/frames/mesh-f0000{frame}.ply") for frame in (0, 2))
    assert 1.7 < np.ptp(first.vertices[:, 1]) < 1.95 and first.center[2] == pytest.approx(-1.78, abs=0.1)
    highest = last.vertices[last.vertices[:, 1].argmax()]
    assert highest[1] > first.vertices[:, 1].max() + 0.15 and highest[0] > 0.2
    (skinned,) = compute_skinned_vertices(tmp_path / "animation/animation.glb", 2)
    assert last.compute_distance(skinned).mean() < 0.002


@pytest.mark.parametrize("up", UP_ROTATIONS)
@pytest.mark.parametrize(("joint_count", "pelvis_height"), [(24, -0.223), (52, -0.223), (55, -0.351)])
def test_retarget_motion_keeps_the_pelvis_height_for_each_model_and_axis(
    body, tmp_path, up, joint_count, pelvis_height
):
    """The source body stands upright, with its pelvis 0.9 m along the up axis."""
    up_vector = np.eye(3)["xyz".index(up[-1])] * (-1 if up[0] == "-" else 1)
    poses = np.zeros((1, joint_count, 3))
    poses[0, 0] = Rotation.align_vectors([up_vector], [[0, 1, 0]])[0].as_rotvec()
    np.savez(tmp_path / "motion.npz", poses=poses, trans=[0.9 * up_vector - [0, pelvis_height, 0.02]])
    skeleton = body.make_skeleton(np.zeros(10, np.float32))
    (pose,) = retarget_motion(read_motion(tmp_path / "motion.npz"), skeleton, 30, up)
    np.testing.assert_allclose(pose.translation + skeleton.joints[0], [0, 0.9, 0], atol=0.01)
    np.testing.assert_allclose(Rotation.from_rotvec(np.array(pose.rotations[0])).apply([0, 1, 0]), [0, 1, 0], atol=1e-5)
