"""The joint term of eq. 1, and fitting a body to 3D keypoints alone."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float
from scipy.spatial.transform import Rotation

from hi4d_jax.body.model import BodyParams, Pose
from hi4d_jax.body.prior import BODY_JOINT_COUNT, get_joint_ranges
from hi4d_jax.config import Weights
from hi4d_jax.fitting.least_squares import Quadratic, compute_robust_cost, make_geometric_schedule
from hi4d_jax.fitting.parametric_cloud import ParametricPointCloud

MARKER_COUNT = BODY_JOINT_COUNT + 11
"""The points of `make_keypoint_cloud`: joints, then face and foot vertices. Every layout is stored in this order."""
UNUSED_KEYPOINT = -1  # a detector's neck, mid-hip and head top correspond to no point of the body model
_COCO_MARKERS = (22, 24, 23, 26, 25, 16, 17, 18, 19, 20, 21, 1, 2, 4, 5, 7, 8)
_FOOT_MARKERS = tuple(range(27, 33))
_OPENPOSE_UPPER_BODY = (22, UNUSED_KEYPOINT, 17, 19, 21, 16, 18, 20)
_OPENPOSE_LEGS_AND_FACE = (2, 5, 8, 1, 4, 7, 23, 24, 25, 26)
LAYOUTS = {
    "COCO-17": _COCO_MARKERS,
    "BODY_25B": (*_COCO_MARKERS, UNUSED_KEYPOINT, UNUSED_KEYPOINT, *_FOOT_MARKERS),
    "BODY_25": (*_OPENPOSE_UPPER_BODY, UNUSED_KEYPOINT, *_OPENPOSE_LEGS_AND_FACE, *_FOOT_MARKERS),
    "COCO-18": (*_OPENPOSE_UPPER_BODY, *_OPENPOSE_LEGS_AND_FACE),
    "HALPE_26": (*_COCO_MARKERS, *3 * [UNUSED_KEYPOINT], 27, 30, 28, 31, 29, 32),  # left and right feet alternate
    "COCO-133": (*_COCO_MARKERS, *_FOOT_MARKERS, *110 * [UNUSED_KEYPOINT]),  # 68 on the face, and 21 on each hand
}
"""The marker index of each keypoint, by layout name."""
HIP_MARKERS = [1, 2]
HIP_WEIGHT = 0.2  # detected hips are further apart than the hip joints, but nothing else constrains the pelvis
TORSO_MARKERS = [1, 2, 16, 17]
TYPICAL_KEYPOINT_ERROR = 0.04  # metres
TYPICAL_KEYPOINT_COUNT = 20
MIN_KEYPOINT_COUNT = 6


@struct.dataclass
class Keypoints:
    """One person's 3D keypoints, in marker order."""

    points: Float[Array, "markers 3"]
    """World coordinates in metres. Zero where the confidence is zero."""
    confidence: Float[Array, " markers"]
    """From 0 (not detected) to 1."""

    @classmethod
    def from_joints(cls, joints: np.ndarray) -> Self:
        """Make keypoints of confidence 1 from the first 22 of (joints, 3) positions, with no face or foot markers."""
        padding = MARKER_COUNT - BODY_JOINT_COUNT
        points = np.pad(joints[:BODY_JOINT_COUNT], ((0, padding), (0, 0)))
        confidence = np.pad(np.ones(BODY_JOINT_COUNT), (0, padding))
        return cls(jnp.asarray(points, jnp.float32), jnp.asarray(confidence, jnp.float32))

    @property
    def detected_points(self) -> np.ndarray:
        """The points whose confidence is positive, (detected, 3), on the host."""
        return np.asarray(self.points, float)[np.asarray(self.confidence) > 0]


def _compute_residuals(markers: ParametricPointCloud, params: BodyParams, keypoints: Keypoints) -> tuple[Array, Array]:
    """Compute the (markers, 3) offsets from the keypoints to the posed markers, and their (markers,) weights."""
    points = markers.apply_pose(params).points
    marker_weights = keypoints.confidence.at[jnp.array(HIP_MARKERS)].multiply(HIP_WEIGHT)
    return points - keypoints.points[: len(points)], marker_weights[: len(points)] / TYPICAL_KEYPOINT_COUNT


def linearize_keypoint_term(
    markers: ParametricPointCloud, params: BodyParams, keypoints: Keypoints, weight: ArrayLike, scale: ArrayLike
) -> Quadratic:
    """Compute the Gauss-Newton approximation of E_J in eq. 1, under the Cauchy loss.

    Args:
        markers: The body's keypoint cloud.
        params: The pose and shape at which to linearize.
        keypoints: The targets.
        weight: The weight of the term.
        scale: The scale of the loss in metres. `TYPICAL_KEYPOINT_ERROR` is its lower bound.
    """
    residuals, marker_weights = _compute_residuals(markers, params, keypoints)
    marker_weights *= weight / (jnp.maximum(scale, TYPICAL_KEYPOINT_ERROR) ** 2 + (residuals**2).sum(1))
    count = len(residuals)
    jacobian = markers.compute_jacobian(params, jnp.repeat(jnp.arange(count), 3), jnp.tile(jnp.eye(3), (count, 1)))
    return Quadratic.from_residuals(jacobian, residuals.ravel(), jnp.repeat(marker_weights, 3))


def compute_keypoint_energy(
    markers: ParametricPointCloud, params: BodyParams, keypoints: Keypoints
) -> Float[Array, ""]:
    """Compute the unweighted E_J of eq. 1, under the robust loss at the scale `TYPICAL_KEYPOINT_ERROR`."""
    residuals, marker_weights = _compute_residuals(markers, params, keypoints)
    return (marker_weights * compute_robust_cost((residuals**2).sum(1), TYPICAL_KEYPOINT_ERROR)).sum()


@jax.jit
def refine_to_keypoints(
    markers: ParametricPointCloud, params: BodyParams, keypoints: Keypoints, weights: Weights
) -> BodyParams:
    """Minimize E_J and the priors over pose and shape, starting from `params` and annealing the scale of the loss."""

    def apply_step(params: BodyParams, scale: Array) -> tuple[BodyParams, None]:
        energy = linearize_keypoint_term(markers, params, keypoints, 1.0, scale)
        return markers.take_step(params, energy, weights, weights.shape_prior), None

    return jax.lax.scan(apply_step, params, make_geometric_schedule(0.3, TYPICAL_KEYPOINT_ERROR / 2, 40))[0]


def fit_keypoints(markers: ParametricPointCloud, keypoints: Keypoints, weights: Weights) -> BodyParams:
    """Fit pose and shape to keypoints with no initial guess: align the relaxed pose's torso rigidly, then refine."""
    joint_count, _, shape_count = markers.joint_directions.shape
    rotations, betas = jnp.asarray(get_joint_ranges(joint_count).relaxed), jnp.zeros(shape_count)
    source = np.asarray(markers.apply_pose(BodyParams(Pose(rotations, jnp.zeros(3)), betas)).points, float)
    target, marker_weights = (np.array(x[: len(source)], float) for x in (keypoints.points, keypoints.confidence))
    marker_weights[TORSO_MARKERS] *= 30
    source_centroid, target_centroid = (np.average(x, axis=0, weights=marker_weights) for x in (source, target))
    rotation = Rotation.align_vectors(target - target_centroid, source - source_centroid, marker_weights)[0]
    translation = target_centroid - source[0] - rotation.apply(source_centroid - source[0])
    initial_pose = Pose(rotations.at[0].set(rotation.as_rotvec()), jnp.asarray(translation, jnp.float32))
    return refine_to_keypoints(markers, BodyParams(initial_pose, betas), keypoints, weights)
