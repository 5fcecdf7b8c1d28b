"""An orthographic renderer that needs no display or OpenGL. Meshes are in metres, with +Y up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

from hi4d_jax.mesh.raster import rasterize_faces
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes, normalize_vectors

BACKGROUND_INTENSITY = 255
DEPTH_OFFSET = 100.0  # metres added to depths, so that all are positive
LIGHT_DIRECTION = normalize_vectors(np.array([0.3, 0.5, 1.0]))  # towards the light, in camera coordinates


@dataclass(frozen=True)
class OrthographicView:
    """An orthographic camera that is pitched slightly downwards."""

    center: np.ndarray
    """(3,) world point at the centre of the image."""
    height: float
    """Vertical extent of the view, in metres."""
    yaw: float = 0.0
    """Rotation of the camera about +Y, in radians."""
    image_size: tuple[int, int] = (360, 360)
    """Width and height, in pixels."""

    @property
    def camera_from_world(self) -> np.ndarray:
        """(3, 3) rotation matrix."""
        return Rotation.from_euler("yx", [-self.yaw, 0.15]).as_matrix()


def render_meshes(meshes: Sequence[Mesh], colors: Sequence[np.ndarray], view: OrthographicView) -> np.ndarray:
    """Render meshes with ambient and diffuse lighting on a white background.

    Args:
        meshes: The meshes, in world coordinates.
        colors: For each mesh, a (3,) RGB colour or (vertices, 3) colours, from 0 to 255.
        view: The camera.

    Returns:
        A (height, width, 3) uint8 RGB image.
    """
    scene, rotation = concatenate_meshes(meshes), view.camera_from_world
    vertices_camera = (scene.vertices - view.center) @ rotation.T
    pixels = np.array(view.image_size) / 2 + vertices_camera[:, :2] * [1, -1] * view.image_size[1] / view.height
    face_indices = rasterize_faces(pixels, vertices_camera[:, 2] + DEPTH_OFFSET, scene.faces, view.image_size)
    albedo = np.concatenate(
        [np.broadcast_to(color, mesh.vertices.shape) for mesh, color in zip(meshes, colors, strict=True)]
    )
    diffuse = (scene.vertex_normals @ (LIGHT_DIRECTION @ rotation)).clip(0)
    shaded_colors = albedo * (0.35 + 0.65 * diffuse)[:, None]
    image, is_covered = np.full((*face_indices.shape, 3), BACKGROUND_INTENSITY, np.uint8), face_indices >= 0
    image[is_covered] = shaded_colors[scene.faces[face_indices[is_covered]]].mean(1)
    return image


def add_caption(pixels: np.ndarray, caption: str) -> Image.Image:
    """Return a (height, width, 3) uint8 array as an image with `caption` in its top left corner."""
    image = Image.fromarray(pixels)
    ImageDraw.Draw(image).text((6, 4), caption, fill=(60, 60, 60))
    return image


def render_turntable(
    meshes: Sequence[Mesh], colors: Sequence[np.ndarray], view_count: int, height: int = 360
) -> np.ndarray:
    """Render views at evenly spaced yaw angles, concatenated horizontally.

    Args:
        meshes: The meshes, in world coordinates.
        colors: As for `render_meshes`.
        view_count: The number of views.
        height: The image height, in pixels.

    Returns:
        A (height, width, 3) uint8 RGB image.
    """
    vertices = concatenate_meshes(meshes).vertices
    center, extent = (vertices.min(0) + vertices.max(0)) / 2, np.ptp(vertices, axis=0)
    view_width = 1.05 * float(np.hypot(extent[0], extent[2]))
    view_height = max(1.1 * extent[1], 0.7 * view_width)
    image_size = (int(height * view_width / view_height), height)
    views = [OrthographicView(center, view_height, 2 * np.pi * k / view_count, image_size) for k in range(view_count)]
    return np.hstack([render_meshes(meshes, colors, view) for view in views])
