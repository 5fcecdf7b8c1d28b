"""The seventh stage: annotate each tracked frame on background threads, and write its files."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from hi4d_jax.annotate.frame import annotate_frame
from hi4d_jax.annotate.masks import render_label_images
from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.pipeline.completion import TrackedClip
from hi4d_jax.pipeline.reader import SequenceReader
from hi4d_jax.pipeline.resume import CHECKPOINT_INTERVAL, RunState, save_run
from hi4d_jax.pipeline.tracked_frame import label_with_props
from hi4d_jax.pipeline.workers import TaskQueue
from hi4d_jax.progress import Progress, Stopwatch
from hi4d_jax.rendering.preview import PreviewRenderer, save_gif
from hi4d_jax.rendering.shading import add_caption
from hi4d_jax.results.layout import write_annotation, write_masks
from hi4d_jax.results.report import FitReport, FlagReport, FrameReport, flag_frames
from hi4d_jax.results.staging import StagingDirectory
from hi4d_jax.tracking.state import TrackState

DIRECTION_NAMES = {0: "start", 1: "forwards", -1: "backwards"}
MAX_PREVIEW_FRAMES = 48


@dataclass(frozen=True)
class FrameOutput:
    """Where and how the frames of a run are written."""

    directory: Path
    cameras: Sequence[Camera]
    """Those to draw masks for."""
    preview: PreviewRenderer
    preview_paths: dict[int, Path]
    """The temporary image of each frame of preview.gif, by frame index."""

    @classmethod
    def from_run(
        cls, staging: StagingDirectory, reader: SequenceReader, cameras: Sequence[Camera], initial_state: TrackState
    ) -> Self:
        """Aim the preview at the clip's bounds, from the side of the people in `initial_state`."""
        bounds = np.array([summary.bounds for summary in reader.summaries])
        preview = PreviewRenderer(bounds, np.asarray(initial_state.pose.current.translation))
        indices = range(0, len(reader), -(-len(reader) // MAX_PREVIEW_FRAMES))
        return cls(staging.files, cameras, preview, {index: staging.work / f"preview-{index}.png" for index in indices})


def write_frame(output: FrameOutput, reader: SequenceReader, tracked_clip: TrackedClip, index: int) -> FrameReport:
    """Label and cut the scan at `index`, find contact, draw masks, write the frame's files, and return its report."""
    number, stopwatch = reader.numbers[index], Stopwatch()
    with stopwatch.measure_time("read"):
        scan = reader.scan(index)
    with stopwatch.measure_time("label"):
        frame = tracked_clip.load_frame(index)
        (scan, labels), metadata = label_with_props(scan, frame.avatars, frame.evidence), frame.estimate.metadata
    with stopwatch.measure_time("cut"):
        avatars = frame.avatars
        if reader.config.instances == "avatar":
            pairs = zip(
                tracked_clip.tracker.compute_final_meshes(frame.estimate.state, scan), frame.corrections, strict=True
            )
            avatars = [Mesh(mesh.vertices + correction, mesh.faces) for mesh, correction in pairs]
        annotation = annotate_frame(scan, labels, avatars, frame.bodies, reader.config, tracked_clip.capture)
    with stopwatch.measure_time("masks"):
        label_images = render_label_images(annotation.instances, output.cameras)
        for camera, label_image in zip(output.cameras, label_images, strict=True):
            write_masks(output.directory, number, camera.name, label_image, len(avatars))
    with stopwatch.measure_time("write"):
        write_annotation(output.directory, number, annotation, reader.world)
        if preview_path := output.preview_paths.get(index):
            image = output.preview.render_frame(scan.people, annotation.instances)
            Image.fromarray(image).save(preview_path, compress_level=1)
    for name, seconds in metadata.seconds.items():
        stopwatch.seconds[name] += seconds
    return FrameReport(
        frame=number,
        file=reader.get_path(index).relative_to(reader.clip.directory).as_posix().removeprefix("frames/"),
        direction=DIRECTION_NAMES[metadata.direction],
        contact=annotation.has_contact,
        fit=FitReport.from_quality(annotation.quality),
        losses=metadata.losses,
        restarts=metadata.restart_count,
        uncut=annotation.failed_cut_indices,
        seconds=dict(stopwatch.seconds),
        flags=[FlagReport.from_flag(flag, reader.world) for flag in annotation.flags],
    )


def write_sequence(
    output: FrameOutput, reader: SequenceReader, tracked_clip: TrackedClip, run: RunState, progress: Progress
) -> list[FrameReport]:
    """Write every frame that `run` has no report of, with checkpoints, and return the reports of all in order."""
    writes = dict[int, Future[FrameReport]]()

    def collect_reports(futures: dict[int, Future[FrameReport]]) -> dict[int, FrameReport]:
        return run.reports | {index: future.result() for index, future in futures.items()}

    def save_progress(futures: dict[int, Future[FrameReport]]) -> None:
        save_run(tracked_clip.staging, replace(run, reports=collect_reports(futures)))

    with TaskQueue() as queue, progress.start_stage("cutting", len(reader), "frames") as bar:
        save_time = time.monotonic()
        for index in range(len(reader)):
            if index not in run.reports:
                writes[index] = queue.submit_task(partial(write_frame, output, reader, tracked_clip, index))
            bar.update()
            if time.monotonic() - save_time > CHECKPOINT_INTERVAL:
                save_progress({index: future for index, future in writes.items() if future.done()})
                save_time = time.monotonic()
        reports = collect_reports(writes)
    return flag_frames([reports[index] for index in range(len(reader))])


def write_preview(output: FrameOutput, frames: Sequence[FrameReport]) -> None:
    """Caption the preview images by the clip's final `frames`, and join them into preview.gif."""
    images = (
        add_caption(np.asarray(Image.open(path)), f"frame {frames[k].frame}" + "   CHECK" * frames[k].check)
        for k, path in output.preview_paths.items()
    )
    save_gif(output.directory / "preview.gif", images)
