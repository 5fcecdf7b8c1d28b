"""The body metrics of section 8.1 of the paper."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from hi4d_jax.geometry.cameras import Camera

MIN_BOX_IOU = 0.1
DEPTH_TOLERANCE = 0.1  # metres


@dataclass(frozen=True)
class FrameBodies:
    """The bodies of all people in one frame."""

    joints: np.ndarray
    """(people, joints, 3), in metres."""
    vertices: np.ndarray | None = None
    """(people, vertices, 3), in metres."""
    pixels: np.ndarray | None = None
    """(people, joints, 2): the joints in the image."""

    def apply_translations(self, translations: np.ndarray) -> Self:
        """Translate each body by its row of `translations`, (people, 3) in metres."""
        vertices = None if self.vertices is None else self.vertices + translations[:, None]
        return replace(self, joints=self.joints + translations[:, None], vertices=vertices)

    def center_on_hips(self) -> Self:
        """Translate each body so that the midpoint of its hips, joints 1 and 2, is the origin."""
        return self.apply_translations(-self.joints[:, 1:3].mean(1))

    def to_camera(self, camera: Camera) -> Self:
        """Transform from world to camera coordinates, and project the joints to `pixels`."""
        vertices = None if self.vertices is None else camera.to_camera(self.vertices)
        return type(self)(camera.to_camera(self.joints), vertices, camera.project_points(self.joints)[0])


@dataclass(frozen=True)
class ContactPairs:
    """Annotated contact: vertex i of person p touches vertex `vertex[p, i] - index_base` of `person[p, i]`."""

    vertex: np.ndarray
    """(people, vertices). 0 means no contact."""
    person: np.ndarray
    """(people, vertices)."""
    index_base: int = 1
    """1 in files that hi4d writes. The Hi4D dataset does not document its base, so other tools may write 0."""


def detect_index_base(frames: Iterable[tuple[np.ndarray, ContactPairs]]) -> int | None:
    """Find the index base with which annotated partner vertices are nearer to each other.

    Args:
        frames: Each frame's true (people, vertices, 3) vertices and its contact, whose `index_base` is ignored.

    Returns:
        0 or 1, by the distance summed over all frames; 1 for a tie; and None if no frame has contact.
    """
    distance_sums, has_contact = {1: 0.0, 0: 0.0}, False
    for vertices, contact in frames:
        person, vertex = np.nonzero(contact.vertex)
        partner, stored_indices = contact.person[person, vertex], contact.vertex[person, vertex]
        if (stored_indices == vertices.shape[1]).any():  # out of range with base 0
            return 1
        has_contact |= bool(len(person))
        for base in distance_sums:
            offsets = vertices[person, vertex] - vertices[partner, stored_indices - base]
            distance_sums[base] += np.linalg.norm(offsets, axis=1).sum()
    return min(distance_sums, key=distance_sums.__getitem__) if has_contact else None


def _compute_box_iou(first: np.ndarray, second: np.ndarray) -> float:
    overlap = (np.minimum(first.max(0), second.max(0)) - np.maximum(first.min(0), second.min(0))).clip(0).prod()
    return overlap / max(np.ptp(first, axis=0).prod() + np.ptp(second, axis=0).prod() - overlap, 1e-12)


def match_people(expected: np.ndarray, predicted: np.ndarray) -> dict[int, int]:
    """Match people greedily, in order of increasing mean joint distance.

    Args:
        expected: (people, joints, 2 or 3). In 2D, a match also requires bounding boxes with an IoU of `MIN_BOX_IOU`.
        predicted: (detections, joints, 2 or 3).

    Returns:
        The index into `predicted` for each matched index into `expected`.
    """
    distances = np.linalg.norm(expected[:, None] - predicted, axis=-1).mean(-1)
    matches: dict[int, int] = {}
    for person, detection in sorted(np.ndindex(distances.shape), key=distances.__getitem__):
        overlaps = expected.shape[-1] == 3 or _compute_box_iou(expected[person], predicted[detection]) >= MIN_BOX_IOU
        if overlaps and person not in matches and detection not in matches.values():
            matches[person] = detection
    return matches


def solve_translations(bodies: FrameBodies, intrinsics: np.ndarray) -> FrameBodies:
    """Translate each body so that its joints project onto its own `pixels`: PnP with a known rotation.

    Args:
        bodies: In the camera's axes, with `pixels`.
        intrinsics: (3, 3).
    """
    assert bodies.pixels is not None
    translations = np.zeros((len(bodies.joints), 3))
    for translation, joints, pixels in zip(translations, bodies.joints, bodies.pixels, strict=True):
        rows = intrinsics[:2] - pixels[:, :, None] * intrinsics[2]
        translation[:] = np.linalg.lstsq(rows.reshape(-1, 3), -(rows @ joints[:, :, None]).ravel())[0]
    return bodies.apply_translations(translations)


def _compare_depths(joints: np.ndarray, first: int, second: int) -> int:
    difference = joints[first, 0, 2] - joints[second, 0, 2]
    return 0 if abs(difference) < DEPTH_TOLERANCE else int(np.sign(difference))


def _compute_contact_distance(vertices: np.ndarray, contact: ContactPairs, matches: dict[int, int]) -> list[float]:
    """Return the mean distance over the pairs whose two people are matched, as a list that is empty if none is."""
    detections = np.array([matches.get(person, -1) for person in range(len(contact.vertex))])
    person, vertex = np.nonzero(contact.vertex)
    source, partner = detections[person], detections[contact.person[person, vertex]]
    partner_vertex = contact.vertex[person, vertex] - contact.index_base
    if not (is_matched := (source >= 0) & (partner >= 0)).any():
        return []
    offsets = vertices[source, vertex] - vertices[partner, partner_vertex]
    return [np.linalg.norm(offsets[is_matched], axis=1).mean()]


def score_frame(
    expected: FrameBodies, predicted: FrameBodies, contact: ContactPairs | None, camera: Camera | None
) -> dict[str, list]:
    """Match one frame's people and measure their errors.

    Args:
        expected: The ground truth, in world coordinates.
        predicted: In world coordinates or, with `camera`, in that camera's coordinates and with `pixels`.
        contact: The ground truth's contact, if it is annotated.
        camera: The camera of the monocular setting, or None for the multi-view setting.

    Returns:
        Lists for `summarize_scores` to pool: the mean `joints` and `vertices` error of each match and the frame's
        `contact` distance, in metres; whether each pair's order in `depths` is correct; and the number of `unmatched`
        people and detections.
    """
    if camera is None:
        matches = match_people(expected.joints, predicted.joints)
        positioned, aligned, target = predicted, predicted, expected
    else:
        expected = expected.to_camera(camera)
        assert expected.pixels is not None and predicted.pixels is not None
        matches = match_people(expected.pixels, predicted.pixels)
        positioned = solve_translations(predicted, camera.intrinsics)
        aligned, target = predicted.center_on_hips(), expected.center_on_hips()

    def compute_errors(points: np.ndarray | None, target_points: np.ndarray | None) -> list[float]:
        if points is None or target_points is None:
            return []
        return [np.linalg.norm(points[j] - target_points[i], axis=-1).mean() for i, j in matches.items()]

    return {
        "joints": compute_errors(aligned.joints, target.joints),
        "vertices": compute_errors(aligned.vertices, target.vertices),
        "unmatched": [len(expected.joints) + len(predicted.joints) - 2 * len(matches)],
        "depths": [
            _compare_depths(expected.joints, a, b) == _compare_depths(positioned.joints, matches[a], matches[b])
            for a, b in combinations(matches, 2)
        ],
        "contact": []
        if contact is None or positioned.vertices is None
        else _compute_contact_distance(positioned.vertices, contact, matches),
    }


def summarize_scores(frames: Iterable[dict[str, list]]) -> dict[str, float | None]:
    """Pool the outputs of `score_frame` into the paper's metrics.

    Missed people are excluded from every mean, and lower F1. A metric without samples is None.
    """
    frames = list(frames)
    pooled = {key: [value for frame in frames for value in frame[key]] for key in frames[0]}

    def compute_mean(key: str, factor: float = 1e3) -> float | None:
        return factor * float(np.mean(pooled[key])) if pooled[key] else None

    match_count = len(pooled["joints"])
    f1 = match_count / (match_count + sum(pooled["unmatched"]) / 2)
    return {
        "mpjpe_mm": compute_mean("joints"),
        "mve_mm": compute_mean("vertices"),
        "nmje_mm": compute_mean("joints", 1e3 / (f1 or 1)),
        "nmve_mm": compute_mean("vertices", 1e3 / (f1 or 1)),
        "f1": f1,
        "pcdr": compute_mean("depths", 1),
        "contact_distance_mm": compute_mean("contact"),
    }
