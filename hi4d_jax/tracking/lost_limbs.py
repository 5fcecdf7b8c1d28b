"""Detection and restart of limbs that tracking has lost."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hi4d_jax.body.model import Pose
from hi4d_jax.body.prior import LIMBS
from hi4d_jax.fitting.correspondences import PIN_WEIGHT, UNPINNED, ScanSamples, find_correspondences
from hi4d_jax.fitting.limb_restarts import restart_limb
from hi4d_jax.fitting.pose_energy import COMPARISON_SCALE, PoseProblem, compute_pose_energy
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.geometry.point_cloud import compute_squared_distances, find_nearest
from hi4d_jax.geometry.skinning import compute_descendant_matrix, transform_points

SAMPLE_COUNT = 2048  # per person
MAX_INLIER_DISTANCE = 0.035  # metres
MIN_CAVITY_DEPTH = 0.005  # metres inside an avatar: scan samples there are a mouth or a sleeve's lining, not a limb
MIN_OUTLIER_AREA = 0.004  # square metres of unexplained scan: about a fifth of a hand
MIN_UNSUPPORTED_FRACTION = 0.15  # of the lower limb
MAX_LIMB_REACH = 0.95  # metres from a shoulder or hip
MIN_ENERGY_DECREASE = 0.005  # without this margin, occluded limbs would jump between equivalent poses


def score_lost_limbs(clouds: SkinnedPointCloud, poses: Pose, scan: ScanSamples) -> Float[Array, "people limbs"]:
    """Return the fraction of each lower limb that matches no scan sample, or 0 if no outliers are within its reach."""
    surfaces = jax.vmap(SkinnedPointCloud.apply_pose)(clouds, poses)
    matches = find_correspondences(surfaces, scan, SAMPLE_COUNT, COMPARISON_SCALE)
    samples = scan.subsample(len(matches.labels))
    union_distance = jax.lax.map(lambda surface: find_nearest(surface, samples.cloud).distance, surfaces).min(0)
    is_cavity = union_distance < -MIN_CAVITY_DEPTH
    is_outlier = matches.to_model.compute_cost(COMPARISON_SCALE) > MAX_INLIER_DISTANCE**2
    is_outlier &= ~is_cavity | (samples.pin_labels != UNPINNED)
    evidence = 1 if surfaces.evidence is None else surfaces.evidence[matches.labels, matches.to_model.index]
    sample_weights = jnp.where(samples.pin_labels == UNPINNED, evidence, PIN_WEIGHT)
    outlier_areas = is_outlier * samples.cloud.spacing**2 * sample_weights

    upper_joints, hinge_joints = (jnp.array(joints) for joints in zip(*LIMBS, strict=True))
    joints = jax.vmap(lambda skeleton, pose: transform_points(skeleton.compute_rest_transforms(pose), skeleton.joints))(
        clouds.skeleton, poses
    )
    is_reachable = compute_squared_distances(joints[:, upper_joints], samples.cloud.points) < MAX_LIMB_REACH**2
    reachable_area = (is_reachable * outlier_areas).sum(-1)

    descendants = jnp.asarray(compute_descendant_matrix(clouds.skeleton.parents))
    lower_limb_weights = clouds.weights[:, : SAMPLE_COUNT // 2] @ descendants[hinge_joints].T
    is_unsupported = matches.to_scan.compute_cost(COMPARISON_SCALE) > COMPARISON_SCALE**2
    unsupported_fraction = (lower_limb_weights * is_unsupported[..., None]).sum(1) / lower_limb_weights.sum(1)
    return jnp.where(reachable_area > MIN_OUTLIER_AREA, unsupported_fraction, 0)


def select_restart(problem: PoseProblem, poses: Pose, fits: Pose) -> Pose:
    """Return the restarted fit if it is better than the baseline by MIN_ENERGY_DECREASE, and otherwise `poses`.

    Only the scan-to-model term and the user's terms count. Under the full energy, a hand that is correctly pressed
    against a person can gain by moving inside them.

    Args:
        problem: The inputs of eq. 4.
        poses: The poses before the restart.
        fits: The baseline and the restarted fit from `restart_limb`, with leading axes (2, people).
    """
    weights = replace(problem.weights, model_to_scan=0, penetration=0, pose_prior=0)
    problem = replace(problem, weights=weights, sample_count=2 * SAMPLE_COUNT)
    baseline_energy, restart_energy = jax.lax.map(lambda fit: compute_pose_energy(problem, fit).value, fits)
    is_better = restart_energy < baseline_energy - MIN_ENERGY_DECREASE
    return jax.tree.map(lambda fit, pose: jnp.where(is_better, fit[1], pose), fits, poses)


def reinitialize_lost_limbs(problem: PoseProblem, poses: Pose, max_restart_count: int) -> tuple[Pose, Int[Array, ""]]:
    """Restart up to `max_restart_count` lost limbs, in order of decreasing `score_lost_limbs`.

    Returns:
        The new poses, and the number of accepted restarts.
    """

    def should_continue(carry: tuple) -> Array:
        _, is_tried, _, was_lost = carry
        return was_lost & (is_tried.sum() < max_restart_count)

    def restart_worst_limb(carry: tuple) -> tuple:
        poses, is_tried, accepted_count, _ = carry
        scores = jnp.where(is_tried, 0, score_lost_limbs(problem.clouds, poses, problem.scan))
        person, limb = jnp.unravel_index(scores.argmax(), scores.shape)
        is_lost = scores.max() > MIN_UNSUPPORTED_FRACTION
        new_poses = jax.lax.cond(
            is_lost,
            lambda: select_restart(problem, poses, restart_limb(problem, poses, person, limb)[0]),
            lambda: poses,
        )
        accepted_count += (new_poses.rotations != poses.rotations).any()
        return new_poses, is_tried.at[person, limb].set(True), accepted_count, is_lost

    start = (poses, jnp.zeros((len(poses.rotations), len(LIMBS)), bool), jnp.array(0), True)
    poses, _, accepted_count, _ = jax.lax.while_loop(should_continue, restart_worst_limb, start)
    return poses, accepted_count
