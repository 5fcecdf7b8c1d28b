"""Robust nonlinear least squares: quadratic models, damped Gauss-Newton steps, and poses as parameter vectors."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, ArrayLike, Float

from hi4d_jax.body.model import Pose
from hi4d_jax.geometry.linear import einsum

DAMPING = 0.003  # relative to the Hessian's diagonal
MAX_STEP_SIZE = 0.4  # radians or metres, in any one parameter


@struct.dataclass
class Quadratic:
    """The local model of an energy: half its gradient and half its Gauss-Newton Hessian. Models of terms add."""

    gradient: Float[Array, " dof"]
    curvature: Float[Array, "dof dof"]

    @classmethod
    def from_residuals(cls, jacobian: Float[Array, "n dof"], residual: Float[Array, " n"], weight: ArrayLike) -> Self:
        """Return the model of `sum(weight * residual**2)`, for a scalar or (n,) `weight`."""
        weighted = jacobian.T * weight
        return cls(einsum("an,n->a", weighted, residual), einsum("an,bn->ab", weighted, jacobian.T))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.gradient + other.gradient, self.curvature + other.curvature)


def make_gauss_newton() -> optax.GradientTransformationExtraArgs:
    """Return a damped Gauss-Newton optimiser for a flat vector. Its `update` takes the Hessian as `curvature`."""

    def compute_update(gradient: Any, state: Any, params: Any = None, *, curvature: Array, **_: Any) -> tuple[Any, Any]:
        damped = curvature + jnp.diag(DAMPING * jnp.diag(curvature) + 1e-5)
        step = -jax.scipy.linalg.solve(damped, gradient, assume_a="pos")
        return step / jnp.maximum(jnp.abs(step).max() / MAX_STEP_SIZE, 1), state

    return optax.GradientTransformationExtraArgs(optax.identity().init, compute_update)


def take_gauss_newton_step(parameters: Float[Array, " dof"], energy: Quadratic) -> Float[Array, " dof"]:
    """Return `parameters` after one damped step on `energy`, the quadratic model at `parameters`."""
    optimizer = make_gauss_newton()
    step, _ = optimizer.update(energy.gradient, optimizer.init(parameters), curvature=energy.curvature)
    return jnp.asarray(optax.apply_updates(parameters, step))


def flatten_pose(pose: Pose) -> Float[Array, " dof"]:
    """Concatenate one person's rotation vectors and translation, so that dof = 3 * joints + 3."""
    return jnp.concatenate([pose.rotations.ravel(), pose.translation])


def unflatten_pose(parameters: Float[Array, " dof"]) -> Pose:
    """Invert `flatten_pose`."""
    return Pose(parameters[:-3].reshape(-1, 3), parameters[-3:])


def compute_robust_cost(cost: Array, scale: ArrayLike) -> Array:
    """Apply the Cauchy loss to `cost`, in square metres, for an expected residual of `scale` metres."""
    return jnp.log1p(cost / jnp.square(scale))


def make_geometric_schedule(first: float, last: float, steps: int) -> Float[Array, " steps"]:
    """Return a geometric progression from `first` to `last`, for coarse-to-fine fitting."""
    return jnp.geomspace(first, last, steps)
