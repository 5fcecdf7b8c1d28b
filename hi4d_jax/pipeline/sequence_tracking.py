"""The fifth stage: run the passes, while background threads store each frame's estimate and the checkpoints."""

import time
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from hi4d_jax.errors import TrackingLostError
from hi4d_jax.pipeline.cast import Cast
from hi4d_jax.pipeline.initial_poses import find_unordered_poses
from hi4d_jax.pipeline.initialization import Initialization
from hi4d_jax.pipeline.passes import PassPlan, run_passes
from hi4d_jax.pipeline.prefetch import FramePrefetcher
from hi4d_jax.pipeline.reader import SequenceReader
from hi4d_jax.pipeline.resume import CHECKPOINT_INTERVAL, RunState, save_run
from hi4d_jax.pipeline.tracked_frame import TrackedFrame, label_frame
from hi4d_jax.pipeline.workers import TaskQueue
from hi4d_jax.progress import Progress
from hi4d_jax.results.checkpoint import Cursor
from hi4d_jax.results.estimates import get_estimate_path, write_estimate
from hi4d_jax.results.staging import StagingDirectory
from hi4d_jax.tracking.state import TrackState
from hi4d_jax.tracking.tracker import copy_shape_memory, reset_velocity

MAX_LOST_FRACTION = 1 / 3  # of the clip's frames


def _make_pass_plan(reader: SequenceReader, cast: Cast, start: Initialization, prefetcher: FramePrefetcher) -> PassPlan:
    def track_frame(index: int, state: TrackState, direction: int) -> TrackedFrame:
        return label_frame(reader, start.tracker, prefetcher.step_frame(index, state, direction), direction)

    def reinitialize_frame(tracked: TrackedFrame) -> TrackedFrame:
        # `tracked.scan` lacks any body part that the lost avatars took for a prop.
        poses = find_unordered_poses(reader, cast, tracked.index, reader.scan(tracked.index))
        state = start.tracker.initialize_from_unordered(poses, tracked.samples, tracked.state.pose.previous)
        retried = track_frame(tracked.index, copy_shape_memory(state, tracked.state), tracked.direction)
        return replace(retried, state=reset_velocity(retried.state))

    return PassPlan(start.frame, cast.is_contact_free, reader.config.return_passes, track_frame, reinitialize_frame)


def _require_not_lost(reader: SequenceReader, cursor: Cursor) -> None:
    lost = [index for index, quality in cursor.qualities.items() if quality.is_lost]
    if len(lost) > MAX_LOST_FRACTION * len(reader):
        raise TrackingLostError(
            f"The avatars do not fit {len(lost)} of {len(reader)} frames, first {reader.get_path(lost[0])}, "
            "so no result was written. Check that the frames are in order and at their full rate, and that the "
            "same people are in all of them. Track a shorter part, or pass --init or --pins."
        )


def track_sequence(
    reader: SequenceReader, cast: Cast, run: RunState, staging: StagingDirectory, progress: Progress
) -> RunState:
    """Track every frame that `run` has not, store its estimate in `staging`, and return the state after the last.

    Raises:
        TrackingLostError: Tracking diverged, or over `MAX_LOST_FRACTION` of the frames are lost.
    """
    tracker, writes = run.start.tracker, dict[int, Future[None]]()
    with (
        TaskQueue() as queue,
        FramePrefetcher(reader, tracker) as prefetcher,
        progress.start_stage("tracking", len(reader), "frames") as bar,
    ):
        save_time = time.monotonic()
        for event in run_passes(_make_pass_plan(reader, cast, run.start, prefetcher), run.cursor):
            if isinstance(event, TrackedFrame):
                path, superseded = get_estimate_path(staging.work, event.index), writes.get(event.index)
                task = partial(write_estimate, path, event.estimate, tracker.node_positions)
                writes[event.index] = queue.submit_task(task, filter(None, [superseded]))
                continue
            _require_not_lost(reader, event)
            bar.update(len(event.qualities) - bar.n)
            # A checkpoint of format 3 has frames that are already written, which a return pass can supersede.
            run = RunState(run.start, event, {k: report for k, report in run.reports.items() if k not in writes})
            if time.monotonic() - save_time > CHECKPOINT_INTERVAL:
                queue.submit_after_all(partial(save_run, staging, run))
                save_time = time.monotonic()
        queue.submit_after_all(partial(save_run, staging, run)).result()
    return run
