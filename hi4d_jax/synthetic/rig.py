"""Capture with a rig of simulated depth cameras. It shares no model of fusion or visibility with the tracker."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from hi4d_jax.geometry.cameras import Camera, make_look_at_camera
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.synthetic.compression import compress_people
from hi4d_jax.synthetic.depth_maps import DepthCamera
from hi4d_jax.synthetic.fusion import fuse_depth_maps

RIG_RADIUS = 3.5  # metres
RIG_TARGET = np.array([0, 0.9, 0])  # metres
FIRST_AZIMUTH = 0.3  # radians, so that no camera is aligned with the axes of a scene
FOCAL_LENGTH = 500  # pixels, which are 7 mm wide at the target


@dataclass(frozen=True)
class RigSpec:
    """Cameras at even azimuths on a cylinder around the Y axis."""

    camera_count: int
    heights: tuple[float, ...]
    """Metres above the floor. Consecutive cameras cycle through them."""
    max_incidence: float
    """Radians between a ray and the normal, above which a pixel is invalid."""
    noise_stddev: float
    """Metres of depth noise, at normal incidence."""
    calibration_stddev: float
    """Metres of error along each axis that a camera's position causes at the target, and likewise its orientation."""


RIG_PRESETS = {
    "sparse": RigSpec(10, (0.3, 3.2), np.radians(60), noise_stddev=0.0015, calibration_stddev=0.0007),
    "dense": RigSpec(32, (0.2, 2.4, 1.2, 4.0), np.radians(72), noise_stddev=0.0007, calibration_stddev=0.0003),
}


def _perturb_extrinsics(camera: Camera, stddev: float, rng: np.random.Generator) -> Camera:
    camera_from_world = (
        Rotation.from_rotvec(rng.normal(0, stddev / RIG_RADIUS, 3)).as_matrix() @ camera.camera_from_world
    )
    camera_from_world[:, 3] += rng.normal(0, stddev, 3)
    return replace(camera, camera_from_world=camera_from_world)


@dataclass(frozen=True)
class DepthRig:
    """Depth cameras whose poses and calibration errors are fixed for a whole clip."""

    cameras: tuple[DepthCamera, ...]

    @classmethod
    def from_spec(cls, spec: RigSpec, rng: np.random.Generator) -> Self:
        """Position the cameras, and sample their calibration errors from `rng`."""
        cameras = []
        for index in range(spec.camera_count):
            azimuth, height = (
                FIRST_AZIMUTH + 2 * np.pi * index / spec.camera_count,
                spec.heights[index % len(spec.heights)],
            )
            eye = np.array([RIG_RADIUS * np.sin(azimuth), height, RIG_RADIUS * np.cos(azimuth)])
            camera = make_look_at_camera(str(index), eye, RIG_TARGET, FOCAL_LENGTH, (FOCAL_LENGTH, FOCAL_LENGTH))
            calibrated_camera = _perturb_extrinsics(camera, spec.calibration_stddev, rng)
            cameras.append(DepthCamera(camera, calibrated_camera, spec.max_incidence, spec.noise_stddev))
        return cls(tuple(cameras))

    def simulate_capture(
        self, people: Sequence[Mesh], cell: float, rng: np.random.Generator
    ) -> tuple[Mesh, list[Mesh]]:
        """Reconstruct one scan of several people from their depth maps.

        Args:
            people: Closed meshes inside the rig, which may intersect. Their lowest vertex is on the floor.
            cell: The cell size of the meshing grids, in metres.
            rng: The source of the grid offsets and the depth noise.

        Returns:
            The fused scan, and the ground-truth surface of each person after compression by the others.
        """
        instances = compress_people(people, cell, rng)
        scene = concatenate_meshes(instances)
        depth_maps = [camera.render_depth_map(scene, rng) for camera in self.cameras]
        return fuse_depth_maps(depth_maps, scene.vertices[:, 1].min(), cell, rng), instances
