"""`hi4d evaluate geometry`: score meshes and labels against the ground truth and the scans."""

from collections.abc import Callable, Sequence

import numpy as np
import trimesh
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from hi4d_jax import __version__
from hi4d_jax.annotate.contact import MAX_CONTACT_DISTANCE
from hi4d_jax.config import Config
from hi4d_jax.errors import InputError
from hi4d_jax.evaluate import geometry
from hi4d_jax.exporters.frame_numbers import describe_renumbering
from hi4d_jax.io.meshes import read_mesh
from hi4d_jax.io.paths import PathLike, expand_path
from hi4d_jax.io.sequence import find_frames
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.pipeline.calibration import detect_coordinate_system
from hi4d_jax.progress import Progress
from hi4d_jax.results.output_file import check_output_file, stage_file
from hi4d_jax.results.result import INSTANCE_SUFFIXES, Result
from hi4d_jax.results.tables import Table
from hi4d_jax.scan.frame import Scan

COMMAND = "evaluate geometry"
PROTOCOL = {
    "chamfer_mm": "the mean of the two mean point-to-triangle distances, not squared",
    "p2s_mm": "the mean distance from the truth to the prediction",
    "normal_consistency": "the absolute dot product with the nearest face's normal, both ways",
    "volume_iou": "by winding number, on Sobol points in the joint bounding box",
    "box_iou": "of the two axis-aligned bounding boxes",
    "scan_*": "the union of the people against the scan; surface inside another person is not sampled",
    "people": "matched by their centres in the first frame, and then fixed",
    "contact_f1": f"over samples of the true people; touching is within {MAX_CONTACT_DISTANCE} m of another person",
    "hidden_mm": "from the true surface that touches to the prediction",
    "labels": f"by area; the zone is within {geometry.ZONE_DISTANCE} m of a second person; "
    f"ties under {geometry.TIE_DISTANCE} m left out",
    "surface_samples": geometry.SURFACE_SAMPLE_COUNT,
    "volume_samples": geometry.VOLUME_SAMPLE_COUNT,
}

type Metrics = dict[str, float | None]


def _scale_meshes(meshes: Sequence[Mesh], unit: float) -> list[Mesh]:
    return [Mesh(unit * mesh.vertices, mesh.faces) for mesh in meshes]


def _align_meshes(parts: Sequence[Mesh], target: Mesh) -> list[Mesh]:
    """Apply one similarity transform to all `parts`, found by ICP from matched centres and extents."""
    union, rng = concatenate_meshes(parts), np.random.default_rng(0)
    initial = np.eye(4)
    initial[:3, :3] *= np.ptp(target.vertices, axis=0).max() / np.ptp(union.vertices, axis=0).max()
    initial[:3, 3] = target.center - initial[:3, :3] @ union.center
    source_points, target_points = union.sample_surface(4000, rng)[0], target.sample_surface(40_000, rng)[0]
    matrix = trimesh.registration.icp(source_points, target_points, initial, 1e-10, 60, reflection=False)[0]
    return [Mesh(trimesh.transform_points(part.vertices, matrix), part.faces) for part in parts]


def _open_predictions(prediction: Result) -> tuple[list[int], Callable[[int], list[Mesh]]]:
    """Return the predicted frames and their loader. A method may output one mesh per frame for all people."""
    if prediction.people or not (files := find_frames(prediction.directory, INSTANCE_SUFFIXES)[0]):
        return prediction.frames, prediction.instances
    return list(files), lambda frame: [read_mesh(files[frame])]


def _select_scan_source(prediction: Result, truth: Result | None, seq: PathLike | None) -> Result | None:
    """Return whichever of the two can locate the scans, or None."""
    if truth is not None and not seq and (truth.directory / "frames").is_dir():
        return truth
    return prediction if seq or truth is None or "source" in prediction.report else None


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def _summarize_rows(rows: list[Metrics], label_areas: np.ndarray, contact_counts: np.ndarray) -> Metrics:
    """`label_areas` and `contact_counts` are the sums of `compute_label_areas` and `count_contacts` over frames."""
    area, wrong_area, zone_area, wrong_zone_area = label_areas
    shared_count, expected_count, predicted_count, distance_sum = contact_counts
    averaged_keys = [key for key in rows[0] if key not in ("frame", "wrong_cm2")]
    return {key: float(np.mean([row[key] or 0 for row in rows if key in row])) for key in averaged_keys} | {
        "hidden_mm": _compute_ratio(1e3 * distance_sum, expected_count),
        "contact_f1": _compute_ratio(2 * shared_count, expected_count + predicted_count),
        "label_accuracy": _compute_ratio(area - wrong_area, area),
        "zone_label_accuracy": _compute_ratio(zone_area - wrong_zone_area, zone_area),
        "worst_frame_wrong_cm2": max((row.get("wrong_cm2") or 0 for row in rows), default=0) if area else None,
    }


def evaluate_geometry(
    result: PathLike,
    truth: PathLike | None = None,
    *,
    seq: PathLike | None = None,
    every: int = 1,
    align: bool = False,
    out: PathLike | None = None,
    show_progress: bool = True,
) -> Table:
    """Score meshes against each person's ground truth and, as a union, against the scans.

    Args:
        result: A result directory, or another method's meshes: `0/`, `1/` and so on, or one mesh per frame for all
            people.
        truth: The ground truth, in the Hi4D layout and the same axes. Without it, only the scans are compared with.
        seq: The directory of scans, if neither the result nor the ground truth locates them.
        every: Score surfaces on every Nth frame. Labels are scored on all frames.
        align: First fit each frame's prediction in position, rotation and scale, as monocular methods require.
        out: A JSON file for the metrics and the protocol.
        show_progress: Show a progress bar on standard error.

    Returns:
        The metrics, with one row per frame. Each key names its unit.

    Raises:
        InputError: A file is malformed, the inputs have no frame in common, or their labels are for different scans.
    """
    if out:
        check_output_file(expand_path(out), COMMAND, overwrite=None)
    prediction, reference = Result(result, seq), Result(truth) if truth else None
    predicted_frames, load_prediction = _open_predictions(prediction)
    scans = _select_scan_source(prediction, reference, seq)
    frames = sorted(set(predicted_frames) & set(reference.frames if reference else prediction.clip.files))
    if every < 1:
        raise InputError(f"--every must be at least 1, but is {every}.")
    if not frames:
        raise InputError(f"{prediction.directory} shares no frame number with {truth or 'the scans'}.")
    reference_files = reference.instance_files[0] if reference else prediction.clip.files
    reference_unit = (
        prediction.scan_world.unit
        if prediction.report and not reference
        else detect_coordinate_system([reference_files[frames[0]]], Config()).unit
    )
    unit = prediction.world.unit if prediction.report else reference_unit
    scan_unit = prediction.world.unit if scans is prediction and prediction.report else reference_unit
    labeled_frames = prediction.label_files.keys() & reference.label_files if reference else set()

    rows, order, label_areas, contact_counts = [], None, np.zeros(4), np.zeros(4)
    for index, frame in enumerate(Progress(show_progress).iterate_stage(frames, "evaluating", "frames")):
        row: Metrics = {"frame": frame}
        predicted = _scale_meshes(load_prediction(frame), unit)
        expected = _scale_meshes(reference.instances(frame), reference_unit) if reference else []
        scan = _scale_meshes([scans.scan(frame)], scan_unit)[0] if scans else None
        predicted = _align_meshes(predicted, scan or concatenate_meshes(expected)) if align else predicted
        if len(predicted) == len(expected) and order is None:
            centers = ([mesh.center for mesh in meshes] for meshes in (expected, predicted))
            order = linear_sum_assignment(cdist(*centers))[1]
        if index % every == 0:
            if order is not None:
                predicted = [predicted[person] for person in order]
                scores = [geometry.compare_surfaces([a], b) for a, b in zip(predicted, expected, strict=True)]
                row |= {key: float(np.mean([score[key] for score in scores])) for key in scores[0]}
                contact_counts += geometry.count_contacts(predicted, expected)
            if scan or order is None:
                target = Scan.from_mesh(scan).people if scan else concatenate_meshes(expected)
                row |= {f"scan_{key}": value for key, value in geometry.compare_surfaces(predicted, target).items()}
            row["intersection_litres"] = geometry.compute_intersection_litres(predicted)
        if scan and reference and order is not None and frame in labeled_frames:
            labels, expected_labels = (source.labels(frame)["vertices_mask"] for source in (prediction, reference))
            if not len(labels) == len(expected_labels) == len(scan.vertices):
                raise InputError(
                    f"{prediction.directory} and {truth} have labels for different scans in frame {frame}."
                )
            distances = np.array(
                [mesh.compute_distance(scan.vertices, exact_within=2 * geometry.ZONE_DISTANCE) for mesh in expected]
            )
            frame_areas = geometry.compute_label_areas(scan, labels, np.r_[order, -1][expected_labels], distances)
            label_areas, row["wrong_cm2"] = label_areas + frame_areas, 1e4 * float(frame_areas[1])
        rows.append(row)

    notes = [
        f"Scored {len(frames)} frames. "
        f"The prediction has {len(predicted_frames)}, and the reference {len(reference_files)}."
    ]
    if reference and order is None:
        notes.append("The numbers of people differ, so only the union is scored.")
    if reference or seq:
        notes += describe_renumbering(prediction.directory, (reference or prediction.clip).directory)
    run = {"version": __version__, "result": str(result), "truth": truth and str(truth), "every": every, "align": align}
    table = Table(rows, _summarize_rows(rows, label_areas, contact_counts), PROTOCOL | run, notes)
    if out:
        with stage_file(expand_path(out), COMMAND, overwrite=None) as temporary_path:
            table.save_json(temporary_path)
    return table
