"""The registration energy (eq. 1), and the compiled local optimisers that `Registrar` searches with."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hi4d_jax.body.model import BodyParams, Pose
from hi4d_jax.body.prior import LIMBS
from hi4d_jax.config import Weights
from hi4d_jax.fitting.correspondences import ScanSamples, find_correspondences
from hi4d_jax.fitting.keypoints import Keypoints, compute_keypoint_energy, linearize_keypoint_term
from hi4d_jax.fitting.least_squares import Quadratic
from hi4d_jax.fitting.limb_restarts import COARSE_POINT_COUNT, restart_limb
from hi4d_jax.fitting.parametric_cloud import ParametricPointCloud, update_body_params
from hi4d_jax.fitting.pose_energy import COMPARISON_SCALE, PoseProblem, compute_pose_energy
from hi4d_jax.fitting.pose_terms import compute_surface_residuals
from hi4d_jax.fitting.quality import measure_registration

CLOTHING_WEIGHT = 0.25  # of residuals where the scan is outside the body, which clothes explain

type KeypointData = tuple[ParametricPointCloud, Keypoints] | None
"""The body's keypoint cloud and the detected keypoints, if there are any."""


def _add_person_axis[T](tree: T) -> T:
    return jax.tree.map(lambda x: x[None], tree)


def linearize_registration_energy(
    model: ParametricPointCloud,
    fit: BodyParams,
    scan: ScanSamples,
    keypoint_data: KeypointData,
    weights: Weights,
    scale: Array,
    shape_prior: Array,
) -> Quadratic:
    """Eq. 1: the Gauss-Newton model of E_S + E_J + E_theta + E_beta at `fit`, over pose and shape.

    `scale` is the expected residual in metres, and `shape_prior` is the weight of E_beta.
    """
    matches = find_correspondences(_add_person_axis(model.apply_pose(fit)), scan, len(model.point_directions), scale)
    rows = compute_surface_residuals(matches, 0, weights, scale)
    clothing_weight = jnp.where((rows.residual < 0) & (scale < COMPARISON_SCALE), CLOTHING_WEIGHT, 1)
    jacobian = model.compute_jacobian(fit, rows.index, rows.direction)
    energy = Quadratic.from_residuals(jacobian, rows.residual, rows.weight * clothing_weight)
    if keypoint_data is not None:
        energy += linearize_keypoint_term(keypoint_data[0], fit, keypoint_data[1], weights.keypoints, scale)
    return energy + model.linearize_priors(fit, weights, shape_prior)


@jax.jit
def minimize_registration_energy(
    model: ParametricPointCloud,
    fit: BodyParams,
    scan: ScanSamples,
    keypoint_data: KeypointData,
    weights: Weights,
    scales: Float[Array, " steps"],
    shape_prior: Array,
) -> tuple[BodyParams, Array, dict[str, Array]]:
    """Take one Gauss-Newton step on eq. 1 for each of `scales`, starting from `fit`.

    Returns:
        The new fit, its scalar energy without E_beta, and its measures from `measure_registration`.
    """
    sample_count = len(model.point_directions)

    def take_step(fit: BodyParams, scale: Array) -> tuple[BodyParams, None]:
        energy = linearize_registration_energy(model, fit, scan, keypoint_data, weights, scale, shape_prior)
        return update_body_params(fit, energy), None

    fit = jax.lax.scan(take_step, fit, scales)[0]
    cloud = model.apply_shape(fit.betas, fit.pose)
    problem = PoseProblem(_add_person_axis(cloud), scan, weights, sample_count)
    energy = compute_pose_energy(problem, _add_person_axis(fit.pose)).value
    if keypoint_data is not None:
        energy += weights.keypoints * compute_keypoint_energy(keypoint_data[0], fit, keypoint_data[1])
    matches = find_correspondences(_add_person_axis(cloud.apply_pose(fit.pose)), scan, sample_count, scales[-1])
    return fit, energy, measure_registration(cloud, fit, matches)


@jax.jit
def restart_all_limbs(model: ParametricPointCloud, fit: BodyParams, scan: ScanSamples, weights: Weights) -> BodyParams:
    """Restart each limb in turn, and keep each restart that lowers the energy. The shape is unchanged."""
    problem = PoseProblem(_add_person_axis(model.apply_shape(fit.betas, fit.pose)), scan, weights, COARSE_POINT_COUNT)

    def update_limb(poses: Pose, limb: Array) -> tuple[Pose, None]:
        fits, is_improved = restart_limb(problem, poses, jnp.array(0), limb)
        return jax.tree.map(lambda new, old: jnp.where(is_improved, new[1], old), fits, poses), None

    poses = jax.lax.scan(update_limb, _add_person_axis(fit.pose), jnp.arange(len(LIMBS)))[0]
    return BodyParams(jax.tree.map(lambda x: x[0], poses), fit.betas)
