"""Correspondence search: finding the canonical points that skinning maps to a posed point."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

from hi4d_jax.geometry.linear import apply_matrix, compute_norm, dot, invert_matrix
from hi4d_jax.geometry.point_cloud import compute_squared_distances, find_packed_argmin, make_distance_function
from hi4d_jax.geometry.scheduling import materialize
from hi4d_jax.geometry.skinning import Affine, invert_affine, transform_points

type Skinning = Callable[[Float[Array, "3"]], Affine]
"""The transform that maps a given canonical point to the world."""

CONVERGENCE_TOLERANCE = 1e-3  # metres
MIN_PART_DISTANCE = 0.2  # metres in canonical space
AMBIGUITY_MARGIN = 0.06  # metres by which another part may be further than the nearest and still contain a root


@struct.dataclass
class Root:
    """The result of a search."""

    point: Float[Array, "... 3"]
    """In canonical space."""
    error: Float[Array, "..."]
    """The distance from the skinned point to the query, in metres."""

    @property
    def converged(self) -> Bool[Array, "..."]:
        """Whether the error is under CONVERGENCE_TOLERANCE."""
        return self.error < CONVERGENCE_TOLERANCE


@struct.dataclass
class BroydenState:
    """An iterate of Broyden's method for `skinning(x) x = point_posed`, and the best iterate so far."""

    point: Float[Array, "3"]
    residual: Float[Array, "3"]
    inverse_jacobian: Float[Array, "3 3"]
    best: Root

    @classmethod
    def from_start(cls, skinning: Skinning, point_posed: Float[Array, "3"], start: Float[Array, "3"]) -> Self:
        """Initializes at canonical `start`, with the skinning transform's linear part as the Jacobian."""
        transform = skinning(start)
        residual = materialize(transform_points(transform, start) - point_posed)
        return cls(start, residual, invert_matrix(transform[:, :3]), Root(start, compute_norm(residual)))

    def take_step(self, skinning: Skinning, point_posed: Float[Array, "3"]) -> Self:
        """Takes one quasi-Newton step, and applies the rank-one update to the inverse Jacobian."""
        delta = -apply_matrix(self.inverse_jacobian, self.residual)
        point = materialize(self.point + delta)
        residual = materialize(transform_points(skinning(point), point) - point_posed)
        response = apply_matrix(self.inverse_jacobian, residual - self.residual)
        denominator = dot(delta, response)
        is_valid = jnp.abs(denominator) > 1e-14  # a converged point no longer moves, and its secant is 0 / 0
        update = jnp.where(is_valid, (delta - response) / jnp.where(is_valid, denominator, 1), 0)
        inverse_jacobian = self.inverse_jacobian + update[:, None] * apply_matrix(self.inverse_jacobian.T, delta)
        error = compute_norm(residual)
        best = Root(jnp.where(error < self.best.error, point, self.best.point), jnp.minimum(error, self.best.error))
        return type(self)(point, residual, inverse_jacobian, best)


def solve_broyden(
    skinning: Skinning, point_posed: Float[Array, "3"], start: Float[Array, "3"], step_count: int
) -> Root:
    """Solves `skinning(x) x = point_posed` by Broyden's method from canonical `start`, and returns the best iterate.

    The step count is fixed, because under `vmap` every point runs as long as the slowest. The result has no gradient:
    see `attach_implicit_gradient`.
    """
    state = BroydenState.from_start(skinning, point_posed, start)
    state = jax.lax.scan(lambda state, _: (state.take_step(skinning, point_posed), None), state, length=step_count)[0]
    return jax.lax.stop_gradient(state.best)


def search_roots(
    skinning: Skinning, points_posed: Float[Array, "n 3"], starts: Float[Array, "n k 3"], step_count: int
) -> Root:
    """Returns (n, k) roots: `solve_broyden` from each of the k canonical starts of each world point."""
    solve_starts = jax.vmap(lambda point, start: solve_broyden(skinning, point, start, step_count), (None, 0))
    return jax.vmap(solve_starts)(points_posed, starts)


def compute_inverse_jacobian(skinning: Skinning, root: Float[Array, "3"]) -> Float[Array, "3 3"]:
    """Returns the inverse Jacobian of the map `x -> skinning(x) x` at `root`, with no gradient."""
    return jax.lax.stop_gradient(invert_matrix(jax.jacfwd(lambda x: transform_points(skinning(x), x))(root)))


def attach_implicit_gradient(
    transform: Affine,
    point_posed: Float[Array, "... 3"],
    root: Float[Array, "... 3"],
    inverse_jacobian: Float[Array, "... 3 3"],
) -> Float[Array, "... 3"]:
    """Returns `root` as a differentiable function of `transform`, the skinning transform at it, and of `point_posed`.

    This is the implicit function theorem written as one Newton step, so it also corrects for small changes to the
    skinning that were made after the search.
    """
    return root - apply_matrix(inverse_jacobian, transform_points(transform, root) - point_posed)


@struct.dataclass
class SearchLandmarks:
    """Landmarks on the posed body. The inverse skinning transform of one near a point gives a start for its search."""

    posed: Float[Array, "m 3"]
    inverse_transforms: Float[Array, "m 3 4"]
    same_part_costs: Float[Array, "m m"]
    """A cost that is large between two landmarks on one part of the body, and zero otherwise."""
    nearest_on_other_part: Float[Array, "m 3"]
    """For each landmark, the posed position of the nearest landmark on another part of the body."""

    @classmethod
    def from_landmarks(cls, landmarks: Float[Array, "m 3"], transforms: Float[Array, "m 3 4"]) -> Self:
        """Poses the canonical `landmarks` by their skinning `transforms`."""
        same_part_costs = jnp.where(compute_squared_distances(landmarks, landmarks) < MIN_PART_DISTANCE**2, 1e3, 0)
        posed = materialize(transform_points(transforms, landmarks))
        return cls(
            posed,
            invert_affine(transforms),
            same_part_costs,
            posed[_find_nearest_penalized(posed, posed, same_part_costs)],
        )

    def compute_nearest_start(self, points: Float[Array, "n 3"]) -> tuple[Float[Array, "n 3"], Bool[Array, " n"]]:
        """Returns each world point's start from the nearest landmark, and whether another part is nearly as near."""
        index = find_packed_argmin(make_distance_function(points, self.posed), len(self.posed))
        is_ambiguous = (
            compute_norm(self.nearest_on_other_part[index] - points)
            < compute_norm(self.posed[index] - points) + AMBIGUITY_MARGIN
        )
        return materialize(transform_points(self.inverse_transforms[index], points)), is_ambiguous

    def compute_two_starts(self, points: Float[Array, "n 3"]) -> Float[Array, "n 2 3"]:
        """Returns each world point's starts from the nearest landmark, and from the nearest on another part."""
        first = find_packed_argmin(make_distance_function(points, self.posed), len(self.posed))
        index = jnp.stack([first, _find_nearest_penalized(points, self.posed, self.same_part_costs[first])], axis=1)
        return materialize(transform_points(self.inverse_transforms[index], points[:, None]))


def _find_nearest_penalized(
    points: Float[Array, "n 3"], posed: Float[Array, "m 3"], penalties: Float[Array, "n m"]
) -> Array:
    distances = make_distance_function(points, posed)
    return find_packed_argmin(lambda columns: distances(columns) + penalties[:, columns], len(posed))
