"""The implicit solids that turn a fused scan into its people: a cutter for each person, and one filler.

Together they clamp the scan to a tolerance around each avatar. The tolerance is zero where the scan is no evidence,
and grows smoothly and without bound where it is, so the two surfaces meet with no ridge.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from hi4d_jax.mesh.raster import VoxelizedMesh
from hi4d_jax.mesh.triangle_mesh import Mesh

SLAB_DEPTH = 2  # cells past the contact surface: more than a cell's diagonal, so that a cutter has no holes
OVERHANG = 0.01  # metres by which a cutter extends beyond the scan and the avatar
MIN_FILL_HEIGHT, MAX_FILL_HEIGHT = 0.002, 0.02  # metres of avatar outside the scan
FILL_MARGIN = 0.001  # metres by which the filler enters the cutters, so that their faces never coincide
MIN_BRIDGE_WIDTH = 0.02  # metres
MAX_CAVITY_WIDTH = 0.06  # metres: deep inside the scan, gaps up to this wide are opened
BLEND_RANGE = (0.08, 0.14)  # metres from another person, over which the scan takes over even without evidence
HALF_EVIDENCE_TOLERANCE, FULL_EVIDENCE_MARGIN = 0.004, 0.03  # metres
THICKNESS_WINDOW = 0.12  # metres: the side of the cube whose filled fraction measures how thick a part is
COMPLIANCE_EXPONENT, MIN_COMPLIANCE = 3, 1e-3
COMPLIANCE_STRIDE = 2  # cells


def get_bridge_width(rig_bridge_width: float) -> float:
    """Return the distance from another person, in metres, within which scan outside an avatar counts as a bridge."""
    return max(rig_bridge_width, MIN_BRIDGE_WIDTH)


def _compute_compliance(avatar: VoxelizedMesh, contrast: float) -> np.ndarray:
    """Return (Z, Y, X) values at every COMPLIANCE_STRIDE-th node, in proportion to how far the avatar gives way."""
    is_inside = avatar.winding_numbers[(slice(None, None, COMPLIANCE_STRIDE),) * 3] > 0
    window = 2 * round(THICKNESS_WINDOW / (2 * COMPLIANCE_STRIDE * avatar.cell)) + 1
    thickness = ndimage.uniform_filter(is_inside.astype(np.float32), window).clip(0)
    return thickness ** (contrast * COMPLIANCE_EXPONENT) + MIN_COMPLIANCE


class CutterFields:
    """The signed distances of each person's cutter and then of the filler, which is added to the scan before a cut.

    Args:
        scan: One closed component of the scan.
        avatars: The avatars of the people in it.
        evidence: That of each avatar's vertices.
        low: (3,) position of the grid's first node, in metres.
        cell: Node spacing, in metres.
        shape: Node counts along X, Y and Z.
        bridge_width: The result of `get_bridge_width`.
        compliance_contrast: As in `CaptureModel`.
    """

    def __init__(
        self,
        scan: Mesh,
        avatars: Sequence[Mesh],
        evidence: Sequence[np.ndarray],
        low: np.ndarray,
        cell: float,
        shape: tuple[int, ...],
        bridge_width: float,
        compliance_contrast: float,
    ) -> None:
        self.scan, *self.avatars = (VoxelizedMesh(mesh, low, cell, shape) for mesh in (scan, *avatars))
        self.evidence, self.bridge_width = evidence, bridge_width
        self.compliance = [_compute_compliance(avatar, compliance_contrast) for avatar in self.avatars]

    def _compute_contact_offsets(
        self, points: np.ndarray, distances: np.ndarray, person: int
    ) -> tuple[np.ndarray, ...]:
        """Return the signed distance to the surface that divides `person` from the nearest other, and to that other.

        It lies midway across a gap. In an overlap it lies nearer to the stiffer avatar's surface, so a hand keeps its
        shape and a belly takes its imprint.
        """
        other = np.where(np.arange(len(distances))[:, None] == person, np.inf, distances).argmin(0)
        own_distance, other_distance = distances[person], distances[other, np.arange(len(other))]
        share, overlaps = np.full(len(other), 0.5), np.flatnonzero(own_distance + other_distance < 0)
        coordinates = ((points[overlaps] - self.scan.low) / (COMPLIANCE_STRIDE * self.scan.cell)).T[::-1]
        compliance = np.array(
            [ndimage.map_coordinates(x, coordinates, order=1, mode="nearest") for x in self.compliance]
        )
        share[overlaps] = compliance[person] / (compliance[person] + compliance[other[overlaps], range(len(overlaps))])
        return (1 - share) * own_distance - share * other_distance, other_distance

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Return (people + 1, N) approximate signed distances in metres at (N, 3) positions of grid nodes."""
        scan_distance, cell = self.scan.compute_signed_distance(points), self.scan.cell
        fields = np.tile(scan_distance - MAX_FILL_HEIGHT, (len(self.avatars) + 1, 1))
        is_near = scan_distance < MAX_FILL_HEIGHT + OVERHANG
        points, scan_distance = points[is_near], scan_distance[is_near]
        distances, indices = map(np.array, zip(*(x.find_nearest_surfels(points) for x in self.avatars), strict=True))
        gap_width = self.bridge_width + np.clip(-2 * (scan_distance + 0.004), 0, MAX_CAVITY_WIDTH)
        interior = np.full(len(points), np.inf)
        for person, own_distance in enumerate(distances):
            contact_offset, other_distance = self._compute_contact_offsets(points, distances, person)
            evidence = np.maximum(
                self.evidence[person][indices[person]], np.interp(other_distance, BLEND_RANGE, (0, 1))
            )
            # The tolerance is `margin / (1 - evidence)`. Multiplying through keeps the fields finite.
            margin = HALF_EVIDENCE_TOLERANCE * evidence + FULL_EVIDENCE_MARGIN * evidence**4
            scaled_distance = (1 - evidence) * own_distance
            in_gap = np.minimum(own_distance, gap_width - other_distance)
            exterior = np.max([contact_offset, in_gap, scaled_distance - margin], axis=0)
            extent = np.maximum(np.minimum(scan_distance, own_distance) - OVERHANG, scan_distance - MAX_FILL_HEIGHT)
            fields[person, is_near] = np.max([-exterior, contact_offset - SLAB_DEPTH * cell, extent], axis=0)
            # The filler is inset below the scan where it would add little, as each intersection slows the boolean.
            inset = np.maximum(MIN_FILL_HEIGHT + own_distance - scan_distance, 0)
            interior = np.minimum(interior, scaled_distance + margin + inset - FILL_MARGIN * (1 - evidence))
        outside_scan = np.maximum(-scan_distance - cell, scan_distance - MAX_FILL_HEIGHT + 2 * FILL_MARGIN)
        fields[-1, is_near] = np.maximum(interior, outside_scan)
        return fields
