"""Multi-start pose optimisation for hands in contact with another person.

Fingers are periodic, so a hand that is offset by one finger is a local minimum of eq. 4, and its error is too small to
be detected as a lost limb. The hand is fitted rigidly from several starts, to every scan sample around it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hi4d_jax.body.model import Pose
from hi4d_jax.body.prior import ARMS, BODY_JOINT_COUNT
from hi4d_jax.fitting.correspondences import UNPINNED, compute_robust_weight
from hi4d_jax.fitting.least_squares import (
    Quadratic,
    compute_robust_cost,
    flatten_pose,
    make_geometric_schedule,
    take_gauss_newton_step,
    unflatten_pose,
)
from hi4d_jax.fitting.pose_energy import PoseProblem
from hi4d_jax.fitting.pose_terms import compute_user_cost
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.geometry.linear import apply_matrix, compute_norm
from hi4d_jax.geometry.point_cloud import PointCloud, find_nearest
from hi4d_jax.geometry.rotations import matrix_from_rotvec
from hi4d_jax.geometry.skinning import compute_descendant_matrix

HAND_POINT_COUNT, SCAN_POINT_COUNT = 256, 512
NEIGHBORHOOD_RADIUS = 0.15  # metres from the hand's centroid
INITIAL_SCALE, FINAL_SCALE = 0.012, 0.005  # metres
RIGID_STEP_COUNT = 6
MAX_INLIER_DISTANCE = 0.007  # metres
MIN_OUTLIER_AREA = 0.0015  # square metres of scan around the hand, above which the hand is reinitialised
MAX_ENERGY_RATIO = 0.93  # of a new start to the current pose
# A rotation vector about the hand's centroid, in radians, and a translation, in metres. The first row is the identity.
START_OFFSETS = np.vstack([np.zeros(6), np.eye(6), -np.eye(6)]) * np.repeat([0.5, 0.025], 3)
WRIST_OFFSETS = 0.8 * np.array([[0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]])  # radians across the forearm


def _select_points(cloud: PointCloud, mask: Array, count: int) -> tuple[Array, PointCloud]:
    """Return the first `count` indices in `mask`, padded with the first, and their points."""
    index = jnp.nonzero(mask, size=count, fill_value=mask.argmax())[0]
    return index, cloud.extract_subset(index)


def _apply_rigid_offset(hand: PointCloud, offset: Float[Array, "6"]) -> PointCloud:
    rotation, centroid = matrix_from_rotvec(offset[:3]), hand.points.mean(0)
    points = apply_matrix(rotation, hand.points - centroid) + centroid + offset[3:]
    return PointCloud(points, apply_matrix(rotation, hand.normals), hand.spacing)


def _compute_match_costs(surface: PointCloud, scan: PointCloud) -> Float[Array, " scan"]:
    return find_nearest(surface, scan, FINAL_SCALE).compute_cost(FINAL_SCALE)


def fit_rigid_hand(
    hand: PointCloud,
    extra_starts: Sequence[PointCloud],
    scan: PointCloud,
    other_costs: Float[Array, " scan"],
    is_valid: Bool[Array, " scan"],
    compute_extra_cost: Callable[[PointCloud], Array] | None = None,
) -> PointCloud:
    """Align a hand rigidly with the scan from several starts.

    Args:
        hand: The hand's posed points. START_OFFSETS are relative to them.
        extra_starts: The same points in other poses.
        scan: The scan samples around the hand.
        other_costs: Each scan sample's matching cost on all other surfaces, in square metres.
        is_valid: False for the scan samples that are padding.
        compute_extra_cost: Maps a candidate's points to a scalar that is added to its robust cost, which is a sum over
            scan samples.

    Returns:
        The points of the best alignment, or `hand` unchanged if no start is better by MAX_ENERGY_RATIO.
    """

    def take_step(hand: PointCloud, scale: Array) -> tuple[PointCloud, None]:
        hit = find_nearest(hand, scan, scale)
        lever = hand.points[hit.index] - hand.points.mean(0)
        jacobian = jnp.concatenate([jnp.cross(lever, hit.direction), hit.direction], axis=1)
        weight = is_valid * compute_robust_weight(hit, scale) * (hit.compute_cost(scale) < other_costs)
        damping = Quadratic(jnp.zeros(6), jnp.diag(jnp.repeat(jnp.array([0.005, 1.0]), 3)))
        energy = Quadratic.from_residuals(jacobian, -hit.distance, weight) + damping
        return _apply_rigid_offset(hand, take_gauss_newton_step(jnp.zeros(6), energy)), None

    def fit_from_start(start: PointCloud) -> tuple[PointCloud, Array]:
        fit = jax.lax.scan(take_step, start, make_geometric_schedule(INITIAL_SCALE, FINAL_SCALE, RIGID_STEP_COUNT))[0]
        to_model = jnp.minimum(_compute_match_costs(fit, scan), other_costs)
        to_scan = jnp.maximum(find_nearest(scan, fit).distance, 0) ** 2
        scan_to_model = (is_valid * compute_robust_cost(to_model, FINAL_SCALE)).sum()
        return fit, scan_to_model + compute_robust_cost(to_scan, FINAL_SCALE).sum()

    starts = jax.vmap(lambda offset: _apply_rigid_offset(hand, offset))(jnp.asarray(START_OFFSETS))
    starts = jax.tree.map(
        lambda batch, *rows: jnp.concatenate([batch, *(x[None] for x in rows)]), starts, *extra_starts
    )
    fits, energies = jax.vmap(fit_from_start)(starts)
    energies = energies.at[0].multiply(MAX_ENERGY_RATIO)
    if compute_extra_cost is not None:
        energies += jax.lax.map(compute_extra_cost, jax.tree.map(lambda new, old: new.at[0].set(old), fits, hand))
    best = energies.argmin()
    return jax.tree.map(lambda new, old: jnp.where(best > 0, new[best], old), fits, hand)


def _solve_inverse_kinematics(
    cloud: SkinnedPointCloud, pose: Pose, index: Int[Array, " n"], targets: Float[Array, "n 3"], joint_mask: Array
) -> Pose:
    """Rotate the joints in `joint_mask` so that the points at `index` reach their world-space `targets`."""
    subset = cloud.extract_subset(index)
    rows, axes = jnp.repeat(jnp.arange(len(index)), 3), jnp.tile(jnp.eye(3), (len(index), 1))
    damping = jnp.diag(jnp.concatenate([jnp.repeat(jnp.where(joint_mask, 1e-3, 1e3), 3), jnp.full(3, 1e4)]))

    def take_step(pose: Pose, _: None) -> tuple[Pose, None]:
        jacobian = subset.compute_jacobian(pose, rows, axes)
        energy = Quadratic.from_residuals(jacobian, (subset.apply_pose(pose).points - targets).ravel(), 1.0)
        energy += Quadratic(jnp.zeros(len(damping)), damping)
        return unflatten_pose(take_gauss_newton_step(flatten_pose(pose), energy)), None

    return jax.lax.scan(take_step, pose, length=3)[0]


def replace_finger_rotations(poses: Pose, rotations: Float[Array, "people joints 3"]) -> Pose:
    """Return `poses` with every joint after the first BODY_JOINT_COUNT taken from `rotations`."""
    return replace(poses, rotations=poses.rotations.at[:, BODY_JOINT_COUNT:].set(rotations[:, BODY_JOINT_COUNT:]))


def bend_wrists(poses: Pose) -> list[Pose]:
    """Return `poses` with each of WRIST_OFFSETS added to every wrist. Rigid offsets do not move fingertips as far."""
    wrists = np.array(ARMS)[:, -1]
    return [replace(poses, rotations=poses.rotations.at[:, wrists].add(offset)) for offset in WRIST_OFFSETS]


def reinitialize_hands(problem: PoseProblem, poses: Pose, start_poses: Sequence[Pose] = ()) -> Pose:
    """Refit each hand that is near another person and surrounded by poorly fitted, unpinned scan samples.

    Args:
        problem: The inputs of eq. 4. All of its scan samples are used, and its user terms rank the candidates.
        poses: The current poses.
        start_poses: Poses whose hands are additional starts, since coarse steps can move a hand off a correct pose.
    """
    clouds, scan = problem.clouds, problem.scan
    person_count, descendants = len(poses.rotations), compute_descendant_matrix(clouds.skeleton.parents)
    wrists, arm_masks = np.array(ARMS)[:, -1], descendants[np.array(ARMS)[:, 0]]
    surfaces = jax.vmap(SkinnedPointCloud.apply_pose)(clouds, poses)

    def update_hand(poses: Pose, hand_index: Array) -> tuple[Pose, None]:
        person, side = jnp.divmod(hand_index, len(wrists))
        cloud, pose, surface = jax.tree.map(lambda x: x[person], (clouds, poses, surfaces))
        is_on_hand = (cloud.weights * jnp.asarray(descendants[wrists])[side]).sum(-1) > 0.5
        index, hand = _select_points(surface, is_on_hand, HAND_POINT_COUNT)
        is_near = compute_norm(scan.cloud.points - hand.points.mean(0)) < NEIGHBORHOOD_RADIUS
        scan_index, local_scan = _select_points(scan.cloud, is_near, SCAN_POINT_COUNT)
        is_valid, pin_labels = jnp.arange(SCAN_POINT_COUNT) < is_near.sum(), scan.pin_labels[scan_index]

        # Moving the hand's points metres away excludes them from the search.
        other_surfaces = replace(surfaces, points=surfaces.points.at[person].add(is_on_hand[:, None] * 3.0))
        costs = jax.lax.map(lambda other: _compute_match_costs(other, local_scan), other_surfaces)
        in_contact = (jnp.where(jnp.arange(person_count)[:, None] == person, 1, costs) < MAX_INLIER_DISTANCE**2).any()
        is_outlier = jnp.minimum(costs.min(0), _compute_match_costs(hand, local_scan)) > MAX_INLIER_DISTANCE**2
        outlier_area = (is_valid & is_outlier).sum() * local_scan.spacing**2
        needs_refit = in_contact & (outlier_area > MIN_OUTLIER_AREA) & (pin_labels == UNPINNED).all()

        def solve_arm_pose(fit: PointCloud) -> Pose:
            return _solve_inverse_kinematics(cloud, pose, index[::8], fit.points[::8], jnp.asarray(arm_masks)[side])

        def compute_candidate_user_cost(fit: PointCloud) -> Array:
            # Eq. 4 averages over each person's scan samples, whereas `fit_rigid_hand` sums over them.
            samples_per_person = len(scan.pin_labels) / person_count
            return samples_per_person * compute_user_cost(problem.user_terms, cloud, solve_arm_pose(fit))

        def refit_hand() -> Pose:
            own_starts = jax.tree.map(lambda x: x[person], start_poses)
            starts = [cloud.extract_subset(index).apply_pose(start) for start in own_starts]
            compute_extra_cost = compute_candidate_user_cost if problem.user_terms else None
            return solve_arm_pose(fit_rigid_hand(hand, starts, local_scan, costs.min(0), is_valid, compute_extra_cost))

        new_pose = jax.lax.cond(needs_refit, refit_hand, lambda: pose)
        return jax.tree.map(lambda batch, row: batch.at[person].set(row), poses, new_pose), None

    return jax.lax.scan(update_hand, poses, jnp.arange(person_count * len(wrists)))[0]
