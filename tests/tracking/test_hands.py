import jax
import numpy as np
import pytest

from hi4d_jax import Weights
from hi4d_jax.fitting.pose_energy import PoseProblem
from hi4d_jax.tracking.hands import bend_wrists, fit_rigid_hand, reinitialize_hands, replace_finger_rotations
from hi4d_jax.tracking.tracker import stack_trees
from tests.tracking.scenes import make_standing_pose, pose_surfaces, simulate_scan

LEFT_WRIST, LEFT_FINGERS = 20, 22


@pytest.fixture(scope="module")
def hand(tracker):
    cloud = jax.tree.map(lambda x: x[0], tracker.templates.cloud)
    return cloud.surface.extract_subset(np.flatnonzero(cloud.weights[:, [LEFT_WRIST, LEFT_FINGERS]].sum(1) > 0.5))


def align_hand(start, extra_starts, target):
    ones = np.ones(len(target.points))
    return jax.jit(fit_rigid_hand)(start, extra_starts, target, ones, ones).points


def compute_mean_error(points, target):
    return np.linalg.norm(points - target.points, axis=1).mean()


def test_fit_rigid_hand_corrects_an_offset_of_one_finger(hand):
    shifted = hand.replace(points=hand.points + np.array([0, 0, 0.025]))
    assert compute_mean_error(align_hand(shifted, [], hand), hand) < 0.002


def test_fit_rigid_hand_keeps_an_aligned_hand(hand):
    np.testing.assert_allclose(align_hand(hand, [], hand), hand.points, atol=1e-6)


def test_fit_rigid_hand_recovers_a_large_error_from_an_extra_start(hand):
    centroid, half_turn = hand.points.mean(0), np.array([-1, -1, 1])
    rotated = hand.replace(points=(hand.points - centroid) * half_turn + centroid, normals=hand.normals * half_turn)
    assert compute_mean_error(align_hand(rotated, [], hand), hand) > 0.02
    assert compute_mean_error(align_hand(rotated, [hand.replace(points=hand.points + 0.004)], hand), hand) < 0.002


@pytest.fixture(scope="module")
def bent_finger_scene(tracker):
    """Poses with bent fingers, start poses with straight fingers, and a scan of straight fingers in contact."""
    poses = [make_standing_pose(0, 0.1), make_standing_pose(0, 0.1)]
    fingers = pose_surfaces(tracker, poses).points[0][tracker.templates.cloud.weights[0, :, LEFT_FINGERS] > 0.5]
    poses[1].translation[0] = 2 * fingers[:, 0].mean() + 0.02
    straight = stack_trees(poses)
    bent = straight.replace(rotations=straight.rotations.at[0, LEFT_FINGERS, 2].set(-1.0))
    return bent, [replace_finger_rotations(bent, straight.rotations)], simulate_scan(tracker, poses)


def test_reinitialize_hands_straightens_bent_fingers_unless_a_user_term_penalizes_it(tracker, bent_finger_scene):
    @jax.jit
    def compute_finger_angle(clouds, poses, start_poses, scan, weight):
        terms = (lambda points, pose: weight * (pose.rotations[LEFT_FINGERS, 2] + 1),)
        poses = reinitialize_hands(PoseProblem(clouds, scan, Weights(), 2048, terms), poses, start_poses)
        return poses.rotations[0, LEFT_FINGERS, 2]

    assert abs(compute_finger_angle(tracker.templates.cloud, *bent_finger_scene, 0.0)) < 0.2
    assert compute_finger_angle(tracker.templates.cloud, *bent_finger_scene, 10.0) < -0.8


def test_fit_rigid_hand_recovers_a_wrist_that_is_bent_the_wrong_way(tracker):
    cloud, poses = jax.tree.map(lambda x: x[0], tracker.templates.cloud), stack_trees([make_standing_pose(0, 0)])
    cloud = cloud.extract_subset(np.flatnonzero(cloud.weights[:, [LEFT_WRIST, LEFT_FINGERS]].sum(1) > 0.5))
    bent = poses.replace(rotations=poses.rotations.at[0, LEFT_WRIST, 2].add(0.9))
    target, start, *starts = (
        cloud.apply_pose(jax.tree.map(lambda x: x[0], pose)) for pose in (poses, bent, *bend_wrists(bent))
    )
    assert compute_mean_error(start.points, target) > 0.05
    assert min(compute_mean_error(other.points, target) for other in starts) < 0.015
    assert compute_mean_error(align_hand(start, starts, target), target) < 0.005
