"""Instance meshes: one closed mesh for each person, made by cutting the scan where the avatars meet.

The space between the people is subtracted from the solid scan, and the face of that cutter becomes the hidden surface.
Where cameras saw it the scan keeps its own triangles, and away from contact no work is done.
"""

from collections.abc import Sequence

import numpy as np

from hi4d_jax.annotate.cutters import BLEND_RANGE, CutterFields, get_bridge_width
from hi4d_jax.annotate.labels import Labels
from hi4d_jax.mesh.boolean import subtract_meshes
from hi4d_jax.mesh.isosurface import compute_grid_shape, extract_isosurfaces
from hi4d_jax.mesh.triangle_mesh import APPROXIMATE_TOLERANCE, Mesh, concatenate_meshes
from hi4d_jax.scan.frame import Scan

MAX_SEAM_EVIDENCE = 0.7  # scan with more is changed only at a seam of the labels
GRID_MARGIN = 0.06  # metres around the seams
MIN_COMPONENT_VOLUME = 1e-4  # cubic metres: about a third of a hand
MIN_COMPONENT_AREA = 0.005  # square metres
MIN_MISLABELED_DISTANCE = 0.013  # metres from a person's avatar
MAX_MISLABELED_FRACTION = 0.1  # of a component: with more of another person on it, the cut is incomplete
MAX_FRAGMENT_DISTANCE = 0.02  # metres: a small component this near to an avatar is part of that person


def _belongs_to_person(part: Mesh, person: int, avatars: Sequence[Mesh]) -> bool:
    sampled_vertices = part.vertices[:: len(part.vertices) // 500 + 1]
    distances = np.array([avatar.compute_distance(sampled_vertices, 0, APPROXIMATE_TOLERANCE) for avatar in avatars])
    is_mislabeled = (distances.argmin(0) != person) & (distances[person] > MIN_MISLABELED_DISTANCE)
    return is_mislabeled.mean() < MAX_MISLABELED_FRACTION and part.volume > MIN_COMPONENT_VOLUME


def cut_component(
    scan: Mesh,
    avatars: Sequence[Mesh],
    evidence: Sequence[np.ndarray],
    seam_points: np.ndarray,
    cell: float,
    bridge_width: float,
    compliance_contrast: float,
) -> list[list[Mesh]]:
    """Cut one closed component of a scan between the people in it.

    Args:
        scan: The component, in internal coordinates.
        avatars: The posed avatars of those people.
        evidence: That of each avatar's vertices.
        seam_points: (N, 3) points whose bounding box contains every region where the avatars meet.
        cell: Resolution of the cut, in metres.
        bridge_width: The result of `get_bridge_width`.
        compliance_contrast: As in `CaptureModel`.

    Returns:
        Each person's closed parts. The list is empty for a person whose cut failed.
    """
    low, high = seam_points.min(0) - GRID_MARGIN, seam_points.max(0) + GRID_MARGIN
    shape = compute_grid_shape(low, high, cell)
    fields = CutterFields(scan, avatars, evidence, low, cell, shape, bridge_width, compliance_contrast)
    *cutters, filler = extract_isosurfaces(fields, low, high, cell)
    return [
        [part for part in remainder.split_components(MIN_COMPONENT_AREA) if _belongs_to_person(part, person, avatars)]
        for person, remainder in enumerate(subtract_meshes(scan, cutters, [filler] if len(filler.faces) else []))
    ]


def cut_instances(
    scan: Scan,
    labels: Labels,
    avatars: Sequence[Mesh],
    cell: float,
    bridge_width: float = 0,
    compliance_contrast: float = 0,
) -> list[Mesh]:
    """Cut a scan into one closed mesh for each person.

    Args:
        scan: The frame.
        labels: The result of `label_scan`.
        avatars: Each person's posed avatar mesh, in internal coordinates.
        cell: Resolution of the cut, in metres.
        bridge_width: The blend width of eq. 6, in metres, as in `weights.web`.
        compliance_contrast: As in `CaptureModel`.

    Returns:
        Each person's instance. Where the cut failed, it is the very object `avatars[person]`.
    """
    mesh, bridge_width = scan.mesh, get_bridge_width(bridge_width)
    parts: list[list[Mesh]] = [[] for _ in avatars]
    for mask, members in zip(scan.person_components, labels.members, strict=True):
        solid = mesh.extract_subset(mask).fill_holes()
        member_parts = [[solid]]
        if len(members) > 1:
            edge_labels = labels.person[mesh.edges]
            is_seam = labels.second_distance < bridge_width + cell
            is_seam |= (labels.second_distance < np.mean(BLEND_RANGE)) & (labels.evidence < MAX_SEAM_EVIDENCE)
            is_seam[mesh.edges[edge_labels[:, 0] != edge_labels[:, 1], 0]] = True
            member_avatars = [avatars[person] for person in members]
            evidence, seam_points = (
                [labels.avatar_evidence[person] for person in members],
                mesh.vertices[is_seam & mask],
            )
            member_parts = cut_component(
                solid, member_avatars, evidence, seam_points, cell, bridge_width, compliance_contrast
            )
        for person, new_parts in zip(members, member_parts, strict=True):
            parts[person] += new_parts

    is_cut = [bool(person_parts) for person_parts in parts]
    for fragment in mesh.extract_subset(~np.any(scan.person_components, axis=0)).split_components(MIN_COMPONENT_AREA):
        distances = [np.median(avatar.compute_distance(fragment.vertices, exact_within=0)) for avatar in avatars]
        if min(distances) < MAX_FRAGMENT_DISTANCE and fragment.fill_holes().volume > MIN_COMPONENT_VOLUME:
            parts[int(np.argmin(distances))].append(fragment.fill_holes())
    return [concatenate_meshes(parts[person]) if is_cut[person] else avatar for person, avatar in enumerate(avatars)]
