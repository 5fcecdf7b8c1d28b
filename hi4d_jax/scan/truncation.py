"""Detection of mesh files that end within their list of faces, and therefore still parse.

Holes alone prove nothing, since some rigs leave them in every frame. A truncated frame lacks more faces than its
neighbours do, and lacks them in a pattern that follows the order of the file.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

import numpy as np

from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.scan.frame import Scan

TAIL_FACE_COUNT = 8
MIN_LOST_FACE_COUNT = 8
MIN_RELATIVE_EXCESS = 0.15  # of the faces that the neighbours lack
MIN_SCATTERED_EDGES_PER_FACE = 1.5  # boundary edges per missing face: 3 for isolated faces, and under 1 for a patch
MAX_AREA_RATIO, MIN_UNREFERENCED_EXCESS = 0.97, 0.02  # a loss of this size counts in any pattern


class Symptom(Enum):
    """A pattern of missing faces that truncation leaves. Which one appears depends on the order of the faces."""

    OPEN_TAIL = auto()
    """The last faces of the file border a hole."""
    UNREFERENCED_TAIL = auto()
    """No face references the last vertex of the file."""
    SCATTERED_HOLES = auto()
    """Most holes are single faces."""


@dataclass(frozen=True)
class Completeness:
    """How much of one frame's surface is missing."""

    area: float = 0.0
    """The area of the people, in square metres."""
    unreferenced_fraction: float = 0.0
    """The fraction of the vertices that no face references."""
    missing_face_count: int = 0
    """2V - F. By Euler's formula it is near 0 for a closed mesh, and rises by 1 with each face that is removed."""
    symptoms: frozenset[Symptom] = frozenset()

    @classmethod
    def from_scan(cls, scan: Scan) -> Self:
        """Measure a scan that has at least one person component."""
        mesh = scan.mesh
        if scan.background.any():  # the removal of the background leaves holes that the file does not have
            faces = scan.file_index[scan.file_faces]
            faces = faces[scan.background[faces].any(1) & (faces != faces[:, [1, 2, 0]]).all(1)]
            mesh = Mesh(mesh.vertices, np.r_[mesh.faces, faces])
        missing_face_count = 2 * len(mesh.vertices) - len(mesh.faces)
        boundary = np.zeros((0, 2), int) if mesh.is_closed else mesh.find_boundary_edges()
        tail_vertices = scan.file_index[scan.file_faces[-TAIL_FACE_COUNT:]]
        is_present = {
            Symptom.OPEN_TAIL: np.isin(tail_vertices, boundary).any(),
            Symptom.UNREFERENCED_TAIL: scan.file_faces.max() < len(scan.file_index) - 1,
            Symptom.SCATTERED_HOLES: len(boundary) > MIN_SCATTERED_EDGES_PER_FACE * max(missing_face_count, 0),
        }
        unreferenced_fraction = float(np.mean((scan.mesh.vertex_areas == 0) & ~scan.background))
        symptoms = frozenset(symptom for symptom in Symptom if is_present[symptom])
        return cls(scan.people.area, unreferenced_fraction, missing_face_count, symptoms)


def is_truncated(frame: Completeness, neighbors: Sequence[Completeness]) -> bool:
    """Return whether a frame has lost the end of its face list. A frame without `neighbors` never has."""
    if not neighbors:
        return False
    area, unreferenced_fraction = np.median([(other.area, other.unreferenced_fraction) for other in neighbors], axis=0)
    unreferenced_excess = frame.unreferenced_fraction - unreferenced_fraction
    if frame.area < MAX_AREA_RATIO * area and unreferenced_excess > MIN_UNREFERENCED_EXCESS:
        return True
    for symptom in frame.symptoms:
        counts = [other.missing_face_count for other in neighbors if symptom not in other.symptoms]
        if 2 * len(counts) >= len(neighbors):
            margin = max(MIN_LOST_FACE_COUNT, MIN_RELATIVE_EXCESS * max(counts), (max(counts) - min(counts)) / 2)
            if frame.missing_face_count > max(counts) + margin:
                return True
    return False
