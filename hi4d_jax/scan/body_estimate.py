"""A coarse body fit to a scan of unknown orientation, for the detection of the up axis and of the unit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hi4d_jax.body.model import BodyParams, Pose, make_body_mesh, pose_body
from hi4d_jax.fitting.registration import Registrar, RegistrationTarget
from hi4d_jax.mesh.triangle_mesh import Mesh, normalize_vectors

PELVIS, ANKLES, NECK, HEAD = 0, [7, 8], 12, 15


@dataclass(frozen=True)
class BodyEstimate:
    """Measures of the body that best fits a scan."""

    direction: np.ndarray
    """(3,) unit vector from the feet towards the head, in the scan's axes."""
    stature: float
    """The height of the body when it stands straight, in metres."""
    fit_mm: float
    """The mean distance from the scan to the body."""
    is_prop: bool
    """Whether the body had to contort to fill the scan."""


type BodyEstimator = Callable[[Mesh], BodyEstimate]


def estimate_body(registrar: Registrar, mesh: Mesh) -> BodyEstimate:
    """Register one body to a connected scan in metres. Of people who touch, it follows one and ignores the others."""
    # Registration starts from both directions of the scan's principal axis, so any orientation works.
    result = registrar.register_scan(RegistrationTarget(Mesh(mesh.vertices - mesh.center, mesh.faces)), None, slice(1))
    joints = np.asarray(pose_body(registrar.body, result.fit.betas, result.fit.pose)[1], float)
    # The spine has extra weight because the feet of a seated person lie far in front of the head.
    direction = joints[HEAD] - joints[ANKLES].mean(0) + (joints[NECK] - joints[PELVIS]) / 2
    rest_params = BodyParams(Pose.from_arrays(np.zeros_like(joints)), result.fit.betas)
    stature = float(np.ptp(make_body_mesh(registrar.body, rest_params).vertices[:, 1]))
    return BodyEstimate(normalize_vectors(direction), stature, result.measures["fit_mm"], result.is_prop)
