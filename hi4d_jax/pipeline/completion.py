"""The sixth stage: learn the rig and the avatars from the whole clip, and complete each frame with them."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Array

from hi4d_jax.annotate.bridges import CaptureModel, estimate_compliance_contrast
from hi4d_jax.annotate.frame import PosedBody
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.pipeline.prefetch import convert_bodies, pose_bodies
from hi4d_jax.pipeline.resume import RunState, save_avatars
from hi4d_jax.progress import Progress
from hi4d_jax.results.estimates import FrameEstimate, get_estimate_path, read_estimate
from hi4d_jax.results.staging import StagingDirectory
from hi4d_jax.tracking.completion import complete_frame, compute_learned_offsets, learn_from_frames
from hi4d_jax.tracking.rig import RigState
from hi4d_jax.tracking.template import make_posed_meshes, split_vertex_values
from hi4d_jax.tracking.tracker import Tracker, stack_trees


@dataclass(frozen=True)
class CompletedFrame:
    """A frame's final estimate, in internal coordinates. Lists have one item for each person."""

    estimate: FrameEstimate
    avatars: list[Mesh]
    evidence: list[np.ndarray]
    """Of each avatar's vertices."""
    corrections: list[np.ndarray]
    """(V, 3) metres by which the trained avatars moved each vertex."""
    bodies: list[PosedBody]


@dataclass(frozen=True)
class TrackedClip:
    """The stored estimates of all frames, and what they show together."""

    staging: StagingDirectory
    tracker: Tracker
    rig: RigState
    capture: CaptureModel
    learned_offsets: Array | None
    """As in `complete_frame`."""

    def load_frame(self, index: int) -> CompletedFrame:
        """Read the estimate of the frame at `index`, and rebuild its surfaces.

        Raises:
            UnrecoverableRunError: Its file is damaged.
        """
        tracker, templates = self.tracker, self.tracker.templates
        estimate = read_estimate(get_estimate_path(self.staging.work, index), tracker.node_positions)
        state = replace(estimate.state, rig=self.rig)
        vertices, corrections, evidence = complete_frame(
            templates, state, estimate.mesh_rotations, self.learned_offsets, tracker.config.tracking
        )
        avatars = make_posed_meshes(templates, vertices)
        bodies = convert_bodies(tracker.bodies, pose_bodies(tracker.bodies, tracker.betas, state.pose.current))
        return CompletedFrame(
            replace(estimate, state=state),
            avatars,
            split_vertex_values(evidence, avatars),
            split_vertex_values(corrections, avatars),
            bodies,
        )


def learn_from_clip(
    run: RunState, staging: StagingDirectory, progress: Progress, keep_avatars: bool = False
) -> TrackedClip:
    """Estimate the rig, train the avatars further on the frames that fit well, and save them to avatars/.

    The avatars stay as they are with `keep_avatars`, if the settings train none, or if their networks or shape steps
    are the paper's.

    Raises:
        UnrecoverableRunError: An estimate's file is damaged.
    """
    tracker, config, qualities = run.start.tracker, run.start.tracker.config, run.cursor.qualities
    paths = {index: get_estimate_path(staging.work, index) for index in sorted(qualities)}
    # A checkpoint of format 3 has frames that are written and have no estimate.
    paths = {index: path for index, path in paths.items() if index not in run.reports or path.exists()}

    def iterate_estimates(include_flagged: bool) -> Iterator[FrameEstimate]:
        indices = (index for index in paths if include_flagged or not qualities[index].needs_check)
        return (read_estimate(paths[index], tracker.node_positions) for index in indices)

    with progress.start_stage("refining avatars"):
        frames = [estimate.metadata for estimate in iterate_estimates(include_flagged=True)]
        widths = [(frame.bridge_width, frame.bridge_sample_count) for frame in frames]
        rig = RigState.from_measurements(widths, run.start.state.rig.min_sparsity)
        contrast = estimate_compliance_contrast([(frame.bridge_spread, frame.seam_area) for frame in frames])
        avatars, learned_offsets = tracker.avatars, None
        is_trainable = avatars[0].network == "grid" and config.tracking.refine == "displacement"
        if is_trainable and config.avatar.steps and config.weights.learning and not keep_avatars:
            observations = ((x.state.shape.displacement, x.coverage) for x in iterate_estimates(include_flagged=False))
            avatars = learn_from_frames(tracker.templates, observations)
            learned_offsets = compute_learned_offsets(tracker.templates, stack_trees(avatars))
        shutil.rmtree(staging.files / "avatars", ignore_errors=True)
        save_avatars(staging.files, avatars, tracker.bodies)
    return TrackedClip(staging, tracker, rig, CaptureModel(float(rig.sparsity), contrast), learned_offsets)
