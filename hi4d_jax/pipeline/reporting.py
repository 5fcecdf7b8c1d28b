"""The last stage: the files that describe a whole run."""

from dataclasses import asdict
from pathlib import Path
from statistics import median
from zipfile import is_zipfile

import yaml

from hi4d_jax import __version__
from hi4d_jax.errors import UnrecoverableRunError
from hi4d_jax.pipeline.cast import Cast
from hi4d_jax.pipeline.completion import TrackedClip
from hi4d_jax.pipeline.inputs import Inputs
from hi4d_jax.pipeline.reader import SequenceReader
from hi4d_jax.rendering.report_page import write_report_page
from hi4d_jax.results.layout import list_frame_files, write_meta
from hi4d_jax.results.report import RESULT_FORMAT, FrameReport, Report, RigReport, encode_camera, write_report
from hi4d_jax.results.result import Result
from hi4d_jax.tracking.rig import RigState
from hi4d_jax.tracking.tracker import Tracker


def _summarize_rig(rig: RigState, frames: list[FrameReport]) -> RigReport:
    noise = [frame.fit.noise_mm for frame in frames if frame.fit.noise_mm is not None]
    bridge_width_mm = 1e3 * float(rig.bridge_width) if rig.is_measured else None
    return RigReport(median(noise) if noise else None, bridge_width_mm, float(rig.sparsity))


def make_report(
    inputs: Inputs,
    reader: SequenceReader,
    cast: Cast,
    tracked_clip: TrackedClip,
    frames: list[FrameReport],
    seconds: dict[str, float],
) -> Report:
    """Assemble report.json from the reports of all `frames`, and the `seconds` of each stage."""
    bodies, calibration = tracked_clip.tracker.bodies, inputs.paths.cameras
    uses_calibration = calibration and (inputs.config.masks or reader.keypoint_files)
    return Report(
        version=__version__,
        format=RESULT_FORMAT,
        source=str(inputs.clip.directory.resolve()),
        body={"name": bodies[0].name, "sha256": bodies[0].digest},
        people=len(bodies),
        cast=[{"name": n, "body": b.name, "sha256": b.digest} for n, b in zip(cast.names, bodies, strict=True)],
        unit=reader.world.unit,
        up=reader.world.up,
        origin=list(reader.world.origin),
        frames_to_check=[frame.frame for frame in frames if frame.check],
        skipped=sorted(reader.skipped),
        notes=reader.notes,
        seconds=seconds,
        frames=frames,
        scan_sha256=dict(zip(map(str, reader.numbers), reader.scan_hashes, strict=True)),
        cameras=list(map(encode_camera, reader.load_cameras(calibration))) if uses_calibration else [],
        rig=_summarize_rig(tracked_clip.rig, frames),
    )


def _require_intact_frames(directory: Path, report: Report) -> None:
    """A power loss or a cleanup can damage frames that the checkpoint of an interrupted run counts as done."""
    for frame in report.frames:
        for path in list_frame_files(directory, frame.frame, report.people):
            if not is_zipfile(path):
                raise UnrecoverableRunError(f"{path} was damaged or deleted during the run. Run the command again.")


def write_run_files(directory: Path, inputs: Inputs, tracker: Tracker, report: Report) -> None:
    """Write meta.npz, config.yaml, report.json and report.html to `directory`, which holds all frames.

    Raises:
        UnrecoverableRunError: A frame's file is damaged.
    """
    _require_intact_frames(directory, report)
    numbers = [frame.frame for frame in report.frames]
    contact_numbers = [frame.frame for frame in report.frames if frame.contact]
    genders = [body.gender for body in tracker.bodies]
    write_meta(directory, numbers, tracker.betas, genders, contact_numbers, inputs.clip.mono_cam)
    (directory / "config.yaml").write_text(yaml.safe_dump(asdict(inputs.config), sort_keys=False), encoding="utf-8")
    write_report(directory, report)
    write_report_page(directory / "report.html", Result(directory))
