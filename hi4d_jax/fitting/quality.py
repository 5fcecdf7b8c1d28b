"""Quality measures of a registration that need no ground truth.

Loose clothes raise the energy as much as a wrong pose does, so each known failure mode has its own measure.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from hi4d_jax.body.model import BodyParams
from hi4d_jax.body.prior import BODY_JOINT_COUNT, compute_pose_prior
from hi4d_jax.fitting.correspondences import Correspondences
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.geometry.point_cloud import compute_squared_distances
from hi4d_jax.geometry.skinning import compute_descendant_matrix, transform_points

MAX_INLIER_DISTANCE = 0.05  # metres from the scan to the body
MISSED_PART_DISTANCE = 0.15  # metres from the scan to the body
MAX_ALIGNED_DISTANCE = 0.02  # metres from the body to the scan
MIN_NORMAL_COSINE = 0.3
LOWER_LIMB_JOINTS = [4, 5, 12, 18, 19]  # knees, neck and elbows, each with its descendants
EXTREMITY_JOINTS = [7, 8, 15, 20, 21]  # feet, head and hands
HIP_JOINTS, KNEE_JOINTS = np.array([1, 2]), np.array([4, 5])
MIN_THIGH_DISTANCE = 0.08  # metres between the two thigh bones

# The keys are stored in the `why` column of a registration's table.
QUALITY_LIMITS = {
    "unexplained": 0.28,  # fraction of the scan: about 1/6 with a wide skirt, and 1/3 with a second person
    "odd shape": 7.0,  # standard deviations
    "missed part": 0.032,  # fraction of the scan
    "limb outside": 0.15,  # fraction of the limb
    "hand, foot or head astray": 0.58,  # fraction of the extremity
    "contorted": 130.0,  # energy of the default prior: a body that faces backwards must exceed its joint limits
    "legs through each other": 0.0,  # metres
}
CLOTHING_FAULTS = {"missed part", "hand, foot or head astray"}
"""The limits that a gown or long hair can exceed in a correct registration."""


def measure_registration(cloud: SkinnedPointCloud, fit: BodyParams, matches: Correspondences) -> dict[str, Array]:
    """Compute the quality measures of one person's registration.

    Args:
        cloud: The body's canonical surface, with the shape of `fit`.
        fit: The fitted pose and shape.
        matches: Correspondences between the posed `cloud` and the scan.

    Returns:
        A scalar for each key of QUALITY_LIMITS, and "fit_mm", the mean scan-to-body distance in millimetres.
    """
    to_body, to_scan = jnp.abs(matches.to_model.distance), matches.to_scan.distance[0]

    def compute_max_fraction(mask: Array, joints: list[int]) -> Array:
        part_weights = cloud.weights[: len(mask)] @ compute_descendant_matrix(cloud.skeleton.parents)[joints].T
        return ((mask[:, None] * part_weights).sum(0) / part_weights.sum(0)).max()

    joints = transform_points(cloud.skeleton.compute_rest_transforms(fit.pose), cloud.skeleton.joints)
    left_thigh, right_thigh = jnp.linspace(joints[HIP_JOINTS], joints[KNEE_JOINTS], 16, axis=1)
    is_misaligned = (jnp.abs(to_scan) > MAX_ALIGNED_DISTANCE) | (matches.to_scan.normal_cosine[0] < MIN_NORMAL_COSINE)
    thigh_distance = jnp.sqrt(compute_squared_distances(left_thigh, right_thigh).min())
    return {
        "fit_mm": 1e3 * to_body.mean(),
        "unexplained": (to_body > MAX_INLIER_DISTANCE).mean(),
        "odd shape": jnp.abs(fit.betas).max(),
        "missed part": (to_body > MISSED_PART_DISTANCE).mean(),
        "limb outside": compute_max_fraction(to_scan > MAX_ALIGNED_DISTANCE, LOWER_LIMB_JOINTS),
        "hand, foot or head astray": compute_max_fraction(is_misaligned, EXTREMITY_JOINTS),
        "contorted": compute_pose_prior(fit.pose.rotations.at[BODY_JOINT_COUNT:].set(0), None)[0],
        "legs through each other": MIN_THIGH_DISTANCE - thigh_distance,
    }
