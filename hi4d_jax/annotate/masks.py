"""Image masks: the face or the person that is visible in each pixel of a camera."""

from collections.abc import Sequence

import numpy as np

from hi4d_jax.annotate.labels import BACKGROUND_LABEL
from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.mesh.raster import rasterize_faces
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes

NEAR_PLANE_DISTANCE = 0.05  # metres from the camera


def render_face_indices(mesh: Mesh, camera: Camera) -> np.ndarray:
    """Rasterize a mesh in world metres into a (height, width) image of face indices, with -1 for no face."""
    pixels, depth = camera.project_points(mesh.vertices)
    is_visible = depth > NEAR_PLANE_DISTANCE
    if camera.distortion.any():
        is_visible &= camera.is_in_valid_field(mesh.vertices)
    return rasterize_faces(pixels, is_visible / np.maximum(depth, NEAR_PLANE_DISTANCE), mesh.faces, camera.size)


def render_label_images(people: Sequence[Mesh], cameras: Sequence[Camera]) -> list[np.ndarray]:
    """Render a (height, width) int8 image for each camera: the visible person's index, or `BACKGROUND_LABEL`."""
    labels = np.array([*range(len(people)), BACKGROUND_LABEL], np.int8)
    face_labels = np.repeat(labels, [*(len(mesh.faces) for mesh in people), 1])  # face index -1 selects the background
    scene = concatenate_meshes(people)
    return [face_labels.take(render_face_indices(scene, camera)) for camera in cameras]
