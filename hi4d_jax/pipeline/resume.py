"""Saving and restoring an unfinished run, so that the same command resumes to the same result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import jax
import numpy as np

from hi4d_jax.avatar.model import Avatar
from hi4d_jax.body.model import Body, Pose
from hi4d_jax.pipeline.initialization import Initialization
from hi4d_jax.pipeline.inputs import Inputs
from hi4d_jax.progress import Progress
from hi4d_jax.results.avatars import load_avatars, save_avatar
from hi4d_jax.results.checkpoint import Checkpoint, Cursor, match_table_rows, read_checkpoint, write_checkpoint
from hi4d_jax.results.report import FrameReport
from hi4d_jax.results.staging import StagingDirectory
from hi4d_jax.tracking.state import TrackState
from hi4d_jax.tracking.tracker import Tracker

CHECKPOINT_INTERVAL = 3.0  # seconds


@dataclass(frozen=True)
class RunState:
    """How far a run has come."""

    start: Initialization
    cursor: Cursor
    reports: dict[int, FrameReport]
    """Of the frames that are written, by index."""

    @classmethod
    def from_start(cls, start: Initialization) -> Self:
        """Return the state before any frame is tracked."""
        return cls(start, Cursor(start.frame, 0, start.state, start.state), {})


def save_run(staging: StagingDirectory, run: RunState) -> None:
    """Write the checkpoint of `run` to the staging directory."""
    tracker = run.start.tracker
    checkpoint = Checkpoint(
        start_index=run.start.frame,
        initial_state=run.start.state,
        cursor=run.cursor,
        reports=run.reports,
        meshing_rotations=np.array([pose.rotations for pose in tracker.mesh_poses]),
        node_positions=tracker.node_positions,
    )
    write_checkpoint(staging.checkpoint_path, checkpoint)


def save_avatars(directory: Path, avatars: Sequence[Avatar], bodies: Sequence[Body]) -> None:
    """Write each person's avatar to avatars/ in `directory`."""
    for person, (avatar, body) in enumerate(zip(avatars, bodies, strict=True)):
        save_avatar(directory / "avatars" / str(person), avatar, body)


def begin_run(staging: StagingDirectory, start: Initialization) -> RunState:
    """Save the avatars and a first checkpoint, so that a resumed run need not learn them again."""
    save_avatars(staging.work, start.tracker.avatars, start.tracker.bodies)
    save_run(staging, run := RunState.from_start(start))
    return run


def restore_run(staging: StagingDirectory, inputs: Inputs, progress: Progress) -> RunState:
    """Rebuild the tracker from the staged avatars, and load the checkpoint.

    Raises:
        InputError: The checkpoint or an avatar is damaged, or is from a newer release.
    """
    if not (staging.work / "avatars").exists() and (staging.files / "avatars").exists():
        (staging.files / "avatars").rename(staging.work / "avatars")  # up to format 3, they were the result's too
    saved_avatars = load_avatars(staging.work, inputs.body_models)
    checkpoint = read_checkpoint(staging.checkpoint_path, saved_avatars, inputs.config.tracking.vertices)
    with progress.start_stage("meshing avatars"):
        avatars, bodies = [saved.avatar for saved in saved_avatars], [saved.body for saved in saved_avatars]
        poses = [Pose.from_arrays(rotations) for rotations in checkpoint.meshing_rotations]
        tracker = Tracker(avatars, bodies, poses, inputs.config, inputs.terms)

    def remap_state(state: TrackState) -> TrackState:
        shape = match_table_rows(state.shape, checkpoint.node_positions, tracker.node_positions)
        return jax.device_put(replace(state, shape=shape))

    cursor = checkpoint.cursor
    cursor = replace(cursor, state=remap_state(cursor.state), start_state=remap_state(cursor.start_state))
    start = Initialization(tracker, checkpoint.start_index, remap_state(checkpoint.initial_state))
    return RunState(start, cursor, checkpoint.reports)
