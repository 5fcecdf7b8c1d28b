"""The triangle mesh type: repair, connected components, sampling and distance queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import igl
import numpy as np
from pykdtree.kdtree import KDTree
from scipy import sparse
from scipy.sparse.csgraph import connected_components

# The relative error of the nearest-vertex queries of every frame, which need to be accurate only near the surface.
APPROXIMATE_TOLERANCE = 0.25


@dataclass(frozen=True)
class Mesh:
    """An indexed triangle mesh with V vertices and F faces. Derived arrays and search trees are cached."""

    vertices: np.ndarray
    """(V, 3) float64, in metres."""
    faces: np.ndarray
    """(F, 3) int64, anticlockwise as seen from outside."""

    @classmethod
    def from_arrays(cls, vertices: object, faces: object) -> Self:
        """Copy two array-likes into C-contiguous float64 vertices and int64 faces."""
        return cls(np.array(vertices, np.float64, order="C"), np.array(faces, np.int64, order="C"))

    @cached_property
    def face_vectors(self) -> np.ndarray:
        """(F, 3) unit normal times area."""
        a, b, c = np.ascontiguousarray(self.vertices.T).take(self.faces.T, axis=1).swapaxes(0, 1)
        u, v = (b - a) / 2, c - a
        return np.array([u[d - 2] * v[d - 1] - u[d - 1] * v[d - 2] for d in range(3)]).T

    @cached_property
    def face_areas(self) -> np.ndarray:
        """(F,) areas."""
        return compute_lengths(self.face_vectors)

    @cached_property
    def vertex_areas(self) -> np.ndarray:
        """(V,) a third of the area of the incident faces, so 0 for an unreferenced vertex."""
        return self._sum_at_vertices(self.face_areas / 3)

    @cached_property
    def vertex_normals(self) -> np.ndarray:
        """(V, 3) area-weighted unit normals."""
        return normalize_vectors(np.stack([self._sum_at_vertices(axis) for axis in self.face_vectors.T], axis=1))

    @cached_property
    def edges(self) -> np.ndarray:
        """(3F, 2) directed edges, three for each face in turn."""
        return self.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)

    @cached_property
    def vertex_components(self) -> np.ndarray:
        """(V,) index of each vertex's connected component."""
        # Each face is a graph node linked to its corners, because the rows of that CSR matrix need no sorting.
        vertex_count, node_count = len(self.vertices), len(self.vertices) + len(self.faces)
        row_starts = 3 * (np.arange(node_count + 1) - vertex_count).clip(0)
        graph = sparse.csr_array((np.ones(self.faces.size), self.faces.ravel(), row_starts), shape=(node_count,) * 2)
        return connected_components(graph, directed=False)[1][:vertex_count]

    @cached_property
    def is_closed(self) -> bool:
        """Whether every edge has an opposite. This is several times faster than `find_boundary_edges`."""
        # The product expands to one antisymmetric term for each directed edge, so opposite edges cancel exactly, and
        # a boundary of random 64-bit keys does not.
        a, b, c = np.random.PCG64(0).random_raw(len(self.vertices)).take(self.faces.T)
        return not ((a - b) * (b - c) * (c - a)).sum()

    @property
    def area(self) -> float:
        """Total surface area."""
        return float(self.face_areas.sum())

    @property
    def center(self) -> np.ndarray:
        """(3,) centroid of the surface."""
        return self.vertex_areas @ self.vertices / self.area

    @property
    def volume(self) -> float:
        """Signed volume, negative if the faces point inwards."""
        return float(((self.vertices[self.faces[:, 0]] - self.center) * self.face_vectors).sum() / 3)

    def _sum_at_vertices(self, face_values: np.ndarray) -> np.ndarray:
        return np.bincount(self.faces.ravel(), np.repeat(face_values, 3), len(self.vertices))

    def _count_edges(self, edges: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(edges), np.int32), tuple(edges.T)), shape=(len(self.vertices),) * 2)

    def compute_adjacency(self) -> sparse.csr_array:
        """Return the symmetric (V, V) matrix with a 1 for each edge."""
        directed = self._count_edges(self.edges)
        return (directed + directed.T).sign()

    def extract_subset(self, keep: np.ndarray) -> "Mesh":
        """Return the faces whose corners are all in the (V,) mask `keep`, without unreferenced vertices."""
        a, b, c = keep.take(self.faces.T)
        faces = self.faces.compress(a & b & c, axis=0)
        is_referenced = np.bincount(faces.ravel(), minlength=len(self.vertices)) > 0
        if is_referenced.all() and len(faces) == len(self.faces):
            return self  # keeps the cached properties
        return Mesh(self.vertices.compress(is_referenced, axis=0), (np.cumsum(is_referenced) - 1).take(faces))

    def split_components(self, min_area: float) -> list["Mesh"]:
        """Return the connected components that are larger than `min_area` square metres."""
        areas = np.bincount(self.vertex_components, self.vertex_areas)
        return [self.extract_subset(self.vertex_components == index) for index in np.flatnonzero(areas > min_area)]

    def extract_largest_component(self) -> "Mesh":
        """Return the connected component with the largest area."""
        areas = np.bincount(self.vertex_components, self.vertex_areas)
        return self.extract_subset(self.vertex_components == areas.argmax())

    def apply_smoothing(self, iteration_count: int = 3) -> "Mesh":
        """Return the mesh after Taubin smoothing, which evens out sliver triangles and preserves volume."""
        adjacency, vertices = self.compute_adjacency(), self.vertices
        degree = np.maximum(adjacency.sum(1), 1)[:, None]
        for rate in (0.5, -0.52) * iteration_count:
            vertices = vertices + rate * (adjacency @ vertices / degree - vertices)
        return Mesh(vertices, self.faces)

    def weld_vertices(self, tolerance: float = 1e-6) -> tuple["Mesh", np.ndarray]:
        """Merge the vertices that round to the same multiple of `tolerance` metres, and drop collapsed faces.

        Returns:
            The welded mesh, and the (V,) new index of each vertex.
        """
        cells = np.rint(self.vertices / tolerance).astype(np.int64)
        order = np.lexsort(cells.T[[2, 0, 1]])  # by height, so that neighbouring vertices are also close in memory
        is_first = np.r_[True, np.diff(cells.take(order, axis=0), axis=0).any(1)]
        kept, index = order[is_first], np.empty(len(order), int)
        index[order] = np.cumsum(is_first) - 1
        a, b, c = (faces := index.take(self.faces)).T
        return Mesh(self.vertices.take(kept, axis=0), faces.compress((a != b) & (b != c) & (c != a), axis=0)), index

    def find_boundary_edges(self) -> np.ndarray:
        """Return the (E, 2) directed edges that have no opposite edge."""
        directed = self._count_edges(self.edges)
        surplus = (directed - directed.T).tocoo()
        return np.repeat(np.stack(surplus.coords, axis=1), np.maximum(surplus.data, 0), axis=0)

    def fill_holes(self) -> "Mesh":
        """Cap each boundary loop with a triangle fan around its centroid. Existing vertices keep their indices."""
        boundary = self.find_boundary_edges()
        if not len(boundary):
            return self
        loop = connected_components(self._count_edges(boundary), directed=False)[1][boundary[:, 0]]
        loop = np.unique(loop, return_inverse=True)[1]
        sums = np.stack([np.bincount(loop, axis) for axis in self.vertices[boundary[:, 0]].T], 1)
        fans = np.c_[boundary[:, ::-1], len(self.vertices) + loop]
        return Mesh.from_arrays(np.r_[self.vertices, sums / np.bincount(loop)[:, None]], np.r_[self.faces, fans])

    def sample_surface(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return (count, 3) points, stratified by area, and the (count,) index of each point's face."""
        cumulative_area = np.cumsum(self.face_areas)
        face = np.searchsorted(cumulative_area, (np.arange(count) + rng.random(count)) / count * cumulative_area[-1])
        return np.einsum("nk,nkd->nd", rng.dirichlet(np.ones(3), count), self.vertices[self.faces[face]]), face

    @cached_property
    def _aabb_tree(self) -> igl.AABB:
        tree = igl.AABB()
        tree.init(self.vertices, self.faces)
        return tree

    @cached_property
    def _winding_tree(self) -> igl.FastWindingNumberBVH:
        tree = igl.FastWindingNumberBVH()
        tree.init(self.vertices, self.faces)
        return tree

    @cached_property
    def _vertex_tree(self) -> KDTree:
        return KDTree(self.vertices)

    def find_nearest_vertices(
        self, points: np.ndarray, max_distance: float | None = None, tolerance: float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) distance to the vertex nearest to each point, and its (N,) index.

        Args:
            points: (N, 3) query points.
            max_distance: Beyond this, the distance is infinite and the index is invalid.
            tolerance: Accept a vertex up to `1 + tolerance` times as far as the nearest, which makes distant queries
                much faster.
        """
        points = np.ascontiguousarray(points, float)
        return self._vertex_tree.query(points, eps=tolerance, distance_upper_bound=max_distance)

    def find_closest_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the exact (N,) distance, (N,) face index and (N, 3) closest surface point for (N, 3) `points`."""
        squared, face, closest = self._aabb_tree.squared_distance(self.vertices, self.faces, np.array(points, float))
        return np.sqrt(squared), face, closest

    def cast_rays(
        self, origins: np.ndarray, directions: np.ndarray, max_distance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) first face that each ray hits within `max_distance`, or -1, and the (N,) distance to it."""
        return self._aabb_tree.intersect_ray_first(self.vertices, self.faces, origins, directions, max_distance)[:2]

    def compute_disc_distance(self, points: np.ndarray, tolerance: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) signed distance to the tangent disc (surfel) of the nearest vertex, and its (N,) index.

        This is ten times faster than an exact query and, on a dense mesh, accurate to a fraction of a millimetre. The
        sign comes from one normal, so it is wrong inside self-intersections. `find_nearest_vertices` describes the
        arguments.
        """
        distance, index = self.find_nearest_vertices(points, tolerance=tolerance)
        offset = points - self.vertices.take(index, axis=0)
        height = np.einsum("nd,nd->n", offset, self.vertex_normals.take(index, axis=0))
        radial_excess = np.sqrt((distance**2 - height**2).clip(0)) - np.sqrt(self.vertex_areas[index])
        return np.copysign(np.hypot(height, radial_excess.clip(0)), height), index

    def compute_distance(self, points: np.ndarray, exact_within: float = np.inf, tolerance: float = 0) -> np.ndarray:
        """Return the (N,) unsigned distance to the surface.

        Args:
            points: (N, 3) query points.
            exact_within: Distances below this are exact. The others come from `compute_disc_distance`.
            tolerance: Passed to `compute_disc_distance`.
        """
        is_approximate = exact_within < np.inf
        distance = np.abs(self.compute_disc_distance(points, tolerance)[0]) if is_approximate else np.zeros(len(points))
        if (is_near := distance < exact_within).any():
            distance[is_near] = self.find_closest_points(points[is_near])[0]
        return distance

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        """Return the (N,) mask of interior points, by winding number, which tolerates holes and self-intersections."""
        is_inside = ((points >= self.vertices.min(0)) & (points <= self.vertices.max(0))).all(1)
        if is_inside.any():
            is_inside[is_inside] = self._winding_tree.winding_number(points[is_inside].astype(float)) > 0.5
        return is_inside

    def compute_signed_distance(self, points: np.ndarray, exact_within: float = np.inf) -> np.ndarray:
        """Return `compute_distance`, negated for interior points."""
        return np.where(self.contains_points(points), -1, 1) * self.compute_distance(points, exact_within)


def compute_lengths(vectors: np.ndarray) -> np.ndarray:
    """Return Euclidean norms over the last axis, four times faster than `np.linalg.norm` when that axis is short."""
    return np.sqrt(np.einsum("...d,...d->...", vectors, vectors))


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors to unit length over the last axis. Zero vectors stay zero."""
    return vectors / np.maximum(compute_lengths(vectors), 1e-30)[..., None]


def concatenate_meshes(meshes: Sequence[Mesh]) -> Mesh:
    """Join one or more meshes, keeping the order of their vertices and faces."""
    offsets = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes[:-1]])
    faces = [mesh.faces + offset for mesh, offset in zip(meshes, offsets, strict=True)]
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces))
