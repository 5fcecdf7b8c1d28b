"""The pose energy (eq. 4 and 5) and its minimisation, jointly over all people."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float

from hi4d_jax.body.model import Pose
from hi4d_jax.config import Weights
from hi4d_jax.fitting.correspondences import ScanSamples, find_correspondences
from hi4d_jax.fitting.least_squares import (
    Quadratic,
    flatten_pose,
    make_gauss_newton,
    unflatten_pose,
)
from hi4d_jax.fitting.pose_terms import (
    EnergyTerm,
    PersonInputs,
    PoseTerm,
    make_body_term,
    make_prior_term,
    make_surface_term,
    make_user_term,
)
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud

ADAM_LEARNING_RATE = 0.01
COMPARISON_SCALE = 0.02  # metres: the scale at which the energies of competing poses are compared


@dataclass(frozen=True)
class PoseProblem:
    """The inputs of eq. 4 that are constant while poses change."""

    clouds: SkinnedPointCloud
    """The canonical surfaces, with a leading axis over people."""
    scan: ScanSamples
    weights: Weights
    sample_count: int
    """Scan samples per person."""
    user_terms: tuple[PoseTerm, ...] = ()
    body_clouds: SkinnedPointCloud | None = None
    """The body points below the first points of `clouds`, if those are avatars."""


@dataclass(frozen=True)
class PoseEnergy:
    """Eq. 4 at given poses."""

    value: Float[Array, ""]
    """The sum over people, by which poses are compared."""
    linearize: Callable[[], Quadratic]
    """Computes the Gauss-Newton models, with a leading axis over people."""


def make_regularization_terms(problem: PoseProblem, poses: Pose) -> list[EnergyTerm]:
    """Eq. 5: the prior on joint angles, and the term that keeps each body below its avatar's surface."""
    prior_term = make_prior_term(problem.clouds.skeleton, poses, problem.weights)
    return [prior_term] if problem.body_clouds is None else [prior_term, make_body_term(problem.weights)]


def compute_pose_energy(
    problem: PoseProblem, poses: Pose, scale: ArrayLike = COMPARISON_SCALE, reference_poses: Pose | None = None
) -> PoseEnergy:
    """Eq. 4: the sum of the surface term, the regularisation terms and the user's terms.

    People are coupled by the assignment of scan samples, and by penetration.

    Args:
        problem: The surfaces, scan and weights.
        poses: The poses to evaluate, with a leading axis over people.
        scale: Expected residual, in metres.
        reference_poses: The target of the inertia term. By default `poses`, so that inertia only damps the step.
    """
    clouds, scan, weights = problem.clouds, problem.scan, problem.weights
    surfaces = jax.vmap(SkinnedPointCloud.apply_pose)(clouds, poses)
    matches = find_correspondences(surfaces, scan, problem.sample_count, scale, weights.normals)
    terms = [
        make_surface_term(matches, scan, weights, scale),
        *make_regularization_terms(problem, poses),
        *(make_user_term(term, clouds, poses) for term in problem.user_terms),
    ]

    def linearize_terms() -> Quadratic:
        references = poses if reference_poses is None else reference_poses
        people = PersonInputs(jnp.arange(len(poses.rotations)), clouds, poses, references, problem.body_clouds)
        return jax.lax.map(lambda inputs: reduce(operator.add, (term.linearize(inputs) for term in terms)), people)

    return PoseEnergy(jnp.asarray(reduce(operator.add, (term.value for term in terms))), linearize_terms)


def minimize_pose_energy(
    problem: PoseProblem,
    poses: Pose,
    scales: Float[Array, " steps"],
    reference_poses: Pose | None = None,
    optimizer_name: str = "gauss-newton",
) -> Pose:
    """Minimise eq. 4, finding new correspondences in each step.

    Args:
        problem: The surfaces, scan and weights.
        poses: The initial poses, with a leading axis over people.
        scales: Expected residual of each step, in metres.
        reference_poses: As in `compute_pose_energy`.
        optimizer_name: "gauss-newton" or "adam".
    """
    use_adam = optimizer_name == "adam"
    optimizer = optax.with_extra_args_support(optax.adam(ADAM_LEARNING_RATE)) if use_adam else make_gauss_newton()

    def compute_update(model: Quadratic, state: Any) -> tuple[Any, Any]:
        return optimizer.update(model.gradient, state, curvature=model.curvature)

    def take_step(carry: tuple[Array, Any], scale: Array) -> tuple[tuple[Array, Any], None]:
        parameters, state = carry
        energy = compute_pose_energy(problem, jax.vmap(unflatten_pose)(parameters), scale, reference_poses)
        update, state = jax.vmap(compute_update)(energy.linearize(), state)
        return (parameters + update, state), None

    start = jax.vmap(flatten_pose)(poses)
    (parameters, _), _ = jax.lax.scan(take_step, (start, jax.vmap(optimizer.init)(start)), scales)
    return jax.vmap(unflatten_pose)(parameters)
