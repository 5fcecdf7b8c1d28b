"""Surface, volume, contact and label metrics. Inputs are in metres, and each output's name gives its unit."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.stats import qmc

from hi4d_jax.annotate.contact import MAX_CONTACT_DISTANCE
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes, normalize_vectors

SURFACE_SAMPLE_COUNT = 10_000
VOLUME_SAMPLE_COUNT = 1 << 17
ZONE_DISTANCE = 0.05  # metres from a second person
TIE_DISTANCE = 0.002  # metres: a vertex whose distances to two people differ by less has no true label


def _compute_per_mesh_bounds(*meshes: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Return the (meshes, 3) lower and upper corners, ignoring unreferenced vertices."""
    referenced = [mesh.vertices[mesh.vertex_areas > 0] for mesh in meshes]
    return np.array([points.min(0) for points in referenced]), np.array([points.max(0) for points in referenced])


def _sample_box(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return low + (high - low) * qmc.Sobol(3, rng=0).random(VOLUME_SAMPLE_COUNT)


def _is_inside_any(meshes: Sequence[Mesh], points: np.ndarray) -> np.ndarray:
    return np.any([np.zeros(len(points), bool), *(mesh.contains_points(points) for mesh in meshes)], axis=0)


def compute_volume_iou(parts: Sequence[Mesh], expected: Mesh) -> float:
    """Estimate the volumetric IoU of the union of `parts` and `expected`, on Sobol points in their bounding box."""
    lows, highs = _compute_per_mesh_bounds(*parts, expected)
    points = _sample_box(lows.min(0), highs.max(0))
    in_parts, in_expected = _is_inside_any(parts, points), expected.contains_points(points)
    return float((in_parts & in_expected).sum() / max((in_parts | in_expected).sum(), 1))


def compute_box_iou(predicted: Mesh, expected: Mesh) -> float:
    """Compute the IoU of the two axis-aligned bounding boxes."""
    lows, highs = _compute_per_mesh_bounds(predicted, expected)
    overlap = (highs.min(0) - lows.max(0)).clip(0).prod()
    return float(overlap / max((highs - lows).prod(1).sum() - overlap, 1e-30))


def compute_intersection_litres(people: Sequence[Mesh]) -> float:
    """Estimate the volume of interpenetration, summed over all pairs of people."""
    total = 0.0
    for first, second in combinations(people, 2):
        lows, highs = _compute_per_mesh_bounds(first, second)
        if (size := highs.min(0) - lows.max(0)).min() > 0:
            points = _sample_box(lows.max(0), highs.min(0))
            inside_count = second.contains_points(points[first.contains_points(points)]).sum()
            total += 1e3 * size.prod() * inside_count / VOLUME_SAMPLE_COUNT
    return float(total)


def _exclude_person(meshes: Sequence[Mesh], person: int) -> list[Mesh]:
    return [mesh for index, mesh in enumerate(meshes) if index != person]


def _sample_union_surface(parts: Sequence[Mesh]) -> tuple[np.ndarray, np.ndarray]:
    """Sample points and normals on `parts`, discarding those inside another part."""
    union = concatenate_meshes(parts)
    points, face_indices = union.sample_surface(SURFACE_SAMPLE_COUNT, np.random.default_rng(0))
    labels = np.searchsorted(np.cumsum([len(part.faces) for part in parts]), face_indices, side="right")
    is_interior = np.zeros(len(points), bool)
    for person in range(len(parts)):
        is_interior[labels == person] = _is_inside_any(_exclude_person(parts, person), points[labels == person])
    return points[~is_interior], normalize_vectors(union.face_vectors[face_indices[~is_interior]])


def _compare_directed(source: Sequence[Mesh], target: Mesh) -> tuple[float, float]:
    """Return the mean distance in millimetres, and the normal consistency, from `source` to `target`."""
    points, normals = _sample_union_surface(source)
    distances, face_indices, _ = target.find_closest_points(points)
    cosines = (normals * normalize_vectors(target.face_vectors[face_indices])).sum(1)
    return 1e3 * distances.mean(), np.abs(cosines).mean()


def compare_surfaces(parts: Sequence[Mesh], expected: Mesh) -> dict[str, float]:
    """Compare the union of `parts` with `expected`.

    Returns:
        `volume_iou`, `box_iou`, `chamfer_mm`, `p2s_mm` (from `expected` to the union) and `normal_consistency`.
    """
    union = concatenate_meshes(parts) if len(parts) > 1 else parts[0]
    forward_distance, forward_consistency = _compare_directed([expected], union)
    backward_distance, backward_consistency = _compare_directed(parts, expected)
    return {
        "volume_iou": compute_volume_iou(parts, expected),
        "box_iou": compute_box_iou(union, expected),
        "chamfer_mm": float(forward_distance + backward_distance) / 2,
        "p2s_mm": float(forward_distance),
        "normal_consistency": float(forward_consistency + backward_consistency) / 2,
    }


def _is_in_contact(points: np.ndarray, others: Sequence[Mesh]) -> np.ndarray:
    distances = [mesh.compute_signed_distance(points, exact_within=3 * MAX_CONTACT_DISTANCE) for mesh in others]
    return np.min([np.full(len(points), np.inf), *distances], axis=0) < MAX_CONTACT_DISTANCE


def count_contacts(predicted: Sequence[Mesh], expected: Sequence[Mesh]) -> np.ndarray:
    """Count contact over surface samples of the `expected` people, and their closest points on the `predicted` ones.

    Returns:
        (4,): the numbers of samples in contact in both, in `expected` and in `predicted`; and the summed distance, in
        metres, from those in contact in `expected` to the prediction.
    """
    counts = np.zeros(4)
    for person, (predicted_mesh, expected_mesh) in enumerate(zip(predicted, expected, strict=True)):
        points = _sample_union_surface([expected_mesh])[0]
        distances, _, closest_points = predicted_mesh.find_closest_points(points)
        is_expected = _is_in_contact(points, _exclude_person(expected, person))
        is_predicted = _is_in_contact(closest_points, _exclude_person(predicted, person))
        shared_count = (is_expected & is_predicted).sum()
        counts += shared_count, is_expected.sum(), is_predicted.sum(), distances[is_expected].sum()
    return counts


def compute_label_areas(
    scan: Mesh, labels: np.ndarray, expected_labels: np.ndarray, distances: np.ndarray
) -> np.ndarray:
    """Measure the mislabelled area of a scan, excluding ties.

    Args:
        scan: The labelled mesh.
        labels: (vertices,) predicted person indices.
        expected_labels: (vertices,) true person indices.
        distances: (people, vertices) from each true person, in metres.

    Returns:
        (4,) in square metres: the total and the mislabelled area, then both within `ZONE_DISTANCE` of a second person.
    """
    nearest, second_nearest = np.sort(np.vstack([distances, np.full(len(labels), np.inf)]), axis=0)[:2]
    areas = scan.vertex_areas * (second_nearest - nearest > TIE_DISTANCE)
    is_wrong, in_zone = labels != expected_labels, second_nearest < ZONE_DISTANCE
    return np.array([areas.sum(), areas[is_wrong].sum(), areas[in_zone].sum(), areas[in_zone & is_wrong].sum()])
