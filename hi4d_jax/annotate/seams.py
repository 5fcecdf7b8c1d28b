"""A final non-rigid fit of the avatars to every scan vertex near a second person.

Tracking is strongly regularized and uses only samples, so it leaves an error of a millimetre in the gaps between
people, and much of a light contact lies that close to the contact threshold. The next frame does not use this fit.
"""

from collections.abc import Sequence

import numpy as np
from pykdtree.kdtree import KDTree
from scipy import sparse
from scipy.sparse.linalg import lsqr

from hi4d_jax.annotate.cutters import get_bridge_width
from hi4d_jax.annotate.labels import Labels
from hi4d_jax.geometry.union import compute_smooth_union, compute_union_slope
from hi4d_jax.mesh.triangle_mesh import Mesh, normalize_vectors

SEAM_MARGIN = 0.01  # metres beyond the bridge width, up to which scan vertices are fitted
DEFORMATION_RADIUS = 0.05  # metres from those vertices, beyond which the displacement has decayed
NODE_SPACING = 0.032  # metres: coarse and weakly damped, so that the slope at a seam extends into occluded surface
NODES_PER_VERTEX = 16
ROBUST_SCALES = (0.006, 0.002)  # metres: the expected error in each reweighting iteration
DAMPING_AREA = 1e-6  # square metres of scan that constrain a node as strongly as the tracked shape does
MAX_SOLVER_ITERATIONS = 30


def _compute_node_weights(points: np.ndarray) -> sparse.csr_array:
    """Spread deformation nodes over `points`, and return their (points, nodes) interpolation weights."""
    cells = np.floor(points / NODE_SPACING).astype(np.int64)
    nodes = points[np.unique(cells @ [1 << 40, 1 << 20, 1], return_index=True)[1]]
    neighbors = KDTree(nodes).query(points, k=min(NODES_PER_VERTEX, len(nodes)))
    distance, index = (array.reshape(len(points), -1) for array in neighbors)
    weights = np.exp(-((distance / NODE_SPACING) ** 2) / 2)
    weights -= weights[:, -1:]  # keeps the weights continuous where the set of nearest nodes changes
    weights /= weights.sum(1, keepdims=True) + 1e-9
    return sparse.csr_array((weights.ravel(), index.ravel(), index.shape[1] * np.arange(len(points) + 1)))


def _make_displacement_basis(avatar: Mesh, movable_indices: np.ndarray) -> sparse.csr_array:
    """Return the (vertices, 3 * nodes) matrix from node translations to displacements along the vertex normals."""
    if not len(movable_indices):
        return sparse.csr_array((len(avatar.vertices), 0))
    selection = sparse.eye_array(len(avatar.vertices), format="csc")[:, movable_indices]
    weights = selection @ _compute_node_weights(avatar.vertices[movable_indices])
    return sparse.hstack([weights * axis[:, None] for axis in avatar.vertex_normals.T], format="csr")


def fit_seams(scan: Mesh, labels: Labels, avatars: Sequence[Mesh], bridge_width: float) -> Sequence[Mesh]:
    """Deform the avatars near contact so that their union (eq. 6) matches the scan.

    Args:
        scan: The scan's mesh, in internal coordinates.
        labels: Its labels. Each vertex counts by its evidence.
        avatars: Each person's posed avatar mesh.
        bridge_width: The blend width of eq. 6, in metres, as in `weights.web`.

    Returns:
        The avatars, displaced along their normals.
    """
    is_seam = (labels.second_distance < get_bridge_width(bridge_width) + SEAM_MARGIN) & (labels.evidence > 0)
    if not is_seam.any():
        return avatars
    points, normals = scan.vertices[is_seam], scan.vertex_normals[is_seam]
    areas = (scan.vertex_areas * labels.evidence)[is_seam]
    seam_tree, offsets = KDTree(points), np.cumsum([0] + [len(avatar.vertices) for avatar in avatars])
    movable_indices = [
        np.flatnonzero(np.isfinite(seam_tree.query(avatar.vertices, distance_upper_bound=DEFORMATION_RADIUS)[0]))
        for avatar in avatars
    ]
    basis = sparse.block_diag(list(map(_make_displacement_basis, avatars, movable_indices)), format="csr")
    avatar_normals = np.concatenate([avatar.vertex_normals for avatar in avatars])

    distances, indices = map(np.array, zip(*(avatar.compute_disc_distance(points) for avatar in avatars), strict=True))
    nearest_pair = np.abs(distances).argsort(0)[:2]
    distances, indices = (np.take_along_axis(x, nearest_pair, 0) for x in (distances, indices + offsets[:-1, None]))
    first_basis, second_basis = (basis[row] for row in indices)

    solution = np.zeros(basis.shape[1])
    for scale in ROBUST_SCALES:
        first, second = distances - [first_basis @ solution, second_basis @ solution]
        error = compute_smooth_union(first, second, bridge_width)
        slope = compute_union_slope(first, second, bridge_width)[:, None]
        union_normals = normalize_vectors(slope * avatar_normals[indices[0]] + (1 - slope) * avatar_normals[indices[1]])
        normal_weight = np.clip(2 * (union_normals * normals).sum(1) + 0.5, 0, 1)
        sqrt_weight = np.sqrt(areas * normal_weight / (1 + (error / scale) ** 2))
        jacobian = first_basis * (sqrt_weight[:, None] * slope) + second_basis * (sqrt_weight[:, None] * (1 - slope))
        target = sqrt_weight * error + jacobian @ solution
        solution = lsqr(jacobian, target, np.sqrt(DAMPING_AREA), iter_lim=MAX_SOLVER_ITERATIONS)[0]
    displacements = np.split((basis @ solution)[:, None] * avatar_normals, offsets[1:-1])
    return [Mesh(avatar.vertices + shift, avatar.faces) for avatar, shift in zip(avatars, displacements, strict=True)]
