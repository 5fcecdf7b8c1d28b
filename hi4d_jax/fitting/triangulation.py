"""Cross-view matching and robust triangulation of 2D keypoint detections."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import jax.numpy as jnp
import numpy as np
from scipy.optimize import linear_sum_assignment

from hi4d_jax.fitting.keypoints import MIN_KEYPOINT_COUNT, Keypoints
from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.mesh.triangle_mesh import normalize_vectors

MIN_CONFIDENCE = 0.1
MAX_MATCH_DISTANCE = 0.08  # metres between the rays of two detections of one person, for the median keypoint
MAX_INLIER_DISTANCE = 0.06  # metres from a point to a ray
MIN_PARALLAX = 0.01  # 1 - |cosine| between two rays; nearly parallel rays do not determine a depth
PERSON_EXTENT_RANGE = (0.3, 2.8)  # metres: the diagonal of the bounding box of a person's keypoints
MAX_DISPLACEMENT = 1.0  # metres from a person's last observed position


@dataclass(frozen=True)
class Detection2D:
    """One person's keypoints in one image, in marker order."""

    camera: Camera
    pixels: np.ndarray
    """(markers, 2): column and row."""
    confidence: np.ndarray
    """(markers,): from 0 to 1."""

    @cached_property
    def rays(self) -> np.ndarray:
        """(markers, 3): the world directions through the pixels."""
        return self.camera.compute_rays(self.pixels)


@dataclass(frozen=True)
class TriangulatedPerson:
    """One person's 3D keypoints, with the evidence for them."""

    keypoints: Keypoints
    cameras: list[str]
    """The sorted names of the cameras that detected the person."""
    errors: np.ndarray
    """The reprojection error in pixels of each 2D keypoint that has a 3D point, outliers included."""


def _compute_rays(detections: Sequence[Detection2D]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute origins (views, 1, 3), unit directions (views, markers, 3) and weights (views, markers)."""
    origins = np.array([view.camera.center for view in detections])[:, None]
    directions = normalize_vectors(np.array([view.rays for view in detections]))
    confidence = np.array([view.confidence for view in detections])
    return origins, directions, np.where(confidence > MIN_CONFIDENCE, confidence, 0)


def _intersect_rays(origins: np.ndarray, directions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the weighted least-squares intersection of each marker's rays, (markers, 3)."""
    projectors = weights[..., None, None] * (np.eye(3) - directions[..., :, None] * directions[..., None, :])
    return np.linalg.solve(projectors.sum(0) + 1e-12 * np.eye(3), (projectors @ origins[..., None]).sum(0))[..., 0]


def _compute_ray_distances(origins: np.ndarray, directions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Compute the (views, markers) distances in metres from each point to its rays, which start at the cameras."""
    ray_lengths = ((points - origins) * directions).sum(-1, keepdims=True).clip(0)
    return np.linalg.norm(points - origins - ray_lengths * directions, axis=-1)


def _compute_match_distance(first: Detection2D, second: Detection2D) -> float:
    """Compute the median distance between corresponding rays: inf for one camera, NaN if too few are shared."""
    origins, directions, weights = _compute_rays([first, second])
    is_shared = weights.all(0)
    if first.camera is second.camera or is_shared.sum() < MIN_KEYPOINT_COUNT:
        return np.inf if first.camera is second.camera else np.nan
    points = _intersect_rays(origins, directions, np.ones_like(weights))
    return float(np.median(_compute_ray_distances(origins, directions, points).sum(0)[is_shared]))


def group_detections(detections: Sequence[Detection2D]) -> list[list[Detection2D]]:
    """Cluster detections by person, greedily merging the two groups whose rays are closest.

    Returns:
        The groups of at least two detections. No group has two detections from one camera.
    """
    distances = np.full((len(detections),) * 2, np.inf)
    for a, b in combinations(range(len(detections)), 2):
        distances[a, b] = distances[b, a] = _compute_match_distance(detections[a], detections[b])

    def compute_merge_cost(pair: tuple[list[int], list[int]]) -> float:
        known = distances[np.ix_(*pair)]
        known = known[~np.isnan(known)]
        # Two rays can intersect by chance, so a merge that more camera pairs support has priority.
        return known.mean() / len(known) if len(known) and known.mean() < MAX_MATCH_DISTANCE else np.inf

    groups = [[index] for index in range(len(detections))]
    while len(groups) > 1:
        pair = min(combinations(groups, 2), key=compute_merge_cost)
        if not np.isfinite(compute_merge_cost(pair)):
            break
        groups.remove(pair[1])
        pair[0].extend(pair[1])
    return [[detections[index] for index in group] for group in groups if len(group) > 1]


def triangulate_person(detections: Sequence[Detection2D]) -> TriangulatedPerson:
    """Triangulate each keypoint from the inliers of the camera pair with the lowest truncated error over all views."""
    origins, directions, weights = _compute_rays(detections)
    best_cost, is_inlier = np.full(weights.shape[1], np.inf), np.zeros(weights.shape, bool)
    for a, b in combinations(range(len(detections)), 2):
        candidates = _intersect_rays(origins[[a, b]], directions[[a, b]], weights[[a, b]])
        distances = _compute_ray_distances(origins, directions, candidates)
        cost = (weights * np.minimum(distances, MAX_INLIER_DISTANCE) ** 2).sum(0)
        has_parallax = 1 - np.abs((directions[a] * directions[b]).sum(-1)) > MIN_PARALLAX
        is_better = weights[[a, b]].all(0) & has_parallax & (cost < best_cost)
        best_cost[is_better] = cost[is_better]
        is_inlier[:, is_better] = ((distances < MAX_INLIER_DISTANCE) & (weights > 0))[:, is_better]
    is_valid = np.asarray(is_inlier.sum(0) > 1)
    points = np.where(is_valid[:, None], _intersect_rays(origins, directions, weights * is_inlier), 0)
    confidence = is_valid * (weights * is_inlier).sum(0) / np.maximum((weights > 0).sum(0), 1)
    errors = np.array([np.linalg.norm(v.camera.project_points(points)[0] - v.pixels, axis=1) for v in detections])
    keypoints = Keypoints(jnp.asarray(points, jnp.float32), jnp.asarray(confidence, jnp.float32))
    camera_names = sorted(view.camera.name for view in detections)
    return TriangulatedPerson(keypoints, camera_names, errors[is_valid & (weights > 0)])


def _is_plausible_person(person: TriangulatedPerson) -> bool:
    points, (min_extent, max_extent) = person.keypoints.detected_points, PERSON_EXTENT_RANGE
    return len(points) >= MIN_KEYPOINT_COUNT and bool(min_extent < np.linalg.norm(np.ptp(points, axis=0)) < max_extent)


def find_people(detections: Sequence[Detection2D]) -> list[TriangulatedPerson]:
    """Triangulate every person whom at least two cameras detect, in order of increasing mean X."""
    people = filter(_is_plausible_person, map(triangulate_person, group_detections(detections)))
    return sorted(people, key=lambda person: person.keypoints.detected_points[:, 0].mean())


def assign_identities(last_seen: list[Keypoints], people: Sequence[Keypoints]) -> list[int]:
    """Match the people of one frame to known identities, by median keypoint distance.

    Args:
        last_seen: The latest keypoints of each identity. It is updated in place, and unmatched people are appended.
        people: The keypoints in this frame.

    Returns:
        Each person's index in `last_seen`.
    """
    distances = np.full((len(people), len(last_seen) + len(people)), MAX_DISPLACEMENT)
    for (row, current), (column, previous) in product(enumerate(people), enumerate(last_seen)):
        if (is_shared := np.asarray(current.confidence * previous.confidence) > 0).any():
            offsets = np.asarray(current.points - previous.points)[is_shared]
            distances[row, column] = np.median(np.linalg.norm(offsets, axis=1))
    known_count, identities = len(last_seen), []
    for person, column in zip(people, linear_sum_assignment(distances)[1].tolist(), strict=True):
        identity = column if column < known_count else len(last_seen)
        last_seen[identity : identity + 1] = [person]
        identities.append(identity)
    return identities
