from dataclasses import replace

import numpy as np
import pytest

from hi4d_jax.avatar.displacement import LEVEL_OF_ROW
from hi4d_jax.tracking.completion import (
    SKIN_LEARNING_FRACTION,
    complete_frame,
    compute_learned_offsets,
    learn_from_frames,
)
from hi4d_jax.tracking.rig import RigState
from hi4d_jax.tracking.state import make_initial_state
from hi4d_jax.tracking.tracker import stack_trees
from tests.tracking.scenes import BACK_TO_BACK

THICKNESS = 0.01  # metres


@pytest.fixture(scope="module")
def back_mask(tracker):
    """The vertices in the middle of the first person's back."""
    surface = tracker.templates.cloud.surface
    x, y, _ = np.abs(surface.points[0] - np.array([0, 0.1, 0])).T
    return (x < 0.08) & (y < 0.15) & np.asarray(surface.normals[0, :, 2] < -0.8)


@pytest.fixture(scope="module")
def learned_offsets(tracker):
    """Both people's backs are displaced outwards in 100 frames, which show only the first person."""
    is_behind = (tracker.node_positions[..., 2] < 0) & (LEVEL_OF_ROW == 1)
    displacement, coverage = is_behind[..., None] * np.float32([0, 0, -THICKNESS]), is_behind * np.float32([[1], [0]])
    avatars = learn_from_frames(tracker.templates, [(displacement, coverage)] * 100)
    return np.asarray(compute_learned_offsets(tracker.templates, stack_trees(avatars)))


def test_the_shape_field_learns_only_the_surface_that_frames_show(tracker, learned_offsets, back_mask):
    is_front = np.asarray(tracker.templates.cloud.surface.points[0, :, 2] > 0.07)
    assert learned_offsets[0, back_mask].mean() == pytest.approx(SKIN_LEARNING_FRACTION * THICKNESS, rel=0.2)
    assert np.abs(learned_offsets[0, is_front]).mean() < 0.0003
    assert np.abs(learned_offsets[1]).mean() < 0.0001


def test_complete_frame_uses_what_was_learned_only_on_hidden_surface(tracker, config, learned_offsets, back_mask):
    state = replace(make_initial_state(stack_trees(BACK_TO_BACK)), rig=RigState.from_prior(0.03))
    (before, *_), (after, corrections, evidence) = (
        complete_frame(tracker.templates, state, state.pose.current.rotations, offsets, config.tracking)
        for offsets in (0 * learned_offsets, learned_offsets)
    )
    np.testing.assert_allclose(corrections, after - before, atol=1e-6)
    movement = np.linalg.norm(after - before, axis=-1)
    assert movement[0, back_mask].mean() == pytest.approx(learned_offsets[0, back_mask].mean(), rel=0.05)
    assert np.abs(learned_offsets[evidence == 1]).max() > 0.005 and movement[evidence == 1].max() < 1e-6
