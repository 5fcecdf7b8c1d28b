"""The fourth stage: obtain the avatars, and the state from which tracking starts (section 5.1)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np

from hi4d_jax.avatar.model import Avatar
from hi4d_jax.body.model import Pose
from hi4d_jax.pipeline.cast import Cast
from hi4d_jax.pipeline.initial_poses import (
    find_unordered_poses,
    fit_keypoint_frame,
    rank_start_frames,
    retarget_initial_params,
)
from hi4d_jax.pipeline.inputs import Inputs
from hi4d_jax.pipeline.prefetch import FramePrefetcher
from hi4d_jax.pipeline.reader import SequenceReader
from hi4d_jax.pipeline.registration import register_contact_free_frames, register_fused_frame
from hi4d_jax.pipeline.solo import open_solo_sequence, register_solo_scans, select_training_set
from hi4d_jax.pipeline.tracked_frame import label_frame
from hi4d_jax.pipeline.training import fit_avatar
from hi4d_jax.pipeline.workers import map_parallel
from hi4d_jax.progress import Progress
from hi4d_jax.scan.gaps import estimate_sparsity, measure_gaps
from hi4d_jax.scan.summary import select_training_frames
from hi4d_jax.tracking.state import TrackState
from hi4d_jax.tracking.tracker import Tracker

MAX_START_ATTEMPTS = 4  # frames
RIG_FRAME_COUNT = 6  # in which the gaps are measured


@dataclass(frozen=True)
class Initialization:
    """A tracker, and its state in the start frame."""

    tracker: Tracker
    frame: int
    """The index of the start frame."""
    state: TrackState


def _learn_solo_avatars(inputs: Inputs, cast: Cast, progress: Progress) -> list[Avatar]:
    avatars = []
    for person, clip in enumerate(inputs.solo_clips.values()):
        reader, registrar = open_solo_sequence(clip, inputs.config, progress), cast.registrars[person]
        training_set = select_training_set(reader, registrar.body, register_solo_scans(reader, registrar, progress))[0]
        with progress.start_stage("learning avatars"):
            avatars.append(fit_avatar(training_set, inputs.config.solo_avatar, inputs.config.seed))
    return avatars


def _search_start_frame(reader: SequenceReader, cast: Cast, tracker: Tracker) -> Initialization:
    """Register the people in the easiest frame. Where they touch that can fail, and then the next ones are tried."""
    candidates = []
    with FramePrefetcher(reader, tracker) as prefetcher:
        for index in rank_start_frames(reader, cast)[:MAX_START_ATTEMPTS]:
            poses = find_unordered_poses(reader, cast, index, scan := reader.scan(index))
            start = Initialization(tracker, index, tracker.initialize_from_unordered(poses, tracker.sample(scan)))
            if cast.is_contact_free[index]:
                return start
            quality = label_frame(reader, tracker, prefetcher.step_frame(index, start.state, 0), 0).quality
            if not quality.needs_check:
                return start
            candidates.append((quality.cost, start))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _find_start_with_avatars(
    inputs: Inputs, reader: SequenceReader, cast: Cast, avatars: Sequence[Avatar], progress: Progress
) -> Initialization:
    """People keep the order of `avatars`."""
    with progress.start_stage("meshing avatars"):
        mean_poses = [Pose(avatar.mean_rotations, jnp.zeros(3)) for avatar in avatars]
        tracker = Tracker(avatars, cast.bodies, mean_poses, inputs.config, inputs.terms)
    with progress.start_stage("finding the people"):
        if initial := retarget_initial_params(reader, cast):
            samples = tracker.sample(reader.scan(initial.index))
            return Initialization(tracker, initial.index, tracker.initialize_from_unordered(initial.poses, samples))
        return _search_start_frame(reader, cast, tracker)


def _learn_avatars_and_find_start(
    inputs: Inputs, reader: SequenceReader, cast: Cast, progress: Progress
) -> Initialization:
    """Learn the avatars from the clip itself. People keep their order in `--init`, if it is given."""
    config, initial = inputs.config, retarget_initial_params(reader, cast)
    if cast.is_contact_free.any():
        indices = select_training_frames(cast.is_contact_free, config.avatar.frames, initial.index if initial else -1)
        index, training_sets = indices[0], register_contact_free_frames(reader, cast, indices, initial, progress)
    else:
        fused, initial = initial or fit_keypoint_frame(reader, cast), None  # the registered poses supersede it
        index, training_sets = fused.index, register_fused_frame(reader, cast, fused, progress)
    avatars = [
        fit_avatar(training_set, config.avatar, config.seed)
        for training_set in progress.iterate_stage(training_sets, "learning avatars", "people")
    ]
    poses = [training_set.scans[0].pose for training_set in training_sets]
    with progress.start_stage("meshing avatars"):
        tracker = Tracker(avatars, cast.bodies, poses, config, inputs.terms)
    with progress.start_stage("finding the people"):
        index, poses = (initial.index, initial.poses) if initial else (index, poses)
        samples = tracker.sample(reader.scan(index))
        if initial and not cast.is_contact_free[index]:
            tracker = tracker.permute_people(np.argsort(tracker.assign_poses(poses, samples)).tolist())
        return Initialization(tracker, index, tracker.initialize_state(poses, samples))


def initialize_tracking(inputs: Inputs, reader: SequenceReader, cast: Cast, progress: Progress) -> Initialization:
    """Take the saved avatars, or learn them from solo scans or from the clip, and pose them in one frame.

    Raises:
        InputError: The people cannot be registered or located.
    """
    if avatars := [saved.avatar for saved in inputs.saved_avatars] or _learn_solo_avatars(inputs, cast, progress):
        start = _find_start_with_avatars(inputs, reader, cast, avatars, progress)
    else:
        start = _learn_avatars_and_find_start(inputs, reader, cast, progress)
    if start.state.network is not None:  # the paper's shape step trusts the scan everywhere
        return start
    indices = range(len(reader))[len(reader) // (2 * RIG_FRAME_COUNT) :: -(-len(reader) // RIG_FRAME_COUNT)]
    sparsity = estimate_sparsity(
        map_parallel(lambda k: measure_gaps(reader.scan(k).people), indices, progress, "measuring the rig", "frames")
    )
    rig = replace(start.state.rig, min_sparsity=jnp.float32(sparsity))
    return replace(start, state=replace(start.state, rig=rig))
