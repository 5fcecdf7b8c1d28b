"""SNARF's correspondence search (Chen et al., 2021): Broyden's method on the skinning network, from nine bones."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hi4d_jax.avatar.fields import DISTANCE_PER_LOGIT, compute_occupancy_logit
from hi4d_jax.avatar.search import BroydenState, Root, Skinning
from hi4d_jax.geometry.linear import compute_norm
from hi4d_jax.geometry.point_cloud import compute_squared_distances
from hi4d_jax.geometry.scheduling import iterate_active_rows, take_rows
from hi4d_jax.geometry.skinning import invert_affine, transform_points

type WeightFunction = Callable[[Float[Array, "... 3"]], Float[Array, "... joints"]]

START_BONES = np.array([0, 1, 2, 4, 5, 16, 17, 18, 19])
MAX_STEP_COUNT = 50
CONVERGENCE_TOLERANCE = 1e-5  # metres
MAX_RESIDUAL = 1.0  # metres, above which a search has diverged
MIN_ROOT_SEPARATION = 1e-3  # metres, below which two searches have found the same root
ROOT_BLEND_GAIN = 5.0  # per logit
# SNARF gives a point with no root an occupancy of zero, which the cross entropy clamps to float32's epsilon.
NO_ROOT_LOGIT = float(np.log(np.finfo(np.float32).eps))


def search_from_bones(
    compute_weights: WeightFunction, bones: Float[Array, "frames joints 3 4"], points: Float[Array, "frames n 3"]
) -> Root:
    """Searches for the roots of world points, starting from the inverse transform of each of START_BONES.

    Each search stops when it converges or diverges. All frames form one batch, so they share the iterations of the
    few searches that run to MAX_STEP_COUNT.

    Args:
        compute_weights: The skinning field. It must be evaluated in full float32 to reach CONVERGENCE_TOLERANCE.
        bones: Each frame's transforms from canonical space to the world.
        points: Each frame's world points, in metres.

    Returns:
        (frames, n, 9) roots, with no gradient. A search that failed has an infinite error.
    """
    starts = transform_points(invert_affine(bones[:, None, START_BONES]), points[:, :, None])
    shape = starts.shape[:-1]
    frame_indices = jnp.arange(len(bones)).repeat(shape[1] * shape[2])
    targets = points.reshape(-1, 3).repeat(shape[2], axis=0)

    def make_skinning(frame: Array) -> Skinning:
        return lambda point: (compute_weights(point)[:, None, None] * take_rows(bones, frame)).sum(0)

    def initialize_search(start: Array, target: Array, frame: Array) -> tuple:
        return BroydenState.from_start(make_skinning(frame), target, start), target, frame

    def take_step(search: tuple) -> tuple:
        state, target, frame = search
        return state.take_step(make_skinning(frame), target), target, frame

    def is_active(searches: tuple) -> Bool[Array, " searches"]:
        state = searches[0]
        is_best = (state.point == state.best.point).all(-1)  # a distant start has a large residual, but may converge
        return (state.best.error >= CONVERGENCE_TOLERANCE) & (is_best | (compute_norm(state.residual) < MAX_RESIDUAL))

    searches = jax.vmap(initialize_search)(starts.reshape(-1, 3), targets, frame_indices)
    best = iterate_active_rows(jax.vmap(take_step), is_active, searches, MAX_STEP_COUNT)[0].best
    error = jnp.where(best.error < CONVERGENCE_TOLERANCE, best.error, jnp.inf)
    return jax.lax.stop_gradient(Root(best.point.reshape(starts.shape), error.reshape(shape)))


def select_distinct_roots(roots: Root, distances: Float[Array, "... k"], count: int) -> Root:
    """Returns the `count` distinct roots of each point that have the least signed `distances`.

    If a point has fewer, the rest have an infinite error.
    """
    is_same = compute_squared_distances(roots.point, roots.point) < MIN_ROOT_SEPARATION**2
    is_earlier = np.tri(distances.shape[-1], k=-1, dtype=bool)
    is_distinct = roots.converged & ~(is_same & is_earlier & roots.converged[..., None, :]).any(-1)
    indices = jnp.argsort(jnp.where(is_distinct, distances, jnp.inf), axis=-1)[..., :count]
    return Root(
        jnp.take_along_axis(roots.point, indices[..., None], axis=-2),
        jnp.take_along_axis(jnp.where(is_distinct, roots.error, jnp.inf), indices, axis=-1),
    )


def blend_root_distances(distances: Float[Array, "... k"], roots: Root) -> Float[Array, "..."]:
    """Returns a soft minimum of the signed distances over the converged roots. A point with no root is outside."""
    logits = jnp.where(roots.converged, ROOT_BLEND_GAIN * compute_occupancy_logit(distances), -1e9)
    blended = (jax.nn.softmax(logits, axis=-1) * distances).sum(-1)
    return jnp.where(roots.converged.any(-1), blended, -DISTANCE_PER_LOGIT * NO_ROOT_LOGIT)
