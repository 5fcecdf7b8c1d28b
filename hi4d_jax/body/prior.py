"""Pose priors: a built-in table of relaxed angles and joint limits, and a Gaussian mixture that users may supply.

Angles are components of SMPL's rotation vectors, in radians. X points to the body's left, Y up and Z forward.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from hi4d_jax.geometry.linear import einsum

MIRROR_SIGNS = np.array([1, -1, -1])
LIMIT_STIFFNESS = 10.0  # per radian past a limit, in standard deviations
UNLIMITED_ANGLE = 1e3
BODY_JOINT_COUNT = 22  # up to the wrists, every model has SMPL's joints
MODEL_FAMILIES = {24: "SMPL", 52: "SMPL-H", 55: "SMPL-X"}
FINGER_STIFFNESS = 3.0  # scans blur fingers together, so they need a stronger prior than other joints

# (joint, or left and right joints): for X, Y and Z, the (minimum, maximum) angle of the left or only joint.
BODY_RANGES = {
    (1, 2): ((-2.3, 0.6), (-0.8, 0.8), (-0.5, 1.1)),  # hips
    (4, 5): ((-0.1, 2.6), (-0.3, 0.3), (-0.15, 0.15)),  # knees
    (7, 8): ((-0.6, 0.9), (-0.5, 0.5), (-0.4, 0.4)),  # ankles
    (10, 11): ((-0.6, 0.2), (-0.1, 0.1), (-0.1, 0.1)),  # toes
    (3,): ((-0.4, 0.7), (-0.35, 0.35), (-0.35, 0.35)),  # spine
    (6,): ((-0.3, 0.5), (-0.35, 0.35), (-0.3, 0.3)),
    (9,): ((-0.3, 0.4), (-0.3, 0.3), (-0.25, 0.25)),
    (12,): ((-0.5, 0.6), (-0.6, 0.6), (-0.4, 0.4)),  # neck
    (15,): ((-0.6, 0.6), (-0.8, 0.8), (-0.4, 0.4)),  # head
    (13, 14): ((-0.3, 0.3), (-0.5, 0.4), (-0.4, 0.5)),  # collars
    (16, 17): ((-1.7, 1.4), (-2.0, 1.0), (-1.6, 1.3)),  # shoulders
    (18, 19): ((-0.7, 0.7), (-2.6, 0.15), (-0.5, 0.5)),  # elbows
    (20, 21): ((-1.5, 1.5), (-0.6, 0.6), (-1.1, 1.1)),  # wrists
}
SMPL_HAND_RANGE = ((-0.15, 0.15), (-0.15, 0.15), (-1.2, 0.3))
KNUCKLE_RANGE, PHALANX_RANGE = ((-0.2, 0.2), (-0.35, 0.35), (-1.6, 0.4)), ((-0.1, 0.1), (-0.1, 0.1), (-1.7, 0.1))
THUMB_RANGE = ((-0.6, 1.2), (-0.7, 0.7), (-0.7, 0.7))
HAND_RANGES = 4 * (KNUCKLE_RANGE, PHALANX_RANGE, PHALANX_RANGE) + 3 * (THUMB_RANGE,)
FIXED_JOINT_RANGE = 3 * ((-0.01, 0.01),)  # the jaw and the eyes
RELAXED_ANGLES = {(16, 17): (0, -0.2, -1.0), (18, 19): (0, -0.4, 0), (4, 5): (0.1, 0, 0)}

ARMS = ((16, 18, 20), (17, 19, 21))
"""Shoulder, elbow and wrist."""
LIMBS = ((16, 18), (17, 19), (1, 4), (2, 5))
"""The proximal joint and the hinge of each arm and leg."""


@dataclass(frozen=True)
class JointRanges:
    """The limits and the mean (`relaxed`) of every angle, each (joints, 3)."""

    low: np.ndarray
    high: np.ndarray
    relaxed: np.ndarray
    stiffness: np.ndarray
    """The reciprocal of each angle's standard deviation."""


@struct.dataclass
class GaussianMixture:
    """SMPLify's prior, over the first angles after the root's."""

    means: Float[Array, "components angles"]
    precisions: Float[Array, "components angles angles"]
    costs: Float[Array, " components"]
    """Twice the negative log of each weighted component at its mean, minus the minimum of these."""

    @classmethod
    def from_moments(cls, means: np.ndarray, covariances: np.ndarray, weights: np.ndarray, joint_count: int) -> Self:
        """Builds the prior for a body model of `joint_count` joints.

        Models with fingers use the marginal over the joints that they share with SMPL.

        Args:
            means: (components, angles).
            covariances: (components, angles, angles).
            weights: (components,) mixture weights.
            joint_count: A key of MODEL_FAMILIES.
        """
        angles = 3 * ((joint_count if MODEL_FAMILIES[joint_count] == "SMPL" else BODY_JOINT_COUNT) - 1)
        covariances = covariances[:, :angles, :angles]
        costs = np.linalg.slogdet(covariances)[1] - 2 * np.log(weights)
        parts = means[:, :angles], np.linalg.inv(covariances), costs - costs.min()
        return cls(*(jnp.asarray(part, jnp.float32) for part in parts))


def make_symmetric_pose(angles: dict, joint_count: int) -> np.ndarray:
    """Returns (joint_count, 3) rotations from {(joint,): angles} and {(left, right): angles of the left joint}."""
    pose = np.zeros((joint_count, 3), np.float32)
    for joint_indices, value in angles.items():
        pose[list(joint_indices)] = np.array([value, MIRROR_SIGNS * value])[: len(joint_indices)]
    return pose


def _get_hand_and_face_ranges(joint_count: int) -> dict:
    if MODEL_FAMILIES[joint_count] == "SMPL":
        return {(22, 23): SMPL_HAND_RANGE}
    left = joint_count - 2 * len(HAND_RANGES)
    fingers = {(left + k, left + len(HAND_RANGES) + k): limits for k, limits in enumerate(HAND_RANGES)}
    return fingers | {(joint,): FIXED_JOINT_RANGE for joint in range(BODY_JOINT_COUNT, left)}


@cache
def get_joint_ranges(joint_count: int) -> JointRanges:
    """Returns the built-in ranges for `joint_count`, a key of MODEL_FAMILIES. The arrays are cached: do not mutate."""
    table = BODY_RANGES | _get_hand_and_face_ranges(joint_count)
    limits = np.array(
        [make_symmetric_pose({k: np.array(v)[:, end] for k, v in table.items()}, joint_count) for end in (0, 1)]
    )
    limits[:, 0] = [[-UNLIMITED_ANGLE], [UNLIMITED_ANGLE]]
    stiffness = 4 / np.ptp(limits, axis=0)
    stiffness[BODY_JOINT_COUNT:] *= 1 if MODEL_FAMILIES[joint_count] == "SMPL" else FINGER_STIFFNESS
    return JointRanges(limits.min(0), limits.max(0), make_symmetric_pose(RELAXED_ANGLES, joint_count), stiffness)


def compute_pose_prior(
    rotations: Float[Array, "joints 3"], mixture: GaussianMixture | None
) -> tuple[Float[Array, ""], Float[Array, " angles"], Float[Array, "angles angles"]]:
    """Returns the pose energy of eq. 1 and 5, half its gradient and half its Hessian, over the flattened angles.

    The nearest component of `mixture` replaces the built-in Gaussian on the angles that it covers. The joint limits
    apply in both cases.
    """
    ranges = get_joint_ranges(len(rotations))
    center, precision, cost = jnp.ravel(ranges.relaxed), jnp.diag(ranges.stiffness.ravel() ** 2), jnp.zeros(())
    if mixture is not None:
        mixture_angles = slice(3, 3 + mixture.means.shape[1])
        offsets = rotations.ravel()[mixture_angles] - mixture.means
        best = (einsum("ka,kab,kb->k", offsets, mixture.precisions, offsets) + mixture.costs).argmin()
        center, cost = center.at[mixture_angles].set(mixture.means[best]), mixture.costs[best]
        precision = precision.at[mixture_angles, mixture_angles].set(mixture.precisions[best])
    offset = rotations.ravel() - center
    gradient = einsum("ab,b->a", precision, offset)
    excess = (rotations - jnp.clip(rotations, ranges.low, ranges.high)).ravel()
    limit_weight = LIMIT_STIFFNESS**2 * (excess != 0)
    return (
        cost + (offset * gradient + limit_weight * excess**2).sum(),
        gradient + limit_weight * excess,
        precision + jnp.diag(limit_weight),
    )


@cache
def make_limb_library(joint_count: int, count: int) -> np.ndarray:
    """Returns (limbs, count, joint_count, 3) rotations that sample the range of each limb, with other joints zero."""
    ranges = get_joint_ranges(joint_count)
    samples = np.random.default_rng(0).uniform(ranges.low, ranges.high, (count, joint_count, 3))
    library = np.zeros((len(LIMBS), count, joint_count, 3), np.float32)
    for poses, (proximal, hinge) in zip(library, LIMBS, strict=True):
        axis = np.argmax(ranges.high[hinge] - ranges.low[hinge])
        poses[:, proximal], poses[:, hinge, axis] = samples[:, proximal], samples[:, hinge, axis]
    return library
