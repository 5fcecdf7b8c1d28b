"""`hi4d register`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Array
from PIL import Image

from hi4d_jax.annotate.frame import PosedBody
from hi4d_jax.annotate.palette import PERSON_COLORS, SCAN_COLOR
from hi4d_jax.body.model import Body, make_body_mesh
from hi4d_jax.config import Config
from hi4d_jax.errors import InputError
from hi4d_jax.fitting.registration import Registrar, Registration
from hi4d_jax.fitting.series import diagnose_failures
from hi4d_jax.formatting import format_count, format_ranges
from hi4d_jax.io.bodies import load_bodies, select_by_gender
from hi4d_jax.io.digests import hash_files
from hi4d_jax.io.keypoints import list_keypoint_sources
from hi4d_jax.io.paths import PathLike, expand_optional_path, expand_path
from hi4d_jax.io.sequence import Clip, find_clip
from hi4d_jax.pipeline.inputs import fingerprint_settings
from hi4d_jax.pipeline.reader import SequenceReader, attach_keypoints
from hi4d_jax.pipeline.solo import open_solo_sequence, read_solo_target, register_solo_scans
from hi4d_jax.progress import Progress
from hi4d_jax.rendering.shading import add_caption, render_turntable
from hi4d_jax.results.layout import write_meta
from hi4d_jax.results.parameters import write_bodies
from hi4d_jax.results.staging import stage_output
from hi4d_jax.results.tables import Table

ENTRIES = ("smpl", "meta.npz", "registration.json", "preview.png")
PREVIEW_FRAME_COUNT = 4


@dataclass(frozen=True)
class RegisteredSequence:
    """The scans of one person, and the registration of each."""

    reader: SequenceReader
    body: Body
    registrations: list[Registration]

    @property
    def rows(self) -> list[dict]:
        """One table row for each scan."""
        entries = zip(self.reader.numbers, self.registrations, diagnose_failures(self.registrations), strict=True)
        return [
            {
                "frame": n,
                "fit_mm": r.measures["fit_mm"],
                "explained": r.inlier_fraction,
                "failed": bool(cause),
                "why": cause,
            }
            for n, r, cause in entries
        ]

    @property
    def failed_ranges(self) -> str:
        """The numbers of the frames whose registration failed, for a message."""
        return format_ranges([row["frame"] for row in self.rows if row["failed"]]) or "none"


def _render_worst_fits(sequence: RegisteredSequence) -> Image.Image:
    """Each row shows the scan with the body in it, and the body alone."""
    registrations, strips = sequence.registrations, []
    causes = diagnose_failures(registrations)
    order = sorted(range(len(causes)), key=lambda k: (bool(causes[k]), registrations[k].energy))
    for index in order[::-1][:PREVIEW_FRAME_COUNT]:
        scan = read_solo_target(sequence.reader, index).mesh
        body_mesh = make_body_mesh(sequence.body, registrations[index].fit)
        views = (
            render_turntable([scan, body_mesh], [SCAN_COLOR, PERSON_COLORS[0]], 2),
            render_turntable([body_mesh], [PERSON_COLORS[0]], 2),
        )
        caption = f"frame {sequence.reader.numbers[index]}" + (causes[index] and f"   FAILED: {causes[index]}")
        strips.append(add_caption(np.hstack(views), caption))
    sheet = Image.new("RGB", (max(strip.width for strip in strips), len(strips) * strips[0].height), "white")
    for row, strip in enumerate(strips):
        sheet.paste(strip, (0, row * strip.height))
    return sheet


def _estimate_betas(clip: Clip, config: Config, registrar: Registrar, progress: Progress) -> Array:
    registrations = register_solo_scans(open_solo_sequence(clip, config, progress), registrar, progress)
    if all(diagnose_failures(registrations)):
        raise InputError(f"No body fits {clip.directory}, so it gives no shape. Inspect it with hi4d register.")
    return registrations[0].fit.betas


@contextmanager
def stage_registration(
    scans: PathLike,
    out: PathLike,
    command: str,
    entries: Sequence[str],
    config: Config,
    optional_paths: tuple[PathLike | None, PathLike | None, PathLike | None],
    overwrite: bool,
    progress: Progress,
) -> Iterator[tuple[Path, RegisteredSequence]]:
    """Register one person's scans, and yield them with the directory whose files become `out` on success.

    `command` and `entries` are as for `stage_output`, `optional_paths` are `shape_from`, `keypoints` and `cameras`,
    and the other arguments are those of `register`.
    """
    scans, out = expand_path(scans), expand_path(out)
    shape_from, keypoints, cameras = map(expand_optional_path, optional_paths)
    clip, shape_clip, body_models = find_clip(scans), shape_from and find_clip(shape_from), load_bodies(config)
    body = select_by_gender(body_models, config.genders or clip.genders, 1)[0]
    shape_files = list(shape_clip.files.values()) if shape_clip else []
    fingerprint = fingerprint_settings(config, body_models) | {
        "scans": hash_files(clip.files.values()),
        "shape_from, keypoints or cameras": hash_files(
            [*shape_files, *list_keypoint_sources(clip.directory, keypoints, cameras)]
        ),
    }
    with stage_output(out, command, entries, fingerprint, overwrite, sources=[scans]) as staging:
        reader = attach_keypoints(open_solo_sequence(clip, config, progress), keypoints, cameras)
        registrar = Registrar(body, config.weights)
        betas = _estimate_betas(shape_clip, config, registrar, progress) if shape_clip else None
        yield staging.files, RegisteredSequence(reader, body, register_solo_scans(reader, registrar, progress, betas))


def register(
    scans: PathLike,
    out: PathLike,
    config: Config | None = None,
    *,
    shape_from: PathLike | None = None,
    keypoints: PathLike | None = None,
    cameras: PathLike | None = None,
    overwrite: bool = False,
    show_progress: bool = True,
) -> Table:
    """Fit a body to scans of one person (eq. 1), and report which fits failed.

    Args:
        scans: One mesh, a directory with one mesh a frame, or a Hi4D sequence directory.
        out: The output directory, for smpl/, a report and an image.
        config: The settings.
        shape_from: Scans of the same person in tight clothes, which fix the body's shape.
        keypoints: A directory with one subdirectory of OpenPose files for each camera. By default, the clip's own.
        cameras: Their calibration. By default, the clip's own.
        overwrite: Replace a registration of other input or other settings in `out`.
        show_progress: Draw progress bars on standard error.

    Returns:
        A table with a row for each scan.

    Raises:
        InputError: The input cannot be used.
    """
    config, paths, progress = config or Config(), (shape_from, keypoints, cameras), Progress(show_progress)
    with stage_registration(scans, out, "register", ENTRIES, config, paths, overwrite, progress) as (
        directory,
        sequence,
    ):
        reader, body = sequence.reader, sequence.body
        for number, registration in zip(reader.numbers, sequence.registrations, strict=True):
            write_bodies(directory, number, [PosedBody.from_params(body, registration.fit)], reader.world)
        betas = np.array([sequence.registrations[0].fit.betas])
        write_meta(directory, reader.numbers, betas, [body.gender], [], reader.clip.mono_cam)
        _render_worst_fits(sequence).save(directory / "preview.png")
        summary = f"Registered {format_count(len(reader), 'scan')} into {out}. Failed: {sequence.failed_ranges}."
        protocol = {"body": body.name, "sha256": body.digest, "unit": reader.world.unit, "up": reader.world.up}
        table = Table(sequence.rows, {}, protocol, [*reader.notes, summary])
        table.save_json(directory / "registration.json")
    return table
