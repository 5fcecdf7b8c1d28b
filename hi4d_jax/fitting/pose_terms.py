"""The terms of the pose energy (eq. 4 and 5). Each `make_*_term` defines one term's value and Gauss-Newton model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int

from hi4d_jax.body.model import Pose, Skeleton
from hi4d_jax.body.prior import compute_pose_prior
from hi4d_jax.config import Weights
from hi4d_jax.fitting.correspondences import (
    PIN_WEIGHT,
    UNPINNED,
    Correspondences,
    ScanSamples,
    compute_normal_scale,
    find_assigned_samples,
)
from hi4d_jax.fitting.least_squares import Quadratic, compute_robust_cost, flatten_pose, unflatten_pose
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.geometry.union import compute_smooth_union

jax.tree_util.register_dataclass(Weights)

PoseTerm = Callable[[Float[Array, "points 3"], Pose], Array]
"""A user's term: maps one person's posed surface points and pose to residuals, whose squares are added to eq. 4."""

TERM_POINT_COUNT = 1024
PENETRATION_TOLERANCE = 0.03  # metres by which bodies and clothes compress before an overlap is penalised


class PersonInputs(NamedTuple):
    """One person's slice of the inputs of eq. 4, at which a term is linearised."""

    person: Int[Array, ""]
    cloud: SkinnedPointCloud
    pose: Pose
    reference_pose: Pose
    body_cloud: SkinnedPointCloud | None


@dataclass(frozen=True)
class EnergyTerm:
    """One term of eq. 4, at given poses."""

    value: ArrayLike
    """The scalar that the term contributes when poses are compared, summed over people."""
    linearize: Callable[[PersonInputs], Quadratic]
    """Computes one person's Gauss-Newton model. It is a function so that comparisons trace no Jacobian."""


@struct.dataclass
class PointResiduals:
    """Residuals of one person, in metres. Each depends on the motion of one surface point along one direction."""

    index: Int[Array, " n"]
    direction: Float[Array, "n 3"]
    residual: Float[Array, " n"]
    weight: Float[Array, " n"]


def compute_surface_residuals(
    matches: Correspondences, person: ArrayLike, weights: Weights, scale: ArrayLike
) -> PointResiduals:
    """Return one person's reweighted scan-to-model residuals, followed by model-to-scan or penetration residuals."""
    person_count, model_count = matches.to_scan_weight.shape
    scan_count = len(matches.labels) // person_count
    assigned = find_assigned_samples(matches, person)
    hit, weight, second_distance = jax.tree.map(
        lambda x: x[assigned], (matches.to_model, matches.to_model_weight, matches.second_distance)
    )
    to_union = compute_smooth_union(hit.distance, jnp.maximum(second_distance, hit.distance), weights.web)
    scan_to_model = PointResiduals(hit.index, hit.direction, -to_union, weight * (assigned >= 0) / scan_count)

    hit, weight, to_other = jax.tree.map(
        lambda x: x[person], (matches.to_scan, matches.to_scan_weight, matches.to_other)
    )
    clearance = to_other.distance + PENETRATION_TOLERANCE
    penetrates = (clearance < 0) & (hit.distance < 0)
    model_to_world = PointResiduals(
        jnp.arange(model_count),
        jnp.where(penetrates[:, None], to_other.direction, hit.direction),
        jnp.where(penetrates, clearance, hit.distance),
        jnp.where(penetrates, weights.penetration / (1 + (clearance / scale) ** 2), weights.model_to_scan * weight)
        / model_count,
    )
    rows = jax.tree.map(lambda *parts: jnp.concatenate(parts), scan_to_model, model_to_world)
    return PointResiduals(rows.index, rows.direction, rows.residual, rows.weight / jnp.square(scale))


def make_surface_term(matches: Correspondences, scan: ScanSamples, weights: Weights, scale: ArrayLike) -> EnergyTerm:
    """Return L_s2m between the scan and the union of the surfaces, with its reverse direction and penetration.

    The value also counts disagreeing normals, which the model uses only to match and weight points.
    """
    sample_weights = jnp.where(scan.pin_labels[: len(matches.labels)] == UNPINNED, 1, PIN_WEIGHT)
    squared_errors = matches.to_model.compute_cost(compute_normal_scale(scale, weights.normals))
    scan_to_model = (sample_weights * compute_robust_cost(squared_errors, scale)).mean()
    model_to_scan = compute_robust_cost(jnp.maximum(matches.to_scan.distance, 0) ** 2, scale).mean()
    penetration_depth = jnp.minimum(matches.to_other.distance + PENETRATION_TOLERANCE, 0)
    penetration = compute_robust_cost(penetration_depth**2, scale).mean()
    mean_cost = scan_to_model + weights.model_to_scan * model_to_scan + weights.penetration * penetration

    def linearize_term(inputs: PersonInputs) -> Quadratic:
        rows = compute_surface_residuals(matches, inputs.person, weights, scale)
        jacobian = inputs.cloud.compute_jacobian(inputs.pose, rows.index, rows.direction)
        return Quadratic.from_residuals(jacobian, rows.residual, rows.weight)

    return EnergyTerm(len(matches.other_person) * mean_cost, linearize_term)


def linearize_pose_prior(skeleton: Skeleton, pose: Pose, reference_pose: Pose, weights: Weights) -> Quadratic:
    """Return one person's model of the joint-angle prior, plus inertia towards `reference_pose` except at the root."""
    _, prior_gradient, prior_curvature = compute_pose_prior(pose.rotations, skeleton.prior)
    deviation = (pose.rotations - reference_pose.rotations).at[0].set(0).ravel()
    gradient = weights.pose_prior * prior_gradient + weights.inertia * deviation
    curvature = weights.pose_prior * prior_curvature + weights.inertia * jnp.eye(len(deviation))
    return Quadratic(jnp.pad(gradient, (0, 3)), jnp.pad(curvature, (0, 3)))


def make_prior_term(skeletons: Skeleton, poses: Pose, weights: Weights) -> EnergyTerm:
    """Return L_Theta, the prior on joint angles.

    Inertia holds hidden joints during a step. It is not in the value, since competing starts have different references.
    """
    return EnergyTerm(
        weights.pose_prior * jax.vmap(compute_pose_prior)(poses.rotations, skeletons.prior)[0].sum(),
        lambda inputs: linearize_pose_prior(inputs.cloud.skeleton, inputs.pose, inputs.reference_pose, weights),
    )


def make_body_term(weights: Weights) -> EnergyTerm:
    """Return L_s2m between avatar and body: body point i keeps its canonical offset below avatar point i.

    It regularises steps only. Its value is 0, so energies with and without body clouds are comparable.
    """

    def linearize_term(inputs: PersonInputs) -> Quadratic:
        body, pose = inputs.body_cloud, inputs.pose
        assert body is not None
        index = jnp.arange(len(body.weights))
        avatar = inputs.cloud.subsample(len(index))
        outer, inner = avatar.apply_pose(pose), body.apply_pose(pose)
        canonical_offset = ((avatar.surface.points - body.surface.points) * body.surface.normals).sum(-1)
        residual = ((outer.points - inner.points) * inner.normals).sum(-1) - canonical_offset
        outer_jacobian, inner_jacobian = (x.compute_jacobian(pose, index, inner.normals) for x in (avatar, body))
        jacobian = outer_jacobian - inner_jacobian
        weight = weights.body / (len(index) * (PENETRATION_TOLERANCE**2 + residual**2))
        return Quadratic.from_residuals(jacobian, residual, weight)

    return EnergyTerm(0.0, linearize_term)


def compute_user_residuals(term: PoseTerm, cloud: SkinnedPointCloud, pose: Pose) -> Float[Array, " n"]:
    """Evaluate a user's term on the first TERM_POINT_COUNT posed points of one person."""
    return jnp.ravel(term(cloud.subsample(TERM_POINT_COUNT).apply_pose(pose).points, pose))


def compute_user_cost(terms: Sequence[PoseTerm], cloud: SkinnedPointCloud, pose: Pose) -> Float[Array, ""]:
    """Return the sum of the squared residuals of all `terms`, for one person."""
    return sum((jnp.square(compute_user_residuals(term, cloud, pose)).sum() for term in terms), jnp.zeros(()))


def make_user_term(term: PoseTerm, clouds: SkinnedPointCloud, poses: Pose) -> EnergyTerm:
    """Return the sum of a user's squared residuals, linearised by forward-mode differentiation."""

    def linearize_term(inputs: PersonInputs) -> Quadratic:
        def compute_residuals(parameters: Array) -> Array:
            return compute_user_residuals(term, inputs.cloud, unflatten_pose(parameters))

        parameters = flatten_pose(inputs.pose)
        return Quadratic.from_residuals(jax.jacfwd(compute_residuals)(parameters), compute_residuals(parameters), 1.0)

    costs = jax.lax.map(lambda args: compute_user_cost([term], *args), (clouds, poses))
    return EnergyTerm(costs.sum(), linearize_term)
