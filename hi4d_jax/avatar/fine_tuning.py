"""Training an avatar's shape field further, so that its surface moves by given offsets."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from hi4d_jax.avatar.fields import FEATURE_CHANNEL_COUNT, OFFSET_SCALE
from hi4d_jax.avatar.model import Avatar
from hi4d_jax.avatar.narrow_band import NarrowBand
from hi4d_jax.avatar.trainable import TrainingBands
from hi4d_jax.geometry.point_cloud import PointCloud

STEP_COUNT = 60
BATCH_SIZE = 4096
LEARNING_RATE, EPSILON = 0.01, 1e-6
SMOOTHNESS = 1e-5
NORMAL_OFFSET_STD = 0.006  # metres: the change must hold around the surface too, since the surface moves


@jax.jit
def _train_features(
    avatar: Avatar, bands: TrainingBands, surface: PointCloud, weights: Array, offsets: Float[Array, " n"]
) -> Avatar:
    def apply_changes(changes: list[Array]) -> Avatar:
        def add_change(level: int, band: NarrowBand, features: Array) -> Array:
            return band.scatter_rows(features[band.nodes] + changes[level], features)

        return replace(avatar, shape_params=bands.map_features(avatar.shape_params, add_change))

    def compute_loss(changes: list[Array], key: Array) -> Array:
        index_key, offset_key = jax.random.split(key)
        index = jax.random.randint(index_key, (BATCH_SIZE,), 0, len(offsets))
        jitter = NORMAL_OFFSET_STD * jax.random.normal(offset_key, (BATCH_SIZE, 1))
        query = surface.points[index] + jitter * surface.normals[index], weights[index], avatar.mean_rotations
        errors = apply_changes(changes).compute_distance(*query) - avatar.compute_distance(*query) + offsets[index]
        return jnp.square(errors / OFFSET_SCALE).mean()

    optimizer = optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, STEP_COUNT), 0.7, 0.99, EPSILON)

    def take_step(carry: tuple, key: Array) -> tuple[tuple, None]:
        changes, state = carry
        levels = zip(jax.grad(compute_loss)(changes, key), bands.features, changes, strict=True)
        gradient = [data + SMOOTHNESS * band.compute_laplacian(change) for data, band, change in levels]
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(changes, updates), state), None

    zeros = [jnp.zeros((len(band.nodes), FEATURE_CHANNEL_COUNT)) for band in bands.features]
    keys = jax.random.split(jax.random.key(0), STEP_COUNT)
    return apply_changes(jax.lax.scan(take_step, (zeros, optimizer.init(zeros)), keys)[0][0])


def fine_tune_avatar(
    avatar: Avatar, surface: PointCloud, weights: Float[Array, "n joints"], offsets: Float[Array, " n"]
) -> Avatar:
    """Train the feature grids of a "grid" avatar, so that its signed distance falls by `offsets` at `surface`.

    The network's weights stay fixed, because changing them would also move surface that no frame showed.

    Args:
        avatar: The avatar.
        surface: Points that cover its surface in canonical space.
        weights: Their skinning weights.
        offsets: Metres by which the surface should move outwards at each point.
    """
    return _train_features(
        avatar, TrainingBands.from_points(avatar, np.asarray(surface.points)), surface, weights, offsets
    )
