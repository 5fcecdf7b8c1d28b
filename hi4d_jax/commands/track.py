"""`hi4d track`: from a directory of scans to a directory of results."""

from collections.abc import Sequence

from hi4d_jax.config import Config
from hi4d_jax.fitting.pose_terms import PoseTerm
from hi4d_jax.io.paths import PathLike, expand_optional_path, expand_path, require_disjoint
from hi4d_jax.pipeline.cast import find_cast, read_sequence
from hi4d_jax.pipeline.completion import learn_from_clip
from hi4d_jax.pipeline.initialization import initialize_tracking
from hi4d_jax.pipeline.inputs import PIN_CORRECTION_KEYS, OptionalInputs, fingerprint_inputs, load_inputs
from hi4d_jax.pipeline.reporting import make_report, write_run_files
from hi4d_jax.pipeline.resume import begin_run, restore_run
from hi4d_jax.pipeline.sequence_tracking import track_sequence
from hi4d_jax.pipeline.writer import FrameOutput, write_preview, write_sequence
from hi4d_jax.progress import Progress
from hi4d_jax.results.report import Report, read_report
from hi4d_jax.results.staging import finish_interrupted, stage_output

ENTRIES = ("seg", "smpl", "avatars", "meta.npz", "config.yaml", "report.json", "report.html", "preview.gif")


def track(
    seq: PathLike,
    out: PathLike,
    config: Config | None = None,
    *,
    avatars: PathLike | None = None,
    solo: PathLike | None = None,
    init: PathLike | None = None,
    pins: PathLike | None = None,
    keypoints: PathLike | None = None,
    cameras: PathLike | None = None,
    terms: Sequence[PoseTerm] = (),
    overwrite: bool = False,
    show_progress: bool = True,
) -> Report:
    """Split every scan of a clip into its people, and write the results in the Hi4D layout.

    An interrupted run resumes from its last checkpoint, and a complete one returns its report at once.

    Args:
        seq: A Hi4D sequence directory, or a directory with one mesh a frame. Nothing is written there.
        out: The output directory.
        config: The settings.
        avatars: An earlier result with the same people, or a directory of avatars, to start from.
        solo: A directory with one subdirectory of scans for each person alone, to learn the avatars from.
        init: Starting poses: an smpl/ directory, or one of its files.
        pins: A text file of corrections, with `frame vertex person` on each line.
        keypoints: A directory with one subdirectory of OpenPose files for each camera. By default, the clip's own.
        cameras: A camera calibration. By default, the clip's cameras/rgb_cameras.npz.
        terms: Additional terms for the pose step.
        overwrite: Replace a result of other input or other settings in `out`.
        show_progress: Draw progress bars on standard error.

    Returns:
        The content of report.json.

    Raises:
        InputError: The input cannot be used. The message gives the remedy, and earlier results are unchanged.
    """
    seq, out, config, progress = expand_path(seq), expand_path(out), config or Config(), Progress(show_progress)
    paths = OptionalInputs(*map(expand_optional_path, (avatars, solo, init, pins, keypoints, cameras)))
    for source in filter(None, (seq, paths.solo)):
        require_disjoint(out, source, ENTRIES)
    finish_interrupted(out, overwrite)  # the avatars may be read from there
    inputs = load_inputs(seq, config, paths, terms)
    may_differ = PIN_CORRECTION_KEYS if pins else ()
    with stage_output(out, "track", ENTRIES, fingerprint_inputs(inputs), overwrite, may_differ=may_differ) as staging:
        if staging.is_done:
            return read_report(out)
        reader = read_sequence(inputs, progress)
        mask_cameras = reader.load_cameras(paths.cameras) if config.masks else []
        cast = find_cast(inputs, reader)
        if staging.checkpoint_path.exists():
            run = restore_run(staging, inputs, progress)
        else:
            run = begin_run(staging, initialize_tracking(inputs, reader, cast, progress))
        run = track_sequence(reader, cast, run, staging, progress)
        # A result's own avatars have learned from this clip. They are also input, so a rerun must find them unchanged.
        has_own_avatars = paths.avatars is not None and paths.avatars.resolve().is_relative_to(out.resolve())
        clip = learn_from_clip(run, staging, progress, keep_avatars=has_own_avatars)
        output = FrameOutput.from_run(staging, reader, mask_cameras, run.start.state)
        frames = write_sequence(output, reader, clip, run, progress)
        write_preview(output, frames)
        report = make_report(inputs, reader, cast, clip, frames, progress.get_totals())
        write_run_files(staging.files, inputs, run.start.tracker, report)
    return report
