"""Triangle rasterization without OpenGL: a z-buffer, and solid voxelization."""

import numpy as np

from hi4d_jax.mesh.triangle_mesh import APPROXIMATE_TOLERANCE, Mesh

NO_FACE = -1
SPAN_OVERLAP = 1e-6  # pixels, so that rounding leaves no crack between adjacent triangles in an image
GRID_JITTER = np.array([np.pi, np.e, 0]) * 1e-6  # cells, so that no column passes exactly through a vertex or an edge


def _expand_ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate integer ranges, and return each element's range index and value."""
    range_index = np.repeat(np.arange(len(counts)), counts)
    return range_index, np.arange(len(range_index)) + (starts - np.cumsum(counts) + counts).take(range_index)


def _generate_fragments(
    pixels: np.ndarray, values: np.ndarray, faces: np.ndarray, size: tuple[int, int], overlap: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the face index, flat pixel index and interpolated value of each fragment of each front face."""
    width, height = size
    x, y, z = (np.ascontiguousarray(attribute).take(faces.T) for attribute in (*pixels.T, values))
    area = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])
    top, bottom = np.ceil(y.min(0) - overlap).clip(0), np.floor(y.max(0) + overlap).clip(None, height - 1)
    visible = np.flatnonzero((area < -1e-12) & (top <= bottom) & (x.max(0) > -1) & (x.min(0) < width))
    x, y, z, area = (attribute.take(visible, axis=-1) for attribute in (x, y, z, area))
    face, row = _expand_ranges(top[visible].astype(int), (bottom - top)[visible].astype(int) + 1)

    left, right = np.zeros(len(row)), np.full(len(row), width - 1.0)
    for a, b in ((0, 1), (1, 2), (2, 0)):
        dy = y[b] - y[a]
        slope = (x[b] - x[a]) / np.where(dy == 0, 1, dy)
        crossing, intercept = slope.take(face) * row, x[a] - slope * y[a]
        np.maximum(left, crossing + np.where(dy > 0, intercept - overlap, -np.inf).take(face), out=left)
        np.minimum(right, crossing + np.where(dy < 0, intercept + overlap, np.inf).take(face), out=right)
    first_column = np.ceil(left.clip(None, width)).astype(int)
    span, column = _expand_ranges(first_column, (np.floor(right.clip(-1)).astype(int) - first_column + 1).clip(0))

    dz_dx = ((z[1] - z[0]) * (y[2] - y[0]) - (z[2] - z[0]) * (y[1] - y[0])) / area
    dz_dy = ((z[2] - z[0]) * (x[1] - x[0]) - (z[1] - z[0]) * (x[2] - x[0])) / area
    value_at_column_zero = (z[0] - dz_dx * x[0] - dz_dy * y[0]).take(face) + dz_dy.take(face) * row
    value = value_at_column_zero.take(span) + dz_dx.take(face).take(span) * column
    return visible.take(face).take(span), (row * width).take(span) + column, value


def rasterize_faces(
    pixels: np.ndarray, inverse_depth: np.ndarray, faces: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    """Find the nearest front face in each pixel.

    Args:
        pixels: (V, 2) column and row of each vertex.
        inverse_depth: (V,) any measure of proximity that is linear in screen space, such as 1 / depth. A face is
            culled if this is not positive at one of its corners, which then lies behind the camera.
        faces: (F, 3) vertex indices.
        size: Image width and height.

    Returns:
        (height, width) face indices, with `NO_FACE` in empty pixels.
    """
    pixels = np.where(inverse_depth[:, None] > 0, pixels, np.nan)
    face, pixel, fragment_inverse_depth = _generate_fragments(pixels, inverse_depth, faces, size, SPAN_OVERLAP)
    # Positive floats sort like their bit patterns, so one maximum finds the nearest face, packed in the low 32 bits.
    keys = np.empty((len(face), 2), np.int32)
    keys[:, 0], keys[:, 1] = face, fragment_inverse_depth.astype(np.float32).view(np.int32)
    z_buffer = np.full(size[0] * size[1], NO_FACE, np.int64)
    np.maximum.at(z_buffer, pixel, keys.view(np.int64)[:, 0])
    return z_buffer.view(np.int32)[::2].reshape(size[::-1])


class VoxelizedMesh:
    """A closed mesh with its winding number at every node of a grid.

    Counting surface crossings along each column is several times faster than a winding number query for each node.

    Args:
        mesh: A closed mesh.
        low: (3,) position of the first node, in metres.
        cell: Node spacing, in metres.
        shape: Node counts along X, Y and Z.
    """

    def __init__(self, mesh: Mesh, low: np.ndarray, cell: float, shape: tuple[int, ...]) -> None:
        self.mesh, self.low, self.cell = mesh, low, cell
        local = (mesh.vertices - low) / cell + GRID_JITTER
        crossings = np.zeros((shape[2] + 1, shape[1] * shape[0]), np.int8)
        for faces, sign in ((mesh.faces, 1), (mesh.faces[:, ::-1], -1)):
            _, column, depth = _generate_fragments(local[:, :2], local[:, 2], faces, (shape[0], shape[1]), overlap=0)
            np.add.at(
                crossings.ravel(),
                np.ceil(depth).clip(0, shape[2]).astype(int) * crossings.shape[1] + column,
                np.int8(sign),
            )
        for layer in range(1, shape[2]):
            crossings[layer] += crossings[layer - 1]
        self.winding_numbers = crossings[:-1].reshape(shape[::-1])

    def compute_signs(self, nodes: np.ndarray) -> np.ndarray:
        """Return -1 for each of (N, 3) positions whose nearest grid node is inside, and otherwise 1."""
        x, y, z = np.rint((nodes - self.low) / self.cell).astype(int).T
        return np.where(self.winding_numbers[z, y, x] > 0, -1, 1)

    def compute_signed_distance(self, nodes: np.ndarray, exact_within: float = 0) -> np.ndarray:
        """Return (N,) distances, negative inside, at (N, 3) grid node positions. See `Mesh.compute_distance`."""
        return self.compute_signs(nodes) * self.mesh.compute_distance(nodes, exact_within, APPROXIMATE_TOLERANCE)

    def find_nearest_surfels(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `compute_signed_distance(nodes)`, and the (N,) index of the vertex that each distance is to."""
        distance, index = self.mesh.compute_disc_distance(nodes, APPROXIMATE_TOLERANCE)
        return self.compute_signs(nodes) * np.abs(distance), index


def find_deep_points(mesh: Mesh, points: np.ndarray, clearance: float) -> np.ndarray:
    """Return the mask of the (N, 3) `points` inside a closed mesh. Each must be `clearance` metres from its surface.

    For one query, this is ten times faster than `Mesh.contains_points`, which builds a tree.
    """
    low = points.min(0)
    shape = tuple((np.ceil(np.ptp(points, axis=0) / clearance).astype(int) + 1).tolist())
    return VoxelizedMesh(mesh, low, clearance, shape).compute_signs(points) < 0
