"""`hi4d evaluate bodies`: score estimated body models against the ground truth."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from hi4d_jax import __version__
from hi4d_jax.errors import InputError
from hi4d_jax.evaluate.bodies import (
    DEPTH_TOLERANCE,
    MIN_BOX_IOU,
    ContactPairs,
    FrameBodies,
    detect_index_base,
    score_frame,
    summarize_scores,
)
from hi4d_jax.exporters.frame_numbers import describe_renumbering
from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.io.arrays import read_arrays, require_shapes
from hi4d_jax.io.cameras import CAMERAS_PATH, read_cameras
from hi4d_jax.io.paths import PathLike, expand_path
from hi4d_jax.results.output_file import check_output_file, stage_file
from hi4d_jax.results.parameters import find_parameter_files
from hi4d_jax.results.tables import Table

COMMAND = "evaluate bodies"
JOINT_COUNT = 24
SETTING_PROTOCOLS = {
    "multi-view": {"frame": "the world's, not aligned", "matching": "greedy, by mean 3D joint distance"},
    "monocular": {
        "frame": "the camera's; for MPJPE and MVE, both bodies are centred between joints 1 and 2",
        "matching": f"greedy, by mean 2D joint distance, where the joints' boxes have an IoU >= {MIN_BOX_IOU}",
        "translation": "for PCDR and contact distance, solved from the prediction's own 2D and 3D joints",
    },
}
COMMON_PROTOCOL = {
    "joints": JOINT_COUNT,
    "f1": "TP / (TP + (FP + FN) / 2); missed people are left out of the means",
    "pcdr": f"joint 0 along Z; depths within {DEPTH_TOLERANCE} m are equal",
    "contact_distance_mm": "both directions pooled, averaged in each frame and then over frames",
}


def _read_frame_bodies(path: Path | None, with_pixels: bool) -> FrameBodies:
    """Read one frame's bodies, in metres. A `path` of None stands for a frame without detections."""
    arrays = read_arrays(path, ("joints_3d", *["joints_2d"] * with_pixels), ("verts", "scale")) if path else {}
    if path is None or not arrays["joints_3d"].size:
        return FrameBodies(np.zeros((0, JOINT_COUNT, 3)), None, np.zeros((0, JOINT_COUNT, 2)))
    person_count, scale = len(np.atleast_1d(arrays["joints_3d"])), float(arrays.pop("scale", np.ones(1)).ravel()[0])
    require_shapes(path, arrays, **{key: (person_count, None, 2 if key == "joints_2d" else 3) for key in arrays})
    joints = arrays["joints_3d"][:, :JOINT_COUNT] / scale
    if min(array.shape[1] for array in arrays.values()) < JOINT_COUNT or not 0.3 < np.ptp(joints, axis=1).max() < 4:
        raise InputError(f"joints_3d in {path} must start with SMPL's {JOINT_COUNT} joints, in metres.")
    vertices = arrays["verts"] / scale if "verts" in arrays else None
    return FrameBodies(joints, vertices, arrays["joints_2d"][:, :JOINT_COUNT] if with_pixels else None)


def _read_contact_pairs(path: Path, truth: FrameBodies) -> ContactPairs | None:
    """Read one frame's annotated contact. Without `contact_person`, each of two people touches the other."""
    arrays = {key: x.astype(int) for key, x in read_arrays(path, optional=("contact", "contact_person")).items()}
    if truth.vertices is None or "contact" not in arrays:
        return None
    person_count, vertex_count = shape = truth.vertices.shape[:2]
    require_shapes(path, arrays, **dict.fromkeys(arrays, shape))
    contact = arrays["contact"]
    partners = arrays.get("contact_person", np.broadcast_to(1 - np.arange(person_count)[:, None], shape))
    has_valid_partners = np.isin(partners[contact != 0], range(person_count)).all()
    if not (0 <= contact.min() <= contact.max() <= vertex_count and has_valid_partners):
        raise InputError(
            f"The contact in {path} has an index out of range for {person_count} people with {vertex_count} vertices."
        )
    return ContactPairs(contact, partners)


def _iterate_contacts(paths: Iterable[Path]) -> Iterator[tuple[np.ndarray, ContactPairs]]:
    """Yield the vertices and contact of each ground truth file that has both."""
    for path in paths:
        bodies = _read_frame_bodies(path, False)
        if bodies.vertices is not None and (contact := _read_contact_pairs(path, bodies)):
            yield bodies.vertices, contact


def _select_camera(truth: Path, name: str | None, calibration: PathLike | None) -> Camera:
    path = expand_path(calibration) if calibration else truth / CAMERAS_PATH
    cameras = {camera.name: camera for camera in read_cameras(path)}
    if name is None and (truth / "meta.npz").exists():
        name = next((f"{x.item():.0f}" for x in read_arrays(truth / "meta.npz", optional=("mono_cam",)).values()), None)
    if name is None or name not in cameras:
        raise InputError(f"Pass --camera with one of the cameras in {path}: {', '.join(cameras)}.")
    return cameras[name]


def evaluate_bodies(
    prediction: PathLike,
    truth: PathLike,
    *,
    monocular: bool = False,
    camera: str | None = None,
    cameras: PathLike | None = None,
    every: int = 1,
    out: PathLike | None = None,
) -> Table:
    """Score estimated bodies, monocular or multi-view, as in section 8.1 of the paper.

    The ground truth's `contact` may hold 0-based or 1-based vertex indices. The base that puts the partners nearer is
    used, and is recorded in the protocol as `contact_index_base`.

    Args:
        prediction: A directory with one npz per frame: `joints_3d`, `verts` and, if monocular, `joints_2d`.
        truth: The ground truth, as a sequence in the Hi4D layout.
        monocular: The prediction is from one camera, and in that camera's coordinates.
        camera: The name of the monocular camera. By default, `mono_cam` in the ground truth's meta.npz.
        cameras: The calibration file, in metres. By default, that of the ground truth.
        every: Score every Nth frame of the ground truth. People in a frame without a prediction count as missed.
        out: A JSON file for the metrics and the protocol.

    Returns:
        The metrics, with one row per frame. Distances are in millimetres.

    Raises:
        InputError: A file is malformed, the inputs have no frame in common, or the camera is unknown.
    """
    if out:
        check_output_file(expand_path(out), COMMAND, overwrite=None)
    predicted_files, truth_files = (find_parameter_files(expand_path(path)) for path in (prediction, truth))
    if every < 1:
        raise InputError(f"--every must be at least 1, but is {every}.")
    if not set(predicted_files) & set(frames := list(truth_files)[::every]):
        raise InputError(f"{prediction} shares no frame number with {truth}.")
    mono_camera = _select_camera(expand_path(truth), camera and str(camera), cameras) if monocular else None
    index_base = detect_index_base(_iterate_contacts(truth_files[frame] for frame in frames))
    scores, notes = [], []
    for frame in frames:
        expected = _read_frame_bodies(truth_files[frame], False)
        predicted = _read_frame_bodies(predicted_files.get(frame), monocular)
        if not len(expected.joints):
            raise InputError(f"joints_3d in {truth_files[frame]} is empty. The ground truth needs at least one person.")
        if len({bodies.vertices.shape[1] for bodies in (expected, predicted) if bodies.vertices is not None}) > 1:
            notes = ["The bodies have different vertex counts, so only joints are compared."]
            predicted = replace(predicted, vertices=None)
        contact = _read_contact_pairs(truth_files[frame], expected)
        contact = replace(contact, index_base=index_base) if contact and index_base is not None else None
        scores.append(score_frame(expected, predicted, contact, mono_camera))
    notes += describe_renumbering(expand_path(prediction), expand_path(truth))
    setting = "monocular" if monocular else "multi-view"
    run = {
        "version": __version__,
        "setting": setting,
        "camera": mono_camera and mono_camera.name,
        "every": every,
        "truth": str(truth),
        "contact_index_base": index_base,
    }
    rows = [{"frame": frame, **summarize_scores([score])} for frame, score in zip(frames, scores, strict=True)]
    table = Table(rows, summarize_scores(scores), run | SETTING_PROTOCOLS[setting] | COMMON_PROTOCOL, notes)
    if out:
        with stage_file(expand_path(out), COMMAND, overwrite=None) as temporary_path:
            table.save_json(temporary_path)
    return table
