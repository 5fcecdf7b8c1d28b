"""Welding of cracks: pairs of boundaries that nearly coincide, as between separately quantized chunks."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from pykdtree.kdtree import KDTree
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from hi4d_jax.mesh.triangle_mesh import Mesh, compute_lengths, normalize_vectors

MAX_CRACK_WIDTH = 0.003  # metres: 10-bit quantization of a standing person
MAX_RELATIVE_WIDTH = 0.4  # of the median length of the boundary edges
MIN_CRACK_EDGE_COUNT = 8  # consecutive matched edges: the sharp corner of an ordinary hole has fewer
MAX_DIRECTION_COSINE = -0.5  # the two sides of a crack run in opposite directions
MIN_NORMAL_COSINE = -0.3  # the surface continues across a crack, whereas two people who stand close face each other
CANDIDATE_COUNT = 8  # edge samples that are tested for each vertex
MAX_SAMPLES_PER_EDGE = 32
MAX_PASS_COUNT = 6


@dataclass(frozen=True)
class _Matches:
    """N boundary vertices, each with the nearest boundary edge that could be the other side of a crack."""

    sources: np.ndarray
    """(N, 2) the vertex, and the other end of its boundary edge."""
    targets: np.ndarray
    """(N, 2) the opposite directed edge."""
    fractions: np.ndarray
    """(N,) position of the closest point along that edge, from 0 to 1."""
    gaps: np.ndarray
    """(N,) distance to that point."""


def _match_boundaries(mesh: Mesh, max_gap: float) -> _Matches:
    """Match both ends of each boundary edge of an open mesh to an opposite boundary edge within `max_gap`."""
    edges = mesh.find_boundary_edges()
    starts = mesh.vertices[edges[:, 0]]
    vectors = mesh.vertices[edges[:, 1]] - starts
    lengths, directions = compute_lengths(vectors), normalize_vectors(vectors)
    normals = normalize_vectors(mesh.vertex_normals[edges].sum(1))

    # At a T-junction, the midpoint of a long edge is further from a vertex than those of many short edges.
    counts = np.ceil(lengths / np.median(lengths)).clip(1, MAX_SAMPLES_PER_EDGE).astype(int)
    sample_edges = np.repeat(np.arange(len(edges)), counts)
    ranks = np.arange(len(sample_edges)) - (np.cumsum(counts) - counts)[sample_edges]
    samples = starts[sample_edges] + ((ranks + 0.5) / counts[sample_edges])[:, None] * vectors[sample_edges]

    sources, source_edges = np.r_[edges, edges[:, ::-1]], np.tile(np.arange(len(edges)), 2)
    points = mesh.vertices[sources[:, 0]]
    # Where several cracks meet at a vertex, a probe just inside the edge selects the opposite of that edge.
    probe_lengths = np.minimum(lengths, np.median(lengths))[source_edges, None] / 4
    probes = points + probe_lengths * np.r_[directions, -directions]

    def project_points(queries: np.ndarray, edge: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets = queries - starts[edge]
        fractions = (np.vecdot(offsets, directions[edge]) / lengths[edge]).clip(0, 1)
        return fractions, compute_lengths(offsets - fractions[:, None] * vectors[edge])

    costs, targets = np.full(len(points), np.inf), np.zeros(len(points), int)
    for sample in KDTree(samples).query(probes, k=min(CANDIDATE_COUNT, len(samples)))[1].T:
        edge = sample_edges[sample]
        cost = 2 * project_points(points, edge)[1] + project_points(probes, edge)[1]
        is_better = (
            (cost < costs)
            & (edges[edge] != sources[:, :1]).all(1)
            & (np.vecdot(directions[edge], directions[source_edges]) < MAX_DIRECTION_COSINE)
            & (np.vecdot(normals[edge], normals[source_edges]) > MIN_NORMAL_COSINE)
        )
        costs[is_better], targets[is_better] = cost[is_better], edge[is_better]
    fractions, gaps = project_points(points, targets)
    is_matched = np.isfinite(costs) & (gaps <= max_gap)
    return _Matches(sources[is_matched], edges[targets[is_matched]], fractions[is_matched], gaps[is_matched])


def _label_components(pairs: np.ndarray, vertex_count: int) -> np.ndarray:
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(vertex_count, vertex_count))
    return connected_components(graph, directed=False)[1]


def _estimate_tolerance(mesh: Mesh) -> float | None:
    """Return twice the width of the cracks of an open mesh, or None if its boundaries are only holes."""
    edge_length = np.median(compute_lengths(np.subtract(*mesh.vertices[mesh.find_boundary_edges().T])))
    limit = min(MAX_CRACK_WIDTH, MAX_RELATIVE_WIDTH * float(edge_length))
    matches = _match_boundaries(mesh, limit)
    edges = np.unique(np.sort(np.r_[matches.sources, matches.targets], axis=1), axis=0)
    chains = _label_components(edges, len(mesh.vertices))
    edge_counts = np.bincount(chains[edges[:, 0]], minlength=len(mesh.vertices))
    gaps = matches.gaps[edge_counts[chains[matches.sources[:, 0]]] >= MIN_CRACK_EDGE_COUNT]
    return min(limit, 2 * float(np.quantile(gaps, 0.98)) + 1e-6) if len(gaps) else None


def _drop_collapsed_faces(faces: np.ndarray) -> np.ndarray:
    return faces[(faces != faces[:, [1, 2, 0]]).all(1)]


def _merge_vertices(mesh: Mesh, pairs: np.ndarray) -> tuple[Mesh, np.ndarray]:
    """Merge (N, 2) pairs of vertices transitively, and return the mesh and the (V,) new index of each vertex."""
    _, kept, index = np.unique(_label_components(pairs, len(mesh.vertices)), return_index=True, return_inverse=True)
    return Mesh(mesh.vertices[kept], _drop_collapsed_faces(index[mesh.faces])), index


def _split_edges(mesh: Mesh, matches: _Matches) -> Mesh:
    """Insert each matched vertex into its opposite edge, which removes T-junctions without adding vertices."""
    unique = np.unique(matches.sources[:, 0], return_index=True)[1]
    order = unique[np.argsort(matches.fractions[unique])]
    insertions: dict[tuple[int, int], list[int]] = {}
    for vertex, (start, end) in zip(matches.sources[order, 0].tolist(), matches.targets[order].tolist(), strict=True):
        insertions.setdefault((start, end), []).append(vertex)

    def split_face(a: int, b: int, c: int) -> list[tuple[int, int, int]]:
        for start, end, apex in ((a, b, c), (b, c, a), (c, a, b)):
            if inserted := insertions.pop((start, end), None):
                return [face for edge in pairwise([start, *inserted, end]) for face in split_face(*edge, apex)]
        return [(a, b, c)]

    is_affected = np.isin(mesh.faces, matches.targets).sum(1) > 1
    new_faces = np.array([face for corners in mesh.faces[is_affected].tolist() for face in split_face(*corners)])
    return Mesh(mesh.vertices, np.r_[mesh.faces[~is_affected], _drop_collapsed_faces(new_faces)])


def weld_cracks(mesh: Mesh) -> tuple[Mesh, np.ndarray]:
    """Close the cracks of a mesh, at a tolerance that is estimated from their width.

    Only boundary vertices are merged, and only with a boundary that continues the same surface. Holes stay open.

    Args:
        mesh: A mesh in metres, whose coincident vertices are already welded.

    Returns:
        The welded mesh, which is `mesh` itself if it has no crack, and the (V,) new index of each vertex.
    """
    index = np.arange(len(mesh.vertices))
    if mesh.is_closed or (tolerance := _estimate_tolerance(mesh)) is None:
        return mesh, index
    for _ in range(MAX_PASS_COUNT):
        if mesh.is_closed or not len((matches := _match_boundaries(mesh, tolerance)).gaps):
            break
        pairs = np.c_[matches.sources[:, 0], np.where(matches.fractions < 0.5, *matches.targets.T)]
        is_near_end = compute_lengths(np.subtract(*mesh.vertices[pairs.T])) <= tolerance
        if is_near_end.any():
            mesh, new_index = _merge_vertices(mesh, pairs[is_near_end])
            index = new_index[index]
        else:
            mesh = _split_edges(mesh, matches)
    return mesh, index
