"""Conversion between the source coordinates of scans and internal coordinates.

Internal coordinates are in metres, have +Y up, and are near the origin, where float32 is precise enough.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.mesh.triangle_mesh import Mesh

UNIT_NAMES = {1.0: "metres", 0.01: "centimetres", 0.001: "millimetres"}
UP_ROTATIONS = {
    "y": np.eye(3),
    "z": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
    "x": np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]),
    "-y": np.array([[1.0, 0, 0], [0, -1, 0], [0, 0, -1]]),
    "-z": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "-x": np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
}
"""For each source up axis, the rotation from source axes to internal axes. Its row 1 is that axis."""


@dataclass(frozen=True)
class CoordinateSystem:
    """The source coordinates of a clip."""

    unit: float = 1.0
    """Metres per source unit."""
    up: str = "y"
    """The source up axis, a key of `UP_ROTATIONS`."""
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    """The offset of the internal origin from the source origin, in metres along internal axes."""

    def to_internal(self, points: np.ndarray) -> np.ndarray:
        """Convert (..., 3) points from source to internal coordinates."""
        return self.unit * np.asarray(points, float) @ UP_ROTATIONS[self.up].T - self.origin

    def outward(self, points: np.ndarray) -> np.ndarray:
        """Convert (..., 3) points from internal to source coordinates. This is the inverse of `to_internal`."""
        return (np.asarray(points, float) + self.origin) @ UP_ROTATIONS[self.up] / self.unit

    def mesh_to_internal(self, mesh: Mesh) -> Mesh:
        """Convert a mesh from source to internal coordinates."""
        return Mesh(self.to_internal(mesh.vertices), mesh.faces)

    def mesh_to_source(self, mesh: Mesh) -> Mesh:
        """Convert a mesh from internal to source coordinates."""
        return Mesh(self.outward(mesh.vertices), mesh.faces)

    def root_to_internal(
        self, rotation: np.ndarray, translation: np.ndarray, pelvis: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Convert a body's root transform from source to internal axes.

        Args:
            rotation: (3,) axis-angle `global_orient`.
            translation: (3,) `transl`, in metres whatever the source unit.
            pelvis: (3,) rest position of the pelvis joint, which is the centre of rotation.

        Returns:
            The converted rotation and translation.
        """
        composed = Rotation.from_matrix(UP_ROTATIONS[self.up]) * Rotation.from_rotvec(np.array(rotation, float))
        return composed.as_rotvec(), replace(self, unit=1.0).to_internal(translation + pelvis) - pelvis

    def root_to_source(
        self, rotation: np.ndarray, translation: np.ndarray, pelvis: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Convert a body's root transform from internal to source axes. This is the inverse of `root_to_internal`."""
        composed = Rotation.from_matrix(UP_ROTATIONS[self.up].T) * Rotation.from_rotvec(np.array(rotation, float))
        return composed.as_rotvec(), replace(self, unit=1.0).outward(translation + pelvis) - pelvis

    def camera_to_internal(self, camera: Camera) -> Camera:
        """Convert a camera's extrinsics from source to internal coordinates."""
        rotation = camera.camera_from_world[:, :3] @ UP_ROTATIONS[self.up].T
        return replace(camera, camera_from_world=np.c_[rotation, -rotation @ self.to_internal(camera.center)])
