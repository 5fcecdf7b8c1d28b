"""Per-vertex person labels of a scan, with their confidence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from hi4d_jax.mesh.raster import find_deep_points
from hi4d_jax.mesh.triangle_mesh import APPROXIMATE_TOLERANCE, Mesh, compute_lengths
from hi4d_jax.scan.frame import Scan

BACKGROUND_LABEL = -1
MIN_DEBRIS_DISTANCE = 0.1  # metres from every avatar
ABSENT_DISTANCE = 10.0  # metres: the cost of a person who is in another component of the scan
NORMAL_COST = 0.002  # metres, for perpendicular normals
SCAN_NOISE = 0.002  # metres
MAX_RELIABLE_DISTANCE = 0.008  # metres from the nearest avatar
MIN_CAVITY_DISTANCE, MAX_CAVITY_DEPTH = 0.003, 0.12  # metres from every avatar, and below the surface of one


@dataclass(frozen=True)
class Labels:
    """The labels of the V vertices of `Scan.mesh`."""

    person: np.ndarray
    """(V,) person index, or `BACKGROUND_LABEL`."""
    confidence: np.ndarray
    """(V,) from 0, where two people are equally likely, to 1."""
    fit_distance: np.ndarray
    """(V,) metres to the nearest avatar."""
    second_distance: np.ndarray
    """(V,) metres to the second nearest avatar in the same component."""
    normal_cosine: np.ndarray
    """(V,) cosine between the scan's normal and that of the labelled person's avatar."""
    members: list[list[int]]
    """The indices of the people in each of `Scan.person_components`."""
    violated_pins: list[int]
    """The indices of the vertices whose pin overrides the label from the avatars."""
    evidence: np.ndarray
    """(V,) that of the nearest avatar vertex: from 0, where no camera saw it, to 1."""
    avatar_evidence: Sequence[np.ndarray]
    """That of each avatar's vertices."""
    is_cavity: np.ndarray
    """(V,) whether the vertex lies well inside one avatar, as the lining of a cavity does."""


def _compare_surfaces(avatar: Mesh, evidence: np.ndarray, scan: Mesh) -> tuple[np.ndarray, ...]:
    """Return each scan vertex's signed distance to the nearest surfel, their normals' cosine, and its evidence."""
    distance, index = avatar.compute_disc_distance(scan.vertices, APPROXIMATE_TOLERANCE)
    cosine = np.einsum("nd,nd->n", avatar.vertex_normals.take(index, axis=0), scan.vertex_normals)
    return distance, cosine, evidence.take(index)


def _find_two_smallest(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the smallest and the second smallest value of each column."""
    smallest = second = np.full(rows.shape[1], np.inf)
    for row in rows:
        smallest, second = np.minimum(smallest, row), np.minimum(second, np.maximum(smallest, row))
    return smallest, second


def _find_enclosing_avatars(scan: Mesh, avatars: Sequence[Mesh], signed_distance: np.ndarray) -> np.ndarray:
    """Return, for each vertex, the avatar that it lies far below the surface of, or -1 if there is not exactly one."""
    is_enclosed = signed_distance < -MAX_RELIABLE_DISTANCE
    is_enclosed &= (signed_distance > -MAX_CAVITY_DEPTH) & (np.abs(signed_distance).min(0) > MIN_CAVITY_DISTANCE)
    for avatar, mask in zip(avatars, is_enclosed, strict=True):
        if mask.any():  # the sign of a single normal can be wrong
            mask[mask] = find_deep_points(avatar, scan.vertices[mask], MAX_RELIABLE_DISTANCE)
    return np.where(is_enclosed.sum(0) == 1, is_enclosed.argmax(0), -1)


def _find_geodesic_sources(scan: Mesh, is_unreliable: np.ndarray) -> np.ndarray:
    """Return for each vertex the geodesically nearest reliable vertex, or its own index if none is reachable."""
    identity = np.arange(len(is_unreliable))
    a, b = scan.edges.compress(is_unreliable.take(scan.edges[:, 1]), axis=0).T
    if is_unreliable[a].all():
        return identity
    graph = sparse.csr_array((compute_lengths(scan.vertices[a] - scan.vertices[b]), (a, b)), shape=(len(identity),) * 2)
    source = dijkstra(graph, indices=np.unique(a[~is_unreliable[a]]), min_only=True, return_predecessors=True)[2]
    return np.where(source < 0, identity, source)


def label_scan(scan: Scan, avatars: Sequence[Mesh], avatar_evidence: Sequence[np.ndarray] = ()) -> Labels:
    """Label each vertex with the avatar that is nearest in position and, where the scan is evidence, in normal.

    Args:
        scan: The frame. Its pins override the avatars.
        avatars: Each person's posed avatar mesh, in internal coordinates.
        avatar_evidence: For each avatar, the evidence of its vertices. By default it is 1.

    Returns:
        The labels. The background, and small components far from every avatar, get `BACKGROUND_LABEL`.
    """
    mesh = scan.mesh
    avatar_evidence = avatar_evidence or [np.ones(len(avatar.vertices)) for avatar in avatars]
    comparisons = [_compare_surfaces(*pair, mesh) for pair in zip(avatars, avatar_evidence, strict=True)]
    signed_distance, cosine, evidence = np.stack(comparisons, axis=1)
    distance, columns = np.abs(signed_distance), np.arange(len(mesh.vertices))
    nearest = distance.argmin(0)
    evidence = evidence[nearest, columns]

    # A person is a candidate only in the component that holds most of their surface.
    votes = np.array(
        [np.bincount(nearest[mask], mesh.vertex_areas[mask], len(avatars)) for mask in scan.person_components]
    )
    members = [np.flatnonzero(votes.argmax(0) == k).tolist() or [int(row.argmax())] for k, row in enumerate(votes)]
    for mask, present in zip(scan.person_components, members, strict=True):
        distance[np.ix_(np.setdiff1d(range(len(avatars)), present), mask)] = ABSENT_DISTANCE
    distance = np.vstack([distance, np.full(len(nearest), ABSENT_DISTANCE)])
    cosine = np.vstack([cosine, np.ones(len(nearest))])

    cost = distance + NORMAL_COST * evidence * (1 - cosine)
    person, (best_cost, second_cost) = cost.argmin(0), _find_two_smallest(cost)
    fit_distance, second_distance = _find_two_smallest(distance)
    confidence = (second_cost - best_cost) / (second_cost + best_cost + SCAN_NOISE)
    # The lining of a mouth or a sleeve belongs to the person around it, even if another person's limb is nearer.
    enclosing = _find_enclosing_avatars(mesh, avatars, np.where(distance[:-1] < ABSENT_DISTANCE, signed_distance, 1))
    is_cavity = enclosing >= 0
    person = np.where(is_cavity, enclosing, person)
    # A finger that no avatar covers belongs to the hand that it is connected to, even if another person is nearer.
    propagated = person[_find_geodesic_sources(mesh, ~is_cavity & (evidence * fit_distance > MAX_RELIABLE_DISTANCE))]
    person, confidence = propagated, confidence * (propagated == person)

    is_background = (~np.any(scan.person_components, axis=0) & (fit_distance > MIN_DEBRIS_DISTANCE)) | scan.background
    person[is_background], confidence[is_background] = BACKGROUND_LABEL, 0
    pinned, pinned_labels = list(scan.pins), list(scan.pins.values())
    violated_pins = [vertex for vertex, label in scan.pins.items() if person[vertex] != label]
    person[pinned], confidence[pinned] = pinned_labels, 1
    return Labels(
        person=person,
        confidence=confidence,
        fit_distance=fit_distance,
        second_distance=second_distance,
        normal_cosine=cosine[person, columns],
        members=members,
        violated_pins=violated_pins,
        evidence=evidence,
        avatar_evidence=avatar_evidence,
        is_cavity=is_cavity,
    )
