"""Why a frame needs review and where, and which vertices of its instances were observed or are suspect."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pykdtree.kdtree import KDTree

from hi4d_jax.annotate.labels import Labels
from hi4d_jax.annotate.occlusion import Occlusions
from hi4d_jax.annotate.quality import FitErrors, FrameQuality
from hi4d_jax.mesh.triangle_mesh import APPROXIMATE_TOLERANCE, Mesh

type FlagReason = Literal["lost", "labels", "hidden_surface", "hidden_cloth", "hidden_hand", "pin", "cut"]

CLUSTER_CELL = 0.15  # metres: a flag points to the cell with the most suspect area
COINCIDENCE_TOLERANCE = 1e-7  # metres
MAX_SUPPORTED_DISTANCE = 0.004  # metres
SUSPECT_RADIUS = 0.02  # metres from a suspect vertex of the scan, beyond its distance to the avatars


@dataclass(frozen=True)
class Flag:
    """One reason to review a frame."""

    reason: FlagReason
    person: int
    """Whose surface is at `position`."""
    position: np.ndarray
    """(3,) a point in the worst region, in internal coordinates."""


def find_densest_vertex(mesh: Mesh, weights: np.ndarray) -> int:
    """Return the index of a vertex at the centre of the largest cluster of the (V,) non-negative `weights`."""
    indices = np.flatnonzero(weights)
    points = mesh.vertices[indices]
    cells = np.unique(np.floor(points / CLUSTER_CELL), axis=0, return_inverse=True)[1]
    is_member = cells == np.bincount(cells, weights[indices]).argmax()
    center = np.average(points[is_member], axis=0, weights=weights[indices[is_member]])
    return int(indices[np.linalg.norm(points - center, axis=1).argmin()])


def make_flags(
    scan: Mesh, labels: Labels, errors: FitErrors, quality: FrameQuality, failed_cut_indices: Sequence[int]
) -> list[Flag]:
    """Return a flag for each limit that the frame exceeds, and for each person in `failed_cut_indices`."""
    is_violated = np.zeros(len(scan.vertices))
    is_violated[labels.violated_pins] = 1
    proximity = 1 / (labels.second_distance + CLUSTER_CELL / 10) ** 2
    checks: list[tuple[FlagReason, bool, np.ndarray]] = [
        ("lost", quality.is_lost, errors.unexplained + errors.uncertain),
        ("labels", quality.has_uncertain_labels, errors.uncertain),
        ("hidden_surface", quality.has_uncertain_surface, errors.conflicting),
        ("pin", quality.violated_pin_count > 0, is_violated),
    ]
    vertices = [(reason, find_densest_vertex(scan, weights)) for reason, is_raised, weights in checks if is_raised]
    flags = [Flag(reason, int(labels.person[vertex]), scan.vertices[vertex]) for reason, vertex in vertices]
    for person in failed_cut_indices:
        vertex = find_densest_vertex(scan, proximity * ((labels.person == person) + 1e-6))
        flags.append(Flag("cut", person, scan.vertices[vertex]))
    return flags


def make_occlusion_flags(
    instances: Sequence[Mesh], occlusions: Sequence[Occlusions], quality: FrameQuality
) -> list[Flag]:
    """Return a flag for each person with a hidden hand, and one for the most hidden cloth if the frame has much."""

    def make_flag(reason: FlagReason, person: int, weights: np.ndarray) -> Flag:
        return Flag(reason, person, instances[person].vertices[find_densest_vertex(instances[person], weights)])

    flags = [
        make_flag("hidden_hand", k, 1.0 * x.is_hidden_hand) for k, x in enumerate(occlusions) if x.hidden_hand_count
    ]
    if quality.has_hidden_cloth:
        person = int(np.argmax([x.cloth_areas.sum() for x in occlusions]))
        flags.append(make_flag("hidden_cloth", person, occlusions[person].cloth_areas))
    return flags


def find_observed_vertices(instance: Mesh, scan: Mesh, labels: Labels) -> np.ndarray:
    """Return the mask of the instance's vertices that are vertices of the scan, where that is evidence."""
    distance, index = scan.find_nearest_vertices(instance.vertices, COINCIDENCE_TOLERANCE)
    return np.isfinite(distance) & (labels.evidence.take(index, mode="clip") > 0)


def find_supported_vertices(avatar: Mesh, scan: Mesh) -> np.ndarray:
    """Return the mask of the avatar's vertices that lie on the scan."""
    return scan.compute_distance(avatar.vertices, 0, APPROXIMATE_TOLERANCE) < MAX_SUPPORTED_DISTANCE


def find_suspect_vertices(instance: Mesh, scan: Mesh, labels: Labels, errors: FitErrors) -> np.ndarray:
    """Return the mask of the instance's vertices near unexplained, uncertain or conflicting scan."""
    areas = errors.unexplained + errors.uncertain + errors.conflicting
    if not len(indices := np.flatnonzero(areas > scan.vertex_areas / 2)):
        return np.zeros(len(instance.vertices), bool)
    radii = SUSPECT_RADIUS + np.minimum(labels.fit_distance[indices], CLUSTER_CELL / 3)
    tree = KDTree(scan.vertices[indices])
    distance, index = tree.query(instance.vertices, distance_upper_bound=float(radii.max()))
    return distance < radii.take(index, mode="clip")
