"""Ambient visibility: how much of the space around a capture stage a surface point can be seen from."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hi4d_jax.geometry.linear import dot
from hi4d_jax.geometry.point_cloud import PointCloud
from hi4d_jax.geometry.scheduling import materialize, take_rows
from hi4d_jax.mesh.triangle_mesh import Mesh, normalize_vectors

SCENE_SAMPLE_COUNT, SCENE_AREA = 65_536, 5.0  # for each started multiple of these square metres, so few sizes compile
SCAN_VISIBILITY_RANGE = (0.15, 0.5)  # of a scan's own surface, at which its evidence is 0 and 1
DIRECTION_COUNT = 40
HEIGHT_RANGE = (-0.45, 0.9)  # sines of elevation: no camera looks up through the floor
MIN_VIEW_COSINE = 0.3  # between a normal and a direction: cameras measure nothing at more grazing angles
PIXEL_SIZE = 0.014  # metres
MAP_SIZE = 384  # pixels. A point further than half of this from the centroid is visible, and occludes nothing.
OCCLUDER_INSET, QUERY_OFFSET = 0.006, 0.006  # metres along the normal, which undo the dilation of points to pixels
DEPTH_BIAS = 0.004  # metres


def make_view_frames() -> np.ndarray:
    """Return (DIRECTION_COUNT, 3, 3) orthonormal rows: two image axes, and a direction on a Fibonacci spiral."""
    heights = np.interp(np.arange(DIRECTION_COUNT), (-0.5, DIRECTION_COUNT - 0.5), HEIGHT_RANGE)
    azimuths, radii = np.arange(DIRECTION_COUNT) * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - heights**2)
    directions = np.c_[radii * np.sin(azimuths), heights, radii * np.cos(azimuths)]
    right = np.c_[np.cos(azimuths), 0 * heights, -np.sin(azimuths)]
    return np.stack([right, np.cross(directions, right), directions], axis=1).astype(np.float32)


@jax.jit
def compute_ambient_visibility(occluders: PointCloud, queries: PointCloud) -> Float[Array, "..."]:
    """Return, for each query, the unoccluded fraction of the directions that it faces, weighted by their cosine.

    Args:
        occluders: Samples of every surface in world space, at most PIXEL_SIZE apart, with any leading axes.
        queries: Points on those surfaces, with any leading axes.
    """
    center = occluders.points.reshape(-1, 3).mean(0)
    sources = materialize((occluders.points - OCCLUDER_INSET * occluders.normals - center).reshape(-1, 3).T)
    targets = materialize((queries.points + QUERY_OFFSET * queries.normals - center).reshape(-1, 3).T)
    normals = materialize(queries.normals.reshape(-1, 3).T)

    def project_points(points: Array, frame: Array) -> tuple[Array, Array]:
        """Return flat pixel indices, which are MAP_SIZE**2 outside the map, and heights towards the viewer."""
        x, y, height = (axis[0] * points[0] + axis[1] * points[1] + axis[2] * points[2] for axis in frame)
        column, row = (jnp.floor(value / PIXEL_SIZE + MAP_SIZE / 2) for value in (x, y))
        is_in_map = (jnp.minimum(column, row) >= 0) & (jnp.maximum(column, row) < MAP_SIZE)
        return jnp.where(is_in_map, row * MAP_SIZE + column, MAP_SIZE**2).astype(jnp.int32), height

    def add_direction(sums: tuple[Array, Array], frame: Array) -> tuple[tuple[Array, Array], None]:
        pixels, heights = project_points(sources, frame)
        height_map = jnp.full(MAP_SIZE**2 + 1, -jnp.inf).at[pixels].max(heights, mode="promise_in_bounds")
        pixels, heights = project_points(targets, frame)
        is_visible = (take_rows(height_map, pixels) < heights + DEPTH_BIAS) | (pixels == MAP_SIZE**2)
        weight = jnp.maximum(dot(normals.T, frame[2]) - MIN_VIEW_COSINE, 0)
        return (sums[0] + weight * is_visible, sums[1] + weight), None

    zeros = jnp.zeros(targets.shape[1])
    visible, total = jax.lax.scan(add_direction, (zeros, zeros), jnp.asarray(make_view_frames()))[0]
    return ((visible + 1e-6) / (total + 1e-6)).reshape(queries.points.shape[:-1])


def compute_sample_evidence(scene: Mesh, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return the (n,) evidence at (n, 3) `points` of a scan, from their visibility within the whole `scene`.

    This needs no avatar, since a bridge lies at the bottom of a crease. `normals` may have any length.
    """
    occluders, faces = scene.sample_surface(
        SCENE_SAMPLE_COUNT * int(np.ceil(scene.area / SCENE_AREA)), np.random.default_rng(0)
    )
    clouds = [
        PointCloud(*jax.device_put([np.float32(x) for x in (positions, normalize_vectors(vectors), PIXEL_SIZE)]))
        for positions, vectors in ((occluders, scene.face_vectors[faces]), (points, normals))
    ]
    return np.interp(compute_ambient_visibility(*clouds), SCAN_VISIBILITY_RANGE, (0, 1)).astype(np.float32)
