"""A simulated depth camera: occlusion, dropout at grazing angles, depth noise and calibration error."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.mesh.raster import NO_FACE, rasterize_faces
from hi4d_jax.mesh.triangle_mesh import Mesh, normalize_vectors

NOISE_CORRELATION_LENGTH = 1.5  # pixels: neighbouring pixels share most of a stereo matching window
IMAGE_MARGIN = 8  # pixels around the scene
NO_SAMPLE = -1


@dataclass(frozen=True)
class DepthMap:
    """The N valid pixels of one camera, back-projected to world coordinates with its estimated calibration."""

    projection: np.ndarray
    """(3, 4) from world coordinates to homogeneous pixel coordinates."""
    sample_indices: np.ndarray
    """(height, width) index of each pixel's sample, or `NO_SAMPLE`, as in every pixel of the border."""
    silhouette_distances: np.ndarray
    """(height, width) distance outside the silhouette, in metres at the mean depth of the scene."""
    points: np.ndarray
    """(N, 3) in metres."""
    normals: np.ndarray
    """(N, 3) unit normals."""
    cosines: np.ndarray
    """(N,) cosine of the angle of incidence."""
    footprints: np.ndarray
    """(N,) cross-section of the pixel's frustum at the sample, in square metres."""

    def find_pixels(self, points: np.ndarray) -> np.ndarray:
        """Return the (M,) flat index of the pixel nearest to the projection of each of (M, 3) points."""
        height, width = self.sample_indices.shape
        x, y, depth = self.projection[:, :3] @ points.T + self.projection[:, 3:]
        column, row = np.rint(x / depth).clip(0, width - 1), np.rint(y / depth).clip(0, height - 1)
        return (row * width + column).astype(int)


@dataclass(frozen=True)
class DepthCamera:
    """A pinhole depth camera with an unbounded field of view. Each image is cropped to the scene."""

    true_camera: Camera
    calibrated_camera: Camera
    """The estimate of `true_camera` that reconstruction uses. Only the extrinsics differ."""
    max_incidence: float
    """Radians between a ray and the normal, above which a pixel is invalid."""
    noise_stddev: float
    """Metres along the ray, at normal incidence."""

    def render_depth_map(self, scene: Mesh, rng: np.random.Generator) -> DepthMap:
        """Measure `scene`, which must lie in front of the camera. `rng` is the source of the depth noise."""
        camera, calibrated = self.true_camera, self.calibrated_camera
        vertex_pixels, vertex_depths = camera.project_points(scene.vertices)
        origin = np.floor([axis.min() for axis in vertex_pixels.T]) - IMAGE_MARGIN
        width, height = (int(axis.max()) + IMAGE_MARGIN for axis in (vertex_pixels - origin).T)
        face_image = rasterize_faces(vertex_pixels - origin, 1 / vertex_depths, scene.faces, (width, height))

        rows, columns = np.nonzero(face_image != NO_FACE)
        faces, pixels = face_image[rows, columns], np.c_[columns, rows] + origin
        normals, rays = normalize_vectors(scene.face_vectors[faces]), camera.compute_rays(pixels)
        cosines = -np.einsum("nd,nd->n", normals, normalize_vectors(rays))
        valid = np.flatnonzero(cosines > np.cos(self.max_incidence))
        rows, columns, faces, pixels, normals, rays, cosines = (
            values.take(valid, axis=0) for values in (rows, columns, faces, pixels, normals, rays, cosines)
        )

        plane_offsets = np.einsum("nd,nd->n", normals, scene.vertices[scene.faces[faces, 0]] - camera.center)
        depths = plane_offsets / np.einsum("nd,nd->n", normals, rays)
        noise = ndimage.gaussian_filter(rng.standard_normal((height, width)), NOISE_CORRELATION_LENGTH, mode="wrap")
        depths += self.noise_stddev / noise.std() * noise[rows, columns] / cosines

        sample_indices = np.full((height, width), NO_SAMPLE)
        sample_indices[rows, columns] = np.arange(len(valid))
        projection = calibrated.intrinsics @ calibrated.camera_from_world
        projection[:2] -= origin[:, None] * projection[2]
        points = calibrated.center + depths[:, None] * calibrated.compute_rays(pixels)
        axis_cosines = 1 / np.linalg.norm(rays, axis=1)
        footprints = (depths / camera.intrinsics[0, 0]) ** 2 * axis_cosines
        pixel_size = vertex_depths.mean() / camera.intrinsics[0, 0]
        silhouette_distances = pixel_size * ndimage.distance_transform_edt(face_image == NO_FACE)
        return DepthMap(projection, sample_indices, silhouette_distances, points, normals, cosines, footprints)
