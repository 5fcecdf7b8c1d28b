"""The order in which a clip's frames are tracked.

A first pass runs each way from the start frame. An anchor is a frame whose estimate can be trusted: one that is
contact-free, or has pins. From each anchor, a return pass runs back through the contact episode before it, until the
two passes agree. Each frame keeps the estimate of lower cost.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace

import numpy as np

from hi4d_jax.annotate.quality import FrameQuality
from hi4d_jax.pipeline.tracked_frame import TrackedFrame
from hi4d_jax.results.checkpoint import Cursor
from hi4d_jax.tracking.state import TrackState
from hi4d_jax.tracking.tracker import reset_velocity

AGREEMENT_TOLERANCE = 0.04  # metres, for every landmark
MAX_COST_RATIO = 0.9  # of a return pass to the first pass, for it to be kept
MAX_PINNED_COST_RATIO = 1.5  # the same for a return pass from pins, which the user knows to be right
MAX_UNEXPLAINED_FRACTION = 0.02  # of a contact-free scan, above which it is registered again


@dataclass(frozen=True)
class PassPlan:
    """What the passes need to know about a clip, and the two operations that they schedule."""

    start_index: int
    is_contact_free: np.ndarray
    """(frames,)."""
    has_return_passes: bool
    track_frame: Callable[[int, TrackState, int], TrackedFrame]
    """Tracks the frame at an index, from a state, in a direction."""
    reinitialize_frame: Callable[[TrackedFrame], TrackedFrame]
    """Tracks a frame again from a fresh registration."""


def _run_return_pass(
    plan: PassPlan, anchor: TrackedFrame, episode: dict[int, np.ndarray], qualities: dict[int, FrameQuality]
) -> Iterator[TrackedFrame]:
    """Yield the estimates that improve on `qualities`. `episode` holds the first pass's landmarks, by frame index."""
    state, indices = reset_velocity(anchor.state), list(episode)[::-1]
    for step, index in enumerate(indices):
        tracked = plan.track_frame(index, state, -anchor.direction)
        state = tracked.state
        agrees = np.linalg.norm(tracked.landmarks - episode[index], axis=-1).max() < AGREEMENT_TOLERANCE
        max_ratio = MAX_PINNED_COST_RATIO if anchor.scan.pins and not agrees else MAX_COST_RATIO
        if tracked.quality.cost < max_ratio * qualities[index].cost:
            yield tracked
        if agrees and not any(qualities[remaining].is_uncertain for remaining in indices[step + 1 :]):
            return


def _advance_cursor(plan: PassPlan, cursor: Cursor) -> Generator[TrackedFrame, None, Cursor]:
    """Yield the first pass's estimate at `cursor` and those of any return pass from it. Return the next cursor."""
    index, direction, start_state = cursor.index, cursor.direction, cursor.start_state
    tracked = plan.track_frame(index, cursor.state, direction)
    is_unexplained = tracked.quality.unexplained_fraction > MAX_UNEXPLAINED_FRACTION
    if direction and plan.is_contact_free[index] and (is_unexplained or tracked.has_suspect_prop):
        tracked = min(
            plan.reinitialize_frame(tracked), tracked, key=lambda estimate: estimate.quality.cost + estimate.prop_cm2
        )
    yield tracked
    state, qualities, episode = tracked.state, cursor.qualities | {index: tracked.quality}, {}
    if not direction:
        state = start_state = reset_velocity(state)
    elif plan.is_contact_free[index] or tracked.scan.pins:
        for improved in _run_return_pass(plan, tracked, cursor.episode, cursor.qualities):
            qualities[improved.index] = improved.quality
            yield improved
        state = reset_velocity(state) if tracked.scan.pins else state
    elif plan.has_return_passes:
        episode = cursor.episode | {index: tracked.landmarks}
    return Cursor(index + (direction or 1), direction or 1, state, start_state, qualities, episode)


def run_passes(plan: PassPlan, cursor: Cursor) -> Iterator[TrackedFrame | Cursor]:
    """Track the clip from `cursor` to its end.

    Yields:
        Each estimate to keep, which supersedes any earlier one of that frame. After each frame of the first pass
        and any return pass from it, a cursor from which this function would yield the same remainder.
    """
    while cursor.index >= 0:
        if cursor.index == len(plan.is_contact_free):
            cursor = replace(cursor, index=plan.start_index - 1, direction=-1, state=cursor.start_state, episode={})
        else:
            cursor = yield from _advance_cursor(plan, cursor)
            yield cursor
