"""`hi4d avatar`."""

import numpy as np

from hi4d_jax.avatar.model import Avatar
from hi4d_jax.commands.register import stage_registration
from hi4d_jax.config import Config
from hi4d_jax.evaluate.geometry import compute_volume_iou
from hi4d_jax.formatting import format_count
from hi4d_jax.io.paths import PathLike
from hi4d_jax.pipeline.solo import select_training_set
from hi4d_jax.pipeline.training import TrainingSet, fit_avatar
from hi4d_jax.progress import Progress
from hi4d_jax.results.avatars import HEADER_FILE, save_avatar
from hi4d_jax.results.tables import Table
from hi4d_jax.scan.frame import Scan
from hi4d_jax.tracking.tracker import Tracker

ENTRIES = ("checkpoint", HEADER_FILE, "training.json")
HOLD_OUT_INTERVAL = 6  # scans


def compute_held_out_ious(avatar: Avatar, test_set: TrainingSet, config: Config) -> list[float]:
    """Return the volume IoU with each scan of `test_set`.

    The avatar is posed to fit each scan, since scans come with no true pose. Its shape is not refined.
    """
    tracker, ious = Tracker([avatar], [test_set.body], [test_set.scans[0].pose], config), []
    for example in test_set.scans:
        poses = tracker.fit_unrefined([example.pose], tracker.sample(Scan.from_mesh(example.scan)))[0]
        ious.append(compute_volume_iou(tracker.pose_unrefined(poses), example.scan))
    return ious


def learn_avatar(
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
    """Learn one person's avatar from scans of them alone.

    Scans whose registration fails are dropped. A first avatar is trained without every sixth scan, and is scored on
    those. The one that is saved is trained on all.

    Args:
        scans: One mesh, a directory with one mesh for each pose, or a Hi4D sequence directory.
        out: The avatar's directory.
        config: The settings. Those under `solo_avatar` set the training.
        shape_from: Scans of the same person in tight clothes, which fix the body's shape.
        keypoints: A directory with one subdirectory of OpenPose files for each camera. By default, the clip's own.
        cameras: Their calibration. By default, the clip's own.
        overwrite: Replace an avatar of other input or other settings in `out`.
        show_progress: Draw progress bars on standard error.

    Returns:
        A table with a row for each scan, and the held-out IoU in its summary.

    Raises:
        InputError: The input cannot be used.
    """
    config, paths, progress = config or Config(), (shape_from, keypoints, cameras), Progress(show_progress)
    with stage_registration(scans, out, "avatar", ENTRIES, config, paths, overwrite, progress) as (directory, sequence):
        training_set, used = select_training_set(sequence.reader, sequence.body, sequence.registrations)
        held_out, ious = list(range(HOLD_OUT_INTERVAL // 2, len(used), HOLD_OUT_INTERVAL)), []
        if held_out:
            with progress.start_stage("testing"):
                remainder = training_set.select_scans([k for k in range(len(used)) if k not in held_out])
                test_avatar = fit_avatar(remainder, config.solo_avatar, config.seed)
                ious = compute_held_out_ious(test_avatar, training_set.select_scans(held_out), config)
        with progress.start_stage("learning the avatar"):
            save_avatar(directory, fit_avatar(training_set, config.solo_avatar, config.seed), sequence.body)

        iou_by_index = {used[k]: iou for k, iou in zip(held_out, ious, strict=True)}
        rows = [row | {"used": k in used, "held_out_iou": iou_by_index.get(k)} for k, row in enumerate(sequence.rows)]
        summary = {
            "held_out_iou": float(np.mean(ious)) if ious else None,
            "training_s": progress.seconds["learning the avatar"],
        }
        note = f"Learned {out} from {format_count(len(used), 'scan')}. Dropped as failed: {sequence.failed_ranges}."
        table = Table(rows, summary, {"seconds": progress.get_totals()}, [*sequence.reader.notes, note])
        table.save_json(directory / "training.json")
    return table
