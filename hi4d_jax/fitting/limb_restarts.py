"""Multi-start pose optimisation of one limb, towards scan points that no other surface explains."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hi4d_jax.body.model import Pose
from hi4d_jax.body.prior import LIMBS, make_limb_library
from hi4d_jax.fitting.correspondences import PIN_WEIGHT, UNPINNED, ScanSamples
from hi4d_jax.fitting.least_squares import compute_robust_cost, make_geometric_schedule
from hi4d_jax.fitting.pose_energy import COMPARISON_SCALE, PoseProblem, compute_pose_energy, minimize_pose_energy
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.geometry.point_cloud import PointCloud, compute_squared_distances
from hi4d_jax.geometry.skinning import compute_descendant_matrix

COARSE_POINT_COUNT = 1024  # per person
LIBRARY_POSE_COUNT = 1024
LIMB_POINT_COUNT = 48
TARGET_POINT_COUNT = 160
PROPOSAL_COUNT = 4
PROPOSAL_SCALE = 0.05  # metres
MIN_PROPOSAL_DISTANCE = 0.09  # metres between two proposals, root mean square over the limb
NORMAL_SCALE = 0.04  # metres
REFINEMENT_STEP_COUNT = 7


def compute_limb_joint_masks(parents: tuple[int, ...]) -> np.ndarray:
    """Return a (limbs, joints) matrix that is 1 for the joints of each of LIMBS."""
    return compute_descendant_matrix(parents)[[upper_joint for upper_joint, _ in LIMBS]]


def _make_search_features(cloud: PointCloud) -> Float[Array, "... 6"]:
    return jnp.concatenate([cloud.points, NORMAL_SCALE * cloud.normals], axis=-1)


def propose_limb_poses(
    clouds: SkinnedPointCloud, poses: Pose, scan: ScanSamples, person: Array, limb: Array
) -> Float[Array, "proposals joints 3"]:
    """Select distinct library poses of one limb that best cover the scan points which no other surface explains.

    Args:
        clouds: Canonical surfaces, with a leading axis over people.
        poses: The current poses of all people.
        scan: The scan's samples.
        person: Scalar person index.
        limb: Scalar index into LIMBS.

    Returns:
        The person's rotation vectors for each proposal. Only the limb's differ from `poses`.
    """
    cloud, pose = jax.tree.map(lambda x: x[person], (clouds, poses))
    joint_mask = jnp.asarray(compute_limb_joint_masks(cloud.skeleton.parents))[limb]
    is_on_limb = (cloud.weights * joint_mask).sum(-1) > 0.5

    surface_features = _make_search_features(jax.vmap(SkinnedPointCloud.apply_pose)(clouds, poses))
    other_features = surface_features.at[person].add(jnp.where(is_on_limb[:, None], 1e3, 0))  # excludes the limb
    scan_features, pins = _make_search_features(scan.cloud), scan.pin_labels
    is_available = (pins == UNPINNED) | (pins == person)
    is_assignable = (pins == UNPINNED) | (pins == jnp.arange(len(other_features))[:, None])
    other_costs = jnp.where(is_assignable, compute_squared_distances(scan_features, other_features).min(-1), 1.0).min(0)
    sample_weights = jnp.where(pins == person, PIN_WEIGHT, 1.0) * is_available
    targets = jax.lax.top_k(other_costs * sample_weights, TARGET_POINT_COUNT)[1]

    limb_cloud = cloud.extract_subset(jnp.nonzero(is_on_limb, size=LIMB_POINT_COUNT, fill_value=is_on_limb.argmax())[0])
    library = jnp.asarray(make_limb_library(len(joint_mask), LIBRARY_POSE_COUNT))[limb]
    candidates = jnp.where(joint_mask[:, None], library, pose.rotations)
    candidate_features = _make_search_features(
        jax.vmap(lambda rotations: limb_cloud.apply_pose(Pose(rotations, pose.translation)))(candidates)
    )

    def compute_candidate_cost(features: Array) -> Array:
        to_model = jnp.minimum(
            compute_squared_distances(scan_features[targets], features).min(-1), other_costs[targets]
        )
        limb_points, scan_points = features[: LIMB_POINT_COUNT // 3, :3], scan_features[: len(scan_features) // 2, :3]
        to_scan = compute_squared_distances(limb_points, scan_points).min(-1)
        coverage_cost = (sample_weights[targets] * compute_robust_cost(to_model, PROPOSAL_SCALE)).sum()
        return coverage_cost + compute_robust_cost(to_scan, PROPOSAL_SCALE).mean() * is_on_limb.sum() / 2

    costs = jax.lax.map(compute_candidate_cost, candidate_features, batch_size=32)  # distance tables stay in cache

    def select_and_suppress(costs: Array, _: None) -> tuple[Array, Int[Array, ""]]:
        best = costs.argmin()
        is_similar = ((candidate_features - candidate_features[best]) ** 2).sum(-1).mean(-1) < MIN_PROPOSAL_DISTANCE**2
        return jnp.where(is_similar, jnp.inf, costs), best

    return candidates[jax.lax.scan(select_and_suppress, costs, length=PROPOSAL_COUNT)[1]]


def restart_limb(problem: PoseProblem, poses: Pose, person: Array, limb: Array) -> tuple[Pose, Bool[Array, ""]]:
    """Minimise eq. 4 at a coarse resolution, from a limb's current pose and from each proposal.

    Args:
        problem: The inputs of eq. 4. Its sample count is replaced by COARSE_POINT_COUNT.
        poses: The current poses of all people.
        person: Scalar person index.
        limb: Scalar index into LIMBS.

    Returns:
        Poses with leading axes (2, people): the fit from the current pose, then the fit with the lowest energy.
        Also whether that fit started from a proposal.
    """
    clouds = problem.clouds.subsample(COARSE_POINT_COUNT)
    scan = problem.scan.subsample(COARSE_POINT_COUNT * len(poses.rotations))
    problem = replace(problem, clouds=clouds, scan=scan, sample_count=COARSE_POINT_COUNT)
    starts = jnp.concatenate([poses.rotations[person][None], propose_limb_poses(clouds, poses, scan, person, limb)])

    def fit_from_start(rotations: Array) -> tuple[Pose, Array]:
        start = Pose(poses.rotations.at[person].set(rotations), poses.translation)
        scales = make_geometric_schedule(PROPOSAL_SCALE, COMPARISON_SCALE, REFINEMENT_STEP_COUNT)
        fit = minimize_pose_energy(problem, start, scales)
        return fit, compute_pose_energy(problem, fit).value

    fits, energies = jax.lax.map(fit_from_start, starts)
    return jax.tree.map(lambda x: x[jnp.array([0, energies.argmin()])], fits), energies.argmin() > 0
