import jax.numpy as jnp
import numpy as np
import pytest

from hi4d_jax import Weights
from hi4d_jax.body.model import BodyParams, Pose, make_body_mesh, pose_body
from hi4d_jax.fitting.parametric_cloud import SKIN_OFFSET
from hi4d_jax.fitting.registration import Registrar, RegistrationTarget
from hi4d_jax.mesh.triangle_mesh import Mesh

BETAS = np.array([0.8, -0.9, 0.5, 0, 0, 0, 0, 0, 0, 0], np.float32)


@pytest.fixture(scope="module")
def registrar(body):
    return Registrar(body, Weights())


@pytest.mark.parametrize(("seed", "is_lying"), [(2, False), (3, False), (4, True)])
def test_register_scan_recovers_a_known_pose_and_shape(body, registrar, random_pose, seed, is_lying):
    pose = random_pose(seed, spread=0.5)
    if is_lying:
        pose = Pose(pose.rotations.at[0].set(jnp.array([-1.4, 0.5, 0.5])), pose.translation)
    vertices, joints = pose_body(body, BETAS, pose)
    body_mesh = Mesh.from_arrays(vertices, body.faces)
    scan = Mesh(body_mesh.vertices + SKIN_OFFSET * body_mesh.vertex_normals, body_mesh.faces)
    registration = registrar.register_scan(RegistrationTarget(scan))
    joint_errors = pose_body(body, registration.fit.betas, registration.fit.pose)[1] - joints
    shape_errors = body.compute_rest_vertices(registration.fit.betas) - body.compute_rest_vertices(BETAS)
    assert np.linalg.norm(joint_errors, axis=1).mean() < 0.012
    assert np.linalg.norm(shape_errors, axis=1).mean() < 0.008
    assert registration.inlier_fraction > 0.99 and not registration.failed


def test_refine_registration_reports_a_misplaced_arm_and_a_reversed_heading(body, registrar, random_pose):
    pose = random_pose(5, spread=0.5)
    target = RegistrationTarget(make_body_mesh(body, BodyParams(pose, BETAS)))
    assert not registrar.refine_registration(target, BodyParams(pose, BETAS)).failed
    for rotations in (pose.rotations.at[16].set(jnp.array([0, 0, 1.3])), pose.rotations.at[0, 1].add(np.pi)):
        assert registrar.refine_registration(target, BodyParams(Pose(rotations, pose.translation), BETAS)).failed
