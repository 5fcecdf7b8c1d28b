"""Shape refinement as in the paper: eq. 6 to 8, minimised by Adam over the parameters of the shape networks."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from hi4d_jax.avatar.fields import DISTANCE_PER_LOGIT, compute_occupancy_logit
from hi4d_jax.avatar.model import find_roots, reduce_root_distances
from hi4d_jax.avatar.search import Root
from hi4d_jax.body.model import Pose
from hi4d_jax.config import TrackingConfig, Weights
from hi4d_jax.fitting.correspondences import ScanSamples
from hi4d_jax.tracking.shape_step import compute_collision_loss
from hi4d_jax.tracking.template import Template

NORMAL_OFFSET_STD = 0.008  # metres along the scan's normals
MAX_COLLISION_SAMPLE_DEPTH = 0.04  # metres below each avatar's surface
LEARNING_RATES = {"grid": 2e-3, "snarf": 1e-4}


def refine_networks(
    templates: Template, networks: Any, poses: Pose, scan: ScanSamples, weights: Weights, config: TrackingConfig
) -> tuple[Any, dict[str, Array]]:
    """Take `config.shape_steps` Adam steps on eq. 7, with the poses fixed.

    Occupancy is sampled near the scan, and collisions also below each avatar's surface. The roots of the samples are
    found once, since skinning does not change.

    Returns:
        The new parameters of `networks`, with a leading axis over people, and the "occupancy" and "collision" losses.
    """
    person_count = len(poses.rotations)
    samples = scan.subsample(person_count * config.pose_samples * 2).cloud
    offsets = NORMAL_OFFSET_STD * jax.random.normal(jax.random.key(0), (len(samples.points),))
    surfaces = jax.vmap(lambda cloud, pose: cloud.subsample(config.pose_samples // 2).apply_pose(pose))(
        templates.cloud, poses
    )
    depths = MAX_COLLISION_SAMPLE_DEPTH * jax.random.uniform(jax.random.key(1), (*surfaces.points.shape[:2], 1)) ** 2
    interior_points = (surfaces.points - depths * surfaces.normals).reshape(-1, 3)
    points = jnp.concatenate([samples.points + offsets[:, None] * samples.normals, interior_points])
    roots = jax.lax.map(
        lambda args: find_roots(args[0], args[1], args[2], points), (templates.avatar, templates.weight_volume, poses)
    )
    root_weights = jax.vmap(lambda template, root: template.weight_volume(root.point))(templates, roots)

    def compute_distances(template: Template, network: Any, pose: Pose, root: Root, skin: Array) -> Float[Array, " n"]:
        avatar = replace(template.avatar, shape_params=network)
        return reduce_root_distances(avatar.compute_distance(root.point, skin, pose.rotations), root)

    def compute_losses(networks: Any) -> dict[str, Array]:
        distances = jax.vmap(compute_distances)(templates, networks, poses, roots, root_weights)
        union = compute_occupancy_logit(distances.min(0)[: len(offsets)])
        entropy = optax.sigmoid_binary_cross_entropy(union, jax.nn.sigmoid(compute_occupancy_logit(offsets))).mean()
        first, second = jnp.sort(distances, axis=0)[:2] if person_count > 1 else (distances[0], 1 + 0 * distances[0])
        collision = compute_collision_loss(first, second).sum() / (
            16 * DISTANCE_PER_LOGIT**2 * jnp.maximum((second < 0).sum(), 1)
        )
        return {"occupancy": entropy, "collision": weights.collision * collision}

    optimizer = optax.adam(LEARNING_RATES[templates.avatar.network], eps=1e-6)

    def take_step(carry: tuple, _: None) -> tuple[tuple, None]:
        networks, state = carry
        updates, state = optimizer.update(jax.grad(lambda x: sum(compute_losses(x).values()))(networks), state)
        return (optax.apply_updates(networks, updates), state), None

    networks = jax.lax.scan(take_step, (networks, optimizer.init(networks)), length=config.shape_steps)[0][0]
    return networks, compute_losses(networks)
