"""Poses and simulated scans of two people, shared by the tracking tests."""

import jax
import numpy as np

from hi4d_jax.body.model import Pose
from hi4d_jax.body.prior import get_joint_ranges
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.scan.frame import Scan
from hi4d_jax.synthetic.capture import simulate_capture
from hi4d_jax.tracking.template import make_posed_meshes
from hi4d_jax.tracking.tracker import stack_trees


def make_standing_pose(heading, z):
    rotations = get_joint_ranges(24).relaxed.copy()
    rotations[0, 1] = heading
    return Pose(rotations, np.array([0, 0, z], np.float32))


BACK_TO_BACK = [make_standing_pose(0, 0.1), make_standing_pose(np.pi - 0.1, -0.07)]


def make_raised_arm_poses():
    """Return BACK_TO_BACK with the first person's left arm raised."""
    pose = make_standing_pose(0, 0.1)
    pose.rotations[16] = 0, -0.7, 1.2
    return [pose, BACK_TO_BACK[1]]


def pose_surfaces(tracker, poses):
    return jax.vmap(SkinnedPointCloud.apply_pose)(tracker.templates.cloud, stack_trees(poses))


def simulate_scan(tracker, poses):
    meshes = make_posed_meshes(tracker.templates, pose_surfaces(tracker, poses).points)
    return tracker.sample(Scan.from_mesh(simulate_capture(meshes, 0.01, np.random.default_rng(0))[0]))
