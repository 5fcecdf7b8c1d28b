"""Training an avatar on registered scans, by binary cross entropy on occupancy (section 4.2).

Scans of one person are inconsistent: registration has errors, and clothes swing. Averaging them would erode hands and
hems, so each scan also gets a pose correction and a coarse cloth offset in canonical space. Both are discarded after
training.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from hi4d_jax.avatar import snarf
from hi4d_jax.avatar.fields import compute_occupancy_logit
from hi4d_jax.avatar.model import Avatar, reduce_root_distances
from hi4d_jax.avatar.samples import TrainingSamples, sample_labeled_points, search_samples
from hi4d_jax.avatar.search import attach_implicit_gradient
from hi4d_jax.avatar.snarf_search import blend_root_distances
from hi4d_jax.avatar.trainable import TrainableParams, TrainingBands, make_cloth_offset_grid
from hi4d_jax.body.model import Pose
from hi4d_jax.config import AvatarConfig
from hi4d_jax.geometry.linear import compute_norm
from hi4d_jax.geometry.skinning import blend_transforms
from hi4d_jax.mesh.triangle_mesh import Mesh

PHASE_COUNT = 3  # roots are searched before each phase, and updated by a Newton step within it
MAX_NEWTON_STEP = 0.03  # metres: a root that would move further is discarded
POSE_DROPOUT = 0.5  # the probability of conditioning a frame on the mean pose, which helps with unseen poses
# Learning rate and epsilon. A large epsilon damps the updates of grid nodes that few samples reach.
ADAM_SETTINGS = {
    "grids": (0.04, 1e-5),
    "network": (0.003, 1e-8),
    "skinning": (0.01, 1e-5),
    "corrections": (0.0015, 1e-8),
    "cloth_offsets": (0.003, 1e-5),
}


@dataclass(frozen=True)
class TrainingScan:
    """A scan and its registered pose, in world coordinates."""

    pose: Pose
    scan: Mesh
    """A watertight mesh of one person."""
    scene: Mesh | None = None
    """All people in the frame, who occlude each other from the cameras. None means `scan` alone."""


def _make_optimizer(config: AvatarConfig) -> optax.GradientTransformation:
    def label_params(params: TrainableParams) -> Any:
        def get_group(path: tuple, _: Array) -> str:
            return path[0].name if path[0].name != "shape" else "grids" if "features" in str(path) else "network"

        return jax.tree.map_with_path(get_group, params)

    def make_adam(name: str, rate: float, epsilon: float) -> optax.GradientTransformation:
        if name in ("corrections", "cloth_offsets") and not config.alignment:
            return optax.set_to_zero()
        if config.network == "snarf":
            return optax.identity()  # all groups share the clipping and the Adam below
        return optax.adam(optax.cosine_decay_schedule(rate, config.steps, 0.03), b2=0.99, eps=epsilon)

    groups = optax.partition({name: make_adam(name, *args) for name, args in ADAM_SETTINGS.items()}, label_params)
    if config.network == "snarf":
        return optax.chain(groups, optax.clip_by_global_norm(snarf.MAX_GRADIENT_NORM), optax.adam(snarf.LEARNING_RATE))
    return groups


def compute_frame_loss(
    avatar: Avatar, pose: Pose, cloth_offset: Array, batch: TrainingSamples, is_conditioned: Array
) -> Float[Array, ""]:
    """Returns the mean cross entropy of one frame's samples.

    Args:
        avatar: The avatar.
        pose: The frame's pose.
        cloth_offset: (nodes, 3) canonical offsets on `make_cloth_offset_grid(avatar)`, in metres.
        batch: The frame's samples, with roots and without the frame axis.
        is_conditioned: Whether the shape field is conditioned on `pose`, rather than on the mean pose.
    """
    assert batch.roots is not None and batch.inverse_jacobians is not None
    count, root_count = batch.roots.error.shape
    root_points, inverses = batch.roots.point.reshape(-1, 3), batch.inverse_jacobians.reshape(-1, 3, 3)
    weights = avatar.compute_skinning_weights(root_points)
    transforms = blend_transforms(weights, avatar.skeleton.compute_bone_transforms(pose))
    points = attach_implicit_gradient(transforms, batch.points.repeat(root_count, axis=0), root_points, inverses)
    is_valid = (compute_norm(points - root_points) < MAX_NEWTON_STEP).reshape(count, root_count)
    roots = replace(batch.roots, error=jnp.where(is_valid, batch.roots.error, jnp.inf))
    rotations = jnp.where(is_conditioned, pose.rotations, avatar.mean_rotations)
    points += make_cloth_offset_grid(avatar).interpolate_values(cloth_offset, root_points)
    distances = avatar.compute_distance(points, *jax.lax.stop_gradient((weights, rotations))).reshape(count, root_count)
    if avatar.network == "snarf":
        logits = compute_occupancy_logit(blend_root_distances(distances, roots))
        return optax.sigmoid_binary_cross_entropy(logits, batch.occupancy).mean()
    logits = compute_occupancy_logit(reduce_root_distances(distances, roots))
    # These roots are from an earlier search, so a missing one says nothing about the current avatar.
    losses = jnp.where(roots.converged.any(-1), optax.sigmoid_binary_cross_entropy(logits, batch.occupancy), 0)
    return (losses if batch.evidence is None else batch.evidence * losses).mean()


@partial(jax.jit, static_argnums=(0, 1))
def _train_phase(
    config: AvatarConfig,
    step_count: int,
    avatar: Avatar,
    poses: Pose,
    bands: TrainingBands,
    samples: TrainingSamples,
    carry: tuple,
    phase: Array,
) -> tuple[tuple, Avatar, Pose, Array]:
    """Runs `step_count` steps. Returns the carry, the avatar, the corrected poses and the losses."""
    frame_count, sample_count = samples.occupancy.shape
    frame_batch_size, is_snarf = config.batch // frame_count, avatar.network == "snarf"

    def compute_loss(params: TrainableParams, step: Array, key: Array) -> Array:
        start_key, dropout_key = jax.random.split(key)
        start = jax.random.randint(start_key, (), 0, sample_count - frame_batch_size + 1)
        batch = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, frame_batch_size, axis=1), samples)
        current, corrected, prior = params.update_avatar(avatar, bands), params.correct_poses(poses), jnp.zeros(())
        is_conditioned = is_snarf | (jax.random.uniform(dropout_key, (frame_count,)) > POSE_DROPOUT)
        if is_snarf:
            batch = search_samples(*jax.lax.stop_gradient((current, corrected)), batch)
            is_bootstrapping = step < snarf.BOOTSTRAP_FRACTION * config.steps
            prior = is_bootstrapping * snarf.compute_bootstrap_loss(
                avatar.skeleton, current.compute_skinning_weights, current.compute_distance
            )
        cloth_offsets = params.compute_cloth_offset_tables(make_cloth_offset_grid(avatar), bands.cloth_offset)
        frame_losses = jax.vmap(partial(compute_frame_loss, current))(corrected, cloth_offsets, batch, is_conditioned)
        return frame_losses.mean() + prior

    def take_step(carry: tuple, args: tuple[Array, Array]) -> tuple[tuple, Array]:
        params, state = carry
        loss, gradient = jax.value_and_grad(compute_loss)(params, *args)
        updates, state = _make_optimizer(config).update(params.add_prior_gradient(gradient, bands), state, params)
        return (optax.apply_updates(params, updates), state), loss

    keys = jax.random.split(jax.random.key(phase), step_count)
    carry, losses = jax.lax.scan(take_step, carry, (phase * step_count + jnp.arange(step_count), keys))
    return carry, carry[0].update_avatar(avatar, bands), carry[0].correct_poses(poses), losses


@partial(jax.jit, static_argnums=0)
def _initialize_training(config: AvatarConfig, avatar: Avatar, poses: Pose, bands: TrainingBands) -> tuple:
    params = TrainableParams.from_avatar(avatar, poses, bands)
    return params, _make_optimizer(config).init(params)


def iterate_training(
    avatar: Avatar, poses: Pose, samples: TrainingSamples, config: AvatarConfig, phase_count: int = PHASE_COUNT
) -> Iterator[tuple[Avatar, Array]]:
    """Trains `avatar` on `samples` in the stacked `poses`, in phases of `config.steps // phase_count` steps.

    The "grid" network searches for roots before each phase, and "snarf" in each step.

    Yields:
        The avatar after each phase, and the loss at each step of that phase.
    """
    searched, root_points = samples, np.asarray(avatar.landmarks)
    if avatar.network == "grid":
        searched = search_samples(avatar, poses, samples)
        root_points = np.asarray(searched.roots.point)[np.asarray(searched.roots.converged)]
    bands, step_count = TrainingBands.from_points(avatar, root_points), config.steps // phase_count
    carry = _initialize_training(config, avatar, poses, bands)
    for phase in np.arange(phase_count, dtype=np.int32):
        carry, trained, corrected, losses = _train_phase(
            config, step_count, avatar, poses, bands, searched, carry, phase
        )
        yield trained, losses
        if avatar.network == "grid" and phase < phase_count - 1:
            searched = search_samples(trained, corrected, samples)


def fit_samples(
    avatar: Avatar, poses: Pose, samples: TrainingSamples, config: AvatarConfig
) -> tuple[Avatar, np.ndarray]:
    """Runs `iterate_training` to its end. Returns the trained avatar and the loss at each step."""
    avatars, losses = zip(*iterate_training(avatar, poses, samples, config), strict=True)
    return avatars[-1], np.concatenate(losses)


def prepare_training(
    avatar: Avatar, scans: Sequence[TrainingScan], config: AvatarConfig, seed: int = 0
) -> tuple[Avatar, Pose, TrainingSamples]:
    """Returns `avatar` with the mean pose of `scans`, their stacked poses, and labelled samples around them."""
    slots = _fill_slots(scans, config.frames)
    poses = jax.tree.map(lambda *leaves: np.stack(leaves), *[slot.pose for slot in slots])
    rng = np.random.default_rng(seed)
    count = config.samples // config.frames
    labeled = [sample_labeled_points(slot.scan, slot.scene or slot.scan, count, avatar.network, rng) for slot in slots]
    points, occupancy, evidence = (jnp.asarray(np.array(part, np.float32)) for part in zip(*labeled, strict=True))
    return _set_mean_rotations(avatar, slots), poses, TrainingSamples(points, occupancy, evidence=evidence)


def _fill_slots(scans: Sequence[TrainingScan], slot_count: int) -> list[TrainingScan]:
    """Repeats scans up to a fixed count, so that training compiles once. The first are the nearest to the contact."""
    return [scans[index % len(scans)] for index in range(slot_count)]


def _set_mean_rotations(avatar: Avatar, slots: Sequence[TrainingScan]) -> Avatar:
    return replace(avatar, mean_rotations=jnp.asarray(np.stack([slot.pose.rotations for slot in slots]).mean(0)))


def train_avatar(
    avatar: Avatar, scans: Sequence[TrainingScan], config: AvatarConfig, seed: int = 0
) -> tuple[Avatar, np.ndarray]:
    """Samples and labels points around `scans`, and trains `avatar` on them.

    Args:
        avatar: The initial avatar.
        scans: At least one scan. Only the first `config.frames` are used.
        config: The training sizes. The step count is rounded down to a multiple of PHASE_COUNT.
        seed: The seed of the samples.

    Returns:
        The trained avatar and the loss at each step.
    """
    if config.steps < PHASE_COUNT:
        return _set_mean_rotations(avatar, _fill_slots(scans, config.frames)), np.zeros(0)
    return fit_samples(*prepare_training(avatar, scans, config, seed), config)
