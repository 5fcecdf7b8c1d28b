import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

from hi4d_jax.body.model import Pose, pose_body
from hi4d_jax.mesh.triangle_mesh import Mesh

BETAS = np.array([0.8, -0.9, 0.5, 0, 0, 0, 0, 0, 0, 0], np.float32)


def test_default_body_is_one_closed_adult_in_smpl_conventions(body):
    mesh, joints = Mesh.from_arrays(body.template, body.faces), np.asarray(body.make_skeleton(jnp.zeros(10)).joints)
    assert body.parents == (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21)
    assert len(mesh.split_components(0)) == 1 and not len(mesh.find_boundary_edges())
    assert 0.05 < mesh.volume < 0.09 and 1.6 < np.ptp(mesh.vertices[:, 1]) < 1.85
    assert mesh.contains_points(joints).all()
    assert joints[20, 0] > 0.6 and abs(joints[20, 1] - joints[16, 1]) < 0.01  # the left arm is along +X
    assert joints[10, 2] > joints[7, 2] + 0.1  # the toes point along +Z
    np.testing.assert_allclose(body.weights.sum(1), 1, atol=1e-6)


def test_pose_body_rotates_the_root_about_the_shaped_pelvis(body, random_pose):
    pose, rotation = random_pose(0), Rotation.from_rotvec([0.3, -1.0, 0.5])
    pelvis = np.asarray(body.make_skeleton(BETAS).joints[0])
    root = (rotation * Rotation.from_rotvec(np.array(pose.rotations[0]))).as_rotvec()
    rotated = Pose(pose.rotations.at[0].set(root), rotation.apply(np.array(pose.translation) + pelvis) - pelvis)
    expected = rotation.apply(np.array(pose_body(body, BETAS, pose)[0]))
    np.testing.assert_allclose(pose_body(body, BETAS, rotated)[0], expected, atol=1e-5)


def test_pose_correctives_are_linear_in_rotation_minus_identity(body):
    # Feature 4 of the last joint is R[1, 1] - 1, which is -1 for 90 degrees about Z.
    corrected = body.replace(pose_directions=body.pose_directions.at[0, 2, 22 * 9 + 4].set(0.1))
    pose = Pose(jnp.zeros((24, 3)).at[23, 2].set(np.pi / 2), jnp.zeros(3))
    offsets = pose_body(corrected, BETAS, pose)[0] - pose_body(body, BETAS, pose)[0]
    np.testing.assert_allclose(offsets[:2], [[0, 0, -0.1], [0, 0, 0]], atol=1e-6)
