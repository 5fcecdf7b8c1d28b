import re
from dataclasses import replace
from unittest.mock import create_autospec, sentinel

import jax
import numpy as np
import pytest

from hi4d_jax.tracking.frame_problem import FrameProblem
from hi4d_jax.tracking.loop import finish_frame, run_round, track_frame
from hi4d_jax.tracking.rig import RigState
from hi4d_jax.tracking.state import make_initial_state
from hi4d_jax.tracking.template import make_posed_meshes
from hi4d_jax.tracking.tracker import stack_trees
from tests.tracking.scenes import BACK_TO_BACK, make_raised_arm_poses, make_standing_pose, pose_surfaces, simulate_scan


@pytest.fixture(scope="module")
def initial_state():
    """With the bridge width of `simulate_scan`, as if earlier frames had measured it."""
    return replace(make_initial_state(stack_trees(BACK_TO_BACK)), rig=RigState.from_prior(0.01))


def compute_vertex_errors(tracker, diagnostics, expected_poses):
    return np.linalg.norm(diagnostics.vertices - pose_surfaces(tracker, expected_poses).points, axis=-1)


def test_collision_term_reduces_the_intersection_volume(tracker, config, initial_state, back_to_back_scan):
    points, liters = np.random.default_rng(0).uniform([-0.3, -0.3, -0.1], [0.3, 0.7, 0.1], (100_000, 3)), []
    for collision_weight in (0.0, config.weights.collision):
        weights = replace(config.weights, collision=collision_weight)
        state = track_frame(tracker.templates, initial_state, back_to_back_scan, weights, config.tracking, ())[0]
        vertices = finish_frame(tracker.templates, state, back_to_back_scan, weights, config.tracking)
        first, second = make_posed_meshes(tracker.templates, vertices)
        liters.append(120 * (first.contains_points(points) & second.contains_points(points)).mean())
    assert liters[0] > 0.1
    assert liters[1] < 0.5 * liters[0]


def test_track_frame_does_not_recompile_for_new_scans_or_weights(
    tracker, config, initial_state, back_to_back_scan, caplog
):
    second_scan = simulate_scan(tracker, [make_standing_pose(0.1, 0.14), BACK_TO_BACK[1]])
    state = tracker.step(initial_state, back_to_back_scan)[0]
    with jax.log_compiles():
        track_frame(tracker.templates, state, second_scan, replace(config.weights, collision=0.3), config.tracking, ())
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0.0)
        assert "Compiling" in caplog.text


def test_track_frame_follows_people_in_contact(tracker, initial_state):
    poses = [make_standing_pose(0.25, 0.16), make_standing_pose(np.pi - 0.3, -0.02)]
    diagnostics = tracker.step(initial_state, simulate_scan(tracker, poses))[1]
    assert compute_vertex_errors(tracker, diagnostics, poses).mean() < 0.004


def test_track_frame_restarts_a_lost_arm(tracker, initial_state, raised_arm_scan):
    diagnostics = tracker.step(initial_state, raised_arm_scan)[1]
    assert diagnostics.restarts >= 1
    assert np.quantile(compute_vertex_errors(tracker, diagnostics, make_raised_arm_poses()), 0.95) < 0.03


@pytest.mark.parametrize(("concurrent", "expected_poses"), [(False, sentinel.new_poses), (True, sentinel.old_poses)])
def test_run_round_refines_shapes_at_the_old_poses_only_if_concurrent(config, concurrent, expected_poses):
    frame = create_autospec(FrameProblem, instance=True)
    frame.config = replace(config.tracking, concurrent=concurrent)
    frame.optimize_poses.return_value, frame.make_clouds.return_value = sentinel.new_poses, sentinel.new_clouds
    frame.refine_shapes.return_value = sentinel.new_shapes, sentinel.losses, sentinel.observation
    iterate = sentinel.old_clouds, sentinel.old_poses, sentinel.old_shapes
    iterate, _ = run_round(frame, sentinel.initial_poses, sentinel.prior_mean, iterate, (0.02, 3.0))
    frame.optimize_poses.assert_called_once_with(sentinel.old_clouds, sentinel.old_poses, sentinel.initial_poses, 0.02)
    frame.refine_shapes.assert_called_once_with(
        sentinel.old_clouds, expected_poses, sentinel.old_shapes, sentinel.prior_mean, 0.02, 3.0
    )
    frame.make_clouds.assert_called_once_with(sentinel.new_shapes, sentinel.new_poses)
    assert iterate == (sentinel.new_clouds, sentinel.new_poses, sentinel.new_shapes)


def test_track_frame_lowers_for_accelerators_without_host_transfers(tracker, config, initial_state, back_to_back_scan):
    leaves, structure = jax.tree.flatten((tracker.templates, initial_state, back_to_back_scan, config.weights))
    track_leaves = jax.jit(lambda leaves: jax.tree.leaves(track_frame(*structure.unflatten(leaves), config.tracking)))
    program = jax.export.export(track_leaves, platforms=("cuda", "tpu"))(leaves).mlir_module()
    assert "stablehlo.while" in program
    assert not re.search(r"callback|stablehlo\.(send|recv|outfeed)|tensor<[^>]*\?", program)
