"""Shape refinement (eq. 6 to 8), over the displacement tables of all people."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Float, Int

from hi4d_jax.avatar.displacement import BAND_LAYER_COUNT, CELL_SIZES, LEVEL_OF_ROW
from hi4d_jax.avatar.fields import DISTANCE_PER_LOGIT, compute_occupancy_logit
from hi4d_jax.config import Weights
from hi4d_jax.geometry.scheduling import materialize, take_rows
from hi4d_jax.geometry.union import compute_smooth_union
from hi4d_jax.tracking.shape_residuals import ResidualGroups, ShapeResiduals

SMOOTHING_LENGTHS = (0.008, 0.013)  # metres, for each level of the displacement field
PRIOR_WEIGHTS = (0.0002, 0.005)  # for each level
SKIN_SMOOTHNESS_FACTOR = 2.0  # relative to loose cloth
NESTEROV_MOMENTUM = 0.85


def compute_union_distance(
    distances: ResidualGroups, contact_indices: Int[Array, " contacts"], bridge_width: float
) -> Float[Array, " scan"]:
    """Eq. 6 as a signed distance in metres: the maximum occupancy is that of the minimum distance.

    Gaps narrower than `bridge_width / 2` metres are closed. A width of 0 gives the equation as printed.
    """
    first = distances.scan_to_model.at[contact_indices].get(mode="clip")
    union = compute_smooth_union(first, distances.scan_to_second, bridge_width)
    return distances.scan_to_model.at[contact_indices].set(union, mode="drop", unique_indices=True)


def compute_surface_entropy(distance: Array, softness: Array) -> Array:
    """Return L_BCE at points on the scan, whose occupancy is 1/2. It is scaled to equal `distance**2` near zero."""
    entropy = optax.sigmoid_binary_cross_entropy(compute_occupancy_logit(distance, softness), 0.5)
    return 8 * softness**2 * (entropy - np.log(2))


def compute_collision_loss(first: Array, second: Array) -> Array:
    """Eq. 8 at each point, from its signed distances to two avatars. It is scaled to equal their product near zero."""
    excess = [jax.nn.relu(jax.nn.sigmoid(compute_occupancy_logit(distance)) - 0.5) for distance in (first, second)]
    return 16 * DISTANCE_PER_LOGIT**2 * excess[0] * excess[1]


def compute_shape_losses(
    residuals: ShapeResiduals, query_distances: Float[Array, " n"], weights: Weights, scale: Array
) -> dict[str, Array]:
    """Eq. 7: the weighted "occupancy" and "collision" terms, integrated over the surface.

    `query_distances` are the signed distances at `residuals.query_points`, and `scale` is the width of the occupancy
    transition, both in metres.
    """
    areas, distances = residuals.areas, residuals.areas.split_values(query_distances)
    union = compute_union_distance(distances, residuals.contact_indices, weights.web)
    scan_to_model = (areas.scan_to_model * compute_surface_entropy(union, scale)).sum()
    model_to_scan = (areas.model_to_scan * compute_surface_entropy(distances.model_to_scan, scale)).sum()
    occupancy = scan_to_model + weights.model_to_scan * model_to_scan
    collision = (
        areas.collision_first * compute_collision_loss(distances.collision_first, distances.collision_second)
    ).sum()
    return {"occupancy": occupancy, "collision": weights.collision * collision}


@struct.dataclass
class ShapePrior:
    """A quadratic penalty on the displacement's deviation from `mean`, and on its differences between neighbours."""

    mean: Float[Array, "all_rows 3"]
    neighbor_indices: Int[Array, "6 all_rows"]
    prior_weight: Float[Array, " all_rows"]
    smoothness_weight: Float[Array, "6 all_rows"]

    @classmethod
    def from_weights(
        cls,
        mean: Float[Array, "people rows 3"],
        neighbors: Int[Array, "people rows 6"],
        cloth_weight: Float[Array, "people rows"],
        weights: Weights,
        stiffness: Array,
    ) -> Self:
        """Build the prior over the concatenated tables. It is stronger on skin, and is multiplied by `stiffness`."""
        person_count, row_count = cloth_weight.shape
        level, skin_weight = np.tile(LEVEL_OF_ROW, person_count), 1 - cloth_weight.ravel()
        neighbor_indices = (neighbors + row_count * jnp.arange(person_count)[:, None, None]).reshape(-1, 6).T
        level_weight = (np.square(CELL_SIZES) * PRIOR_WEIGHTS)[level]
        prior_weight = weights.avatar_prior * weights.skin_prior**skin_weight * level_weight
        edge_factor = SKIN_SMOOTHNESS_FACTOR ** ((skin_weight + skin_weight[neighbor_indices]) / 2)
        smoothness_weight = weights.smoothness * edge_factor * np.square(SMOOTHING_LENGTHS)[level]
        scaled_weights = (stiffness * weight / BAND_LAYER_COUNT for weight in (prior_weight, smoothness_weight))
        return cls(mean.reshape(-1, 3), neighbor_indices, *scaled_weights)

    def compute_gradient(self, displacement: Float[Array, "all_rows 3"]) -> Float[Array, "all_rows 3"]:
        """Return the gradient of the penalty with respect to `displacement`."""
        deviation = materialize(displacement - self.mean)
        edges = zip(self.smoothness_weight, self.neighbor_indices, strict=True)
        differences = (weight[:, None] * (deviation - take_rows(deviation, index)) for weight, index in edges)
        return 2 * sum(differences, self.prior_weight[:, None] * deviation)


def optimize_shapes(
    residuals: ShapeResiduals,
    displacement: Float[Array, "people rows 3"],
    prior: ShapePrior,
    weights: Weights,
    scale: Array,
    step_count: int,
) -> tuple[Float[Array, "people rows 3"], dict[str, Array]]:
    """Minimise eq. 7 plus the prior by preconditioned Nesterov steps, starting from `displacement`.

    Returns:
        The new displacement, and its `compute_shape_losses`.
    """
    start, row_count = displacement.reshape(-1, 3), len(prior.prior_weight)
    query_points, areas = residuals.query_points, residuals.areas
    collision_areas = weights.collision * areas.collision_first
    weighted_areas = replace(
        areas,
        model_to_scan=weights.model_to_scan * areas.model_to_scan,
        collision_first=collision_areas,
        collision_second=collision_areas,
    )
    # Gershgorin's bound on each row's curvature. Dividing by it makes a learning rate of 1 stable, and makes occluded
    # nodes, which only the prior constrains, converge as fast as visible ones.
    data_weight = query_points.accumulate_weights(weighted_areas.concatenate_groups(), row_count)
    row_sums = len(CELL_SIZES) * data_weight + prior.prior_weight + 2 * prior.smoothness_weight.sum(0) + 1e-12
    bound = 2 * row_sums[:, None]
    optimizer = optax.chain(optax.stateless(lambda g, _: g / bound), optax.sgd(1.0, NESTEROV_MOMENTUM, nesterov=True))

    def compute_total_loss(distances: Array) -> Array:
        return jnp.asarray(sum(compute_shape_losses(residuals, distances, weights, scale).values()))

    def take_step(carry: tuple, _: None) -> tuple[tuple, None]:
        change, state = carry
        distance_gradient = jax.grad(compute_total_loss)(query_points.compute_distances(change))
        data_gradient = query_points.backpropagate_gradient(distance_gradient, row_count)
        update, state = optimizer.update(materialize(data_gradient + prior.compute_gradient(start + change)), state)
        return (optax.apply_updates(change, update), state), None

    zeros = jnp.zeros_like(start)
    change = jax.lax.scan(take_step, (zeros, optimizer.init(zeros)), length=step_count)[0][0]
    displacement = displacement + change.reshape(displacement.shape)
    return displacement, compute_shape_losses(residuals, query_points.compute_distances(change), weights, scale)
