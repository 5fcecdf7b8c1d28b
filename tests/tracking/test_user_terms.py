"""A user's terms of eq. 4 count in every decision between poses."""

from copy import copy
from dataclasses import replace
from unittest.mock import Mock, patch

import jax
import jax.numpy as jnp
import numpy as np

from hi4d_jax import Weights
from hi4d_jax.fitting.least_squares import unflatten_pose
from hi4d_jax.fitting.limb_restarts import restart_limb
from hi4d_jax.fitting.pose_energy import PoseProblem, compute_pose_energy
from hi4d_jax.tracking import loop
from hi4d_jax.tracking.frame_problem import FrameProblem
from hi4d_jax.tracking.lost_limbs import select_restart
from hi4d_jax.tracking.tracker import stack_trees
from tests.tracking.scenes import BACK_TO_BACK, make_raised_arm_poses

LEFT_SHOULDER, LEFT_ARM = 16, 0
LOWERED, RAISED = BACK_TO_BACK, make_raised_arm_poses()


def make_raised_arm_penalty(weight):
    """Return a constant cost of `weight**2` for a raised left arm. It has no gradient, so only comparisons see it."""
    return lambda points, pose: weight * (pose.rotations[LEFT_SHOULDER, 2] > 0)


def is_arm_raised(poses):
    return bool(poses.rotations[0, LEFT_SHOULDER, 2] > 0)


def test_compute_pose_energy_adds_the_value_and_the_gradient_of_a_user_term(tracker, back_to_back_scan):
    poses = stack_trees(BACK_TO_BACK)

    @jax.jit
    def evaluate_energy(clouds, scan, weight):
        terms = (lambda points, pose: weight * (pose.translation - 1),)
        energy = compute_pose_energy(PoseProblem(clouds, scan, Weights(), 1024, terms), poses)
        return energy.value, energy.linearize().gradient

    without_term, with_term = (evaluate_energy(tracker.templates.cloud, back_to_back_scan, w) for w in (0.0, 2.0))
    value, half_gradient = jax.tree.map(jnp.subtract, with_term, without_term)
    np.testing.assert_allclose(value, 4 * np.square(poses.translation - 1).sum(), rtol=1e-5)
    np.testing.assert_allclose(jax.vmap(unflatten_pose)(half_gradient).translation, 4 * (poses.translation - 1), 1e-4)


def test_fit_from_starts_rejects_a_start_that_a_user_term_penalizes(tracker, config, raised_arm_scan):
    starts, sizes = (stack_trees(LOWERED), stack_trees(RAISED)), replace(config.tracking, approach_steps=0)

    @jax.jit
    def select_start(templates, scan, weight):
        frame = FrameProblem.from_poses(
            templates, scan, config.weights, starts[0], sizes, (make_raised_arm_penalty(weight),)
        )
        return frame.fit_from_starts(templates.cloud, *starts)[0]

    assert is_arm_raised(select_start(tracker.templates, raised_arm_scan, 0.0))
    assert not is_arm_raised(select_start(tracker.templates, raised_arm_scan, 10.0))


def test_restart_limb_rejects_proposals_that_a_user_term_penalizes(tracker, raised_arm_scan):
    @jax.jit
    def restart_left_arm(clouds, scan, weight):
        problem = PoseProblem(clouds, scan, Weights(), 1024, (make_raised_arm_penalty(weight),))
        fits, _ = restart_limb(problem, stack_trees(LOWERED), jnp.array(0), jnp.array(LEFT_ARM))
        return jax.tree.map(lambda x: x[1], fits)

    assert is_arm_raised(restart_left_arm(tracker.templates.cloud, raised_arm_scan, 0.0))
    assert not is_arm_raised(restart_left_arm(tracker.templates.cloud, raised_arm_scan, 10.0))


def test_select_restart_rejects_a_fit_that_a_user_term_penalizes(tracker, raised_arm_scan):
    poses = stack_trees(LOWERED)
    fits = stack_trees([poses, stack_trees(RAISED)])

    @jax.jit
    def select_poses(clouds, scan, weight):
        return select_restart(
            PoseProblem(clouds, scan, Weights(), 1024, (make_raised_arm_penalty(weight),)), poses, fits
        )

    assert is_arm_raised(select_poses(tracker.templates.cloud, raised_arm_scan, 0.0))
    assert not is_arm_raised(select_poses(tracker.templates.cloud, raised_arm_scan, 10.0))


def test_reinitialize_poses_passes_user_terms_to_limb_and_hand_reinitialization(tracker, config):
    poses, terms = stack_trees(LOWERED), (make_raised_arm_penalty(1.0),)
    frame = Mock(templates=tracker.templates, config=config.tracking, user_terms=terms)
    with (
        patch.object(loop, "reinitialize_lost_limbs", return_value=(poses, 0)) as limbs,
        patch.object(loop, "reinitialize_hands") as hands,
    ):
        loop.reinitialize_poses(frame, tracker.templates.cloud, poses, (poses,))
    assert limbs.call_args.args[0].user_terms == hands.call_args.args[0].user_terms == terms


def test_fit_unrefined_minimizes_and_reports_user_terms(tracker, back_to_back_scan):
    constrained = copy(tracker)
    constrained.terms = (lambda points, pose: jnp.array([1e3 * (pose.translation[1] - 0.02), 10.0]),)
    poses, costs = constrained.fit_unrefined(BACK_TO_BACK, back_to_back_scan)
    np.testing.assert_allclose(poses.translation[:, 1], 0.02, atol=0.002)
    assert (costs > 100).all()
