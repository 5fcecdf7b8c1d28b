"""The order of passes, with a scripted tracker."""

from types import SimpleNamespace

import numpy as np
import pytest

from hi4d_jax.annotate.quality import FrameQuality
from hi4d_jax.pipeline import passes
from hi4d_jax.results.checkpoint import Cursor


@pytest.fixture(autouse=True)
def allow_boolean_states(monkeypatch):
    monkeypatch.setattr(passes, "reset_velocity", lambda state: state)


def make_plan(pattern, error_index=None, uncertain_cm2=200.0):
    """Return a plan, its first cursor, and the list of frames that it has tracked.

    In `pattern`, `s` is a contact-free frame, `p` a pinned one and `.` one in contact. The state is whether a hand is
    on the wrong person, which starts at `error_index` going forwards and lasts until an `s` or a `p`.
    """
    calls = []

    def track_frame(index, state, direction):
        calls.append(index)
        is_wrong = pattern[index] == "." and (state or (index, direction) == (error_index, 1))
        return SimpleNamespace(
            index=index,
            direction=direction,
            state=is_wrong,
            has_suspect_prop=False,
            scan=SimpleNamespace(pins=pattern[index] == "p"),
            landmarks=np.full((2, 4, 3), float(is_wrong)),
            quality=FrameQuality(1.0, 0.0, uncertain_cm2 * is_wrong, 0),
        )

    start_index, is_contact_free = pattern.index("s"), np.array(list(pattern)) == "s"
    plan = passes.PassPlan(start_index, is_contact_free, True, track_frame, reinitialize_frame=None)
    return plan, Cursor(start_index, 0, False, False), calls


def collect_estimates(events):
    return {event.index: (event.direction, event.state) for event in events if not isinstance(event, Cursor)}


def run_pattern(pattern, **options):
    """Return `x` for each frame whose kept estimate is wrong, and the number of frames tracked."""
    plan, cursor, calls = make_plan(pattern, **options)
    events = list(passes.run_passes(plan, cursor))
    assert sum(isinstance(event, Cursor) for event in events) == len(pattern)
    return "".join(".x"[collect_estimates(events)[index][1]] for index in range(len(pattern))), len(calls)


def test_return_pass_corrects_an_episode_from_its_far_end():
    assert run_pattern("..s.....s..", error_index=5)[0] == "..........."
    assert run_pattern("..s........", error_index=5)[0] == ".....xxxxxx"


def test_pin_corrects_its_neighbors_both_ways_even_without_uncertainty():
    assert run_pattern("s.....p...", error_index=3, uncertain_cm2=0.0)[0] == ".........."


def test_agreeing_passes_meet_after_one_frame():
    assert run_pattern("s.......s") == (".........", 10)


@pytest.mark.parametrize("pattern", ["..s.....s..", "...s..p..s"])
def test_resuming_from_any_cursor_keeps_the_same_estimates(pattern):
    plan, first_cursor, _ = make_plan(pattern, error_index=5)
    events = list(passes.run_passes(plan, first_cursor))
    stops = [position for position, event in enumerate(events) if isinstance(event, Cursor)]
    assert len(stops) == len(pattern)
    for position in stops:
        resumed = [*events[:position], *passes.run_passes(plan, events[position])]
        assert collect_estimates(resumed) == collect_estimates(events)
