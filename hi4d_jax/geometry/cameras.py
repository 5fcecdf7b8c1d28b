"""Calibrated cameras, in OpenCV's conventions: +Z forward, +Y down, and pixel centres at integer coordinates."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hi4d_jax.geometry.distortion import compute_radial_profile, distort_points, undistort_points


@dataclass(frozen=True)
class Camera:
    """A pinhole camera with lens distortion."""

    name: str
    intrinsics: np.ndarray
    """(3, 3), in pixels."""
    camera_from_world: np.ndarray
    """(3, 4): the rotation and translation from world to camera coordinates."""
    size: tuple[int, int]
    """The image width and height in pixels."""
    distortion: np.ndarray = field(default_factory=lambda: np.zeros(5))
    """The 5, 8, 12 or 14 coefficients of the stored images, in OpenCV's order. Zero if they are undistorted."""

    @property
    def center(self) -> np.ndarray:
        """The centre of projection in world coordinates, (3,)."""
        return -np.linalg.solve(self.camera_from_world[:, :3], self.camera_from_world[:, 3])

    def to_camera(self, points: np.ndarray) -> np.ndarray:
        """Transform (..., 3) points from world to camera coordinates."""
        return points @ self.camera_from_world[:, :3].T + self.camera_from_world[:, 3]

    @cached_property
    def _radial_profile(self) -> tuple[np.ndarray, np.ndarray]:
        return compute_radial_profile(self.distortion)

    def is_in_valid_field(self, points: np.ndarray) -> np.ndarray:
        """Test which (..., 3) world points lie in the cone about the optical axis where the lens model is one-to-one.

        `project_points` can map a point outside it into the image. Without distortion, it is all positive depths.
        """
        points_camera = self.to_camera(points)
        if not self.distortion.any():
            return points_camera[..., 2] > 0
        max_radius = self._radial_profile[0][-1]
        return np.linalg.norm(points_camera[..., :2], axis=-1) < max_radius * points_camera[..., 2]

    def project_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Project (..., 3) world points to (..., 2) pixels (column, row) and (...,) depths along the optical axis."""
        points_camera = self.to_camera(points)
        depth = points_camera[..., 2:]
        plane = points_camera[..., :2] / np.where(np.abs(depth) < 1e-9, 1e-9, depth)
        if self.distortion.any():
            plane = distort_points(plane, self.distortion)
        return plane @ self.intrinsics[:2, :2].T + self.intrinsics[:2, 2], depth[..., 0]

    def compute_rays(self, pixels: np.ndarray) -> np.ndarray:
        """Compute the (..., 3) world directions through (..., 2) pixels, scaled to a depth of 1.

        A pixel that the lens model cannot produce gives a direction at the edge of the valid field of view.
        """
        plane = (pixels - self.intrinsics[:2, 2]) @ np.linalg.inv(self.intrinsics[:2, :2]).T
        if self.distortion.any():
            plane = undistort_points(plane, self.distortion, self._radial_profile)
        return np.concatenate([plane, np.ones_like(plane[..., :1])], -1) @ self.camera_from_world[:, :3]


def make_look_at_camera(name: str, eye: np.ndarray, target: np.ndarray, focal: float, size: tuple[int, int]) -> Camera:
    """Make a camera at `eye` that faces `target` with no roll, in a +Y-up world. `focal` is in pixels."""
    forward = (target - eye) / np.linalg.norm(target - eye)
    right = np.cross(forward, [0, 1, 0])
    right /= np.linalg.norm(right)
    rotation = np.array([right, np.cross(forward, right), forward])
    intrinsics = np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]])
    return Camera(name, intrinsics, np.c_[rotation, -rotation @ eye], size)
