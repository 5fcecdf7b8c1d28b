"""Algorithm 1, for one frame."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from hi4d_jax.body.model import Pose
from hi4d_jax.config import TrackingConfig, Weights
from hi4d_jax.fitting.correspondences import ScanSamples
from hi4d_jax.fitting.least_squares import make_geometric_schedule
from hi4d_jax.fitting.pose_energy import PoseProblem
from hi4d_jax.fitting.pose_terms import PoseTerm
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.tracking.corrective import compute_volume_correctives
from hi4d_jax.tracking.frame_problem import FrameProblem, Observation, ShapeParams
from hi4d_jax.tracking.hands import bend_wrists, reinitialize_hands, replace_finger_rotations
from hi4d_jax.tracking.lost_limbs import reinitialize_lost_limbs
from hi4d_jax.tracking.rig import RigState, adapt_weights
from hi4d_jax.tracking.state import PoseState, TrackState
from hi4d_jax.tracking.template import Template

ROUND_SCALES = (0.025, 0.008)  # metres, in the first and the last round
ROUND_STIFFNESS = (20.0, 1.0)  # coarse to fine, so that cloth moves as a whole before it gains detail
FINAL_STIFFNESS = (0.15, 0.04)
FINAL_STEP_FACTOR = 2  # times `shape_steps`: resolving an overlap takes more steps than following a motion
# Flattening reverts when people separate, and removes the information on where their contact surface is, so tracking
# uses only this fraction of `weights.collision`.
TRACKING_COLLISION_FACTOR = 0.01


@struct.dataclass
class Diagnostics:
    """The outputs of one frame that the next frame does not need."""

    vertices: Float[Array, "people vertices 3"]
    """The refined avatars in world space: D of eq. 3."""
    losses: dict[str, Array]
    """Scalars: "pose" is eq. 4 at the best start, and "occupancy" and "collision" are eq. 7 in the last round."""
    restarts: Array
    """The number of accepted limb restarts."""
    evidence: Float[Array, "people vertices"]
    """From 0, where no camera can have seen a vertex, to 1."""
    coverage: Float[Array, "people rows"]
    """The weight with which each row of the displacement tables was learned from this frame."""
    mesh_rotations: Float[Array, "people joints 3"]
    """The poses that conditioned the shape fields."""
    rig: RigState
    """This frame's own measurement."""


def reinitialize_poses(
    frame: FrameProblem, clouds: SkinnedPointCloud, poses: Pose, start_poses: tuple[Pose, ...]
) -> tuple[Pose, Array]:
    """Reinitialise the limbs and hands of `poses` that are in local minima. Hands also start from `start_poses`.

    Returns:
        The poses, and the number of accepted limb restarts.
    """
    problem = PoseProblem(clouds, frame.scan, frame.weights, frame.config.pose_samples, frame.user_terms)
    poses, restart_count = reinitialize_lost_limbs(problem, poses, frame.config.restarts)
    if frame.config.reseat_hands:
        mean_finger_poses = replace_finger_rotations(poses, frame.templates.avatar.mean_rotations)
        poses = reinitialize_hands(problem, poses, (*start_poses, mean_finger_poses, *bend_wrists(mean_finger_poses)))
    return poses, restart_count


def run_round(
    frame: FrameProblem,
    initial_poses: Pose,
    prior_mean: Float[Array, "people rows 3"],
    iterate: tuple[SkinnedPointCloud, Pose, ShapeParams],
    schedule: tuple[Array, Array],
) -> tuple[tuple[SkinnedPointCloud, Pose, ShapeParams], tuple[dict[str, Array], Observation]]:
    """Run the body of Algorithm 1's inner loop: pose optimisation (eq. 4), then shape refinement (eq. 7).

    With `config.concurrent`, both steps start from the same iterate.

    Args:
        frame: The frame's constant inputs.
        initial_poses: The target of the inertia term.
        prior_mean: The expected displacement.
        iterate: The canonical surfaces, poses and shape parameters of round n - 1.
        schedule: This round's scale, in metres, and stiffness.

    Returns:
        The iterate of round n, and the losses and observation from `FrameProblem.refine_shapes`.
    """
    (clouds, old_poses, shapes), (scale, stiffness) = iterate, schedule
    poses = frame.optimize_poses(clouds, old_poses, initial_poses, scale)
    fixed_poses = old_poses if frame.config.concurrent else poses
    shapes, losses, observation = frame.refine_shapes(clouds, fixed_poses, shapes, prior_mean, scale, stiffness)
    return (frame.make_clouds(shapes, poses), poses, shapes), (losses, observation)


@partial(jax.jit, static_argnames=("config", "terms"))
def track_frame(
    templates: Template,
    state: TrackState,
    scan: ScanSamples,
    weights: Weights,
    config: TrackingConfig,
    terms: tuple[PoseTerm, ...] = (),
) -> tuple[TrackState, Diagnostics]:
    """Algorithm 1 for one frame t: fit the poses and shapes of all people to one fused scan.

    Args:
        templates: The avatars.
        state: The state of frame t - 1.
        scan: At least `config.shape_samples` samples per person, in world space.
        weights: Loss weights. They are traced, so new values do not recompile.
        config: Sizes and step counts. Static.
        terms: The user's terms of eq. 4. Static.

    Returns:
        The state of frame t, and its surfaces and losses.
    """
    rig, weights = state.rig, adapt_weights(weights, state.rig.sparsity)
    if config.refine == "displacement":
        weights = replace(weights, collision=TRACKING_COLLISION_FACTOR * weights.collision)

    # Theta(0) and sigma(0), from frame t - 1. The last poses are a second start, since a prediction overshoots when
    # people collide.
    start_poses = state.pose.predict_next(weights.momentum), state.pose.current
    displacement = state.shape.predict_next(templates.cloth_weight, weights)

    def predict_shapes(poses: Pose) -> ShapeParams:
        return ShapeParams(displacement + compute_volume_correctives(templates, poses, config), state.network)

    frame = FrameProblem.from_poses(templates, scan, weights, start_poses[0], config, terms)
    clouds = frame.make_clouds(predict_shapes(start_poses[0]), start_poses[0])
    poses, pose_loss = frame.fit_from_starts(clouds, *start_poses)
    shapes = predict_shapes(poses)
    clouds = frame.make_clouds(shapes, poses)
    frame = frame.estimate_evidence(clouds, poses, rig)
    clouds = frame.attach_evidence(clouds)
    poses, restart_count = reinitialize_poses(frame, clouds, poses, start_poses)

    # For n = 1, ..., N: pose optimisation, then shape refinement.
    schedule = tuple(make_geometric_schedule(*ends, config.rounds) for ends in (ROUND_SCALES, ROUND_STIFFNESS))
    run_next_round = partial(run_round, frame, poses, shapes.displacement)
    (clouds, poses, shapes), history = jax.lax.scan(run_next_round, (clouds, poses, shapes), schedule)

    # Theta(N) and sigma(N) become the state of frame t.
    losses, observation = jax.tree.map(lambda rounds: rounds[-1], history)
    displacement = shapes.displacement - compute_volume_correctives(templates, poses, config)
    coverage = weights.learning * observation.coverage
    shape_state = state.shape.update_mean(displacement, coverage, templates.cloth_weight)
    pose_state = PoseState(poses, state.pose.current)
    state = TrackState(pose_state, shape_state, shapes.network, rig.add_measurement(observation.rig))
    surfaces = jax.vmap(SkinnedPointCloud.apply_pose)(clouds, poses)
    losses = {"pose": pose_loss, **losses}
    return state, Diagnostics(
        surfaces.points, losses, restart_count, surfaces.evidence, coverage, frame.meshes.rotations, observation.rig
    )


@partial(jax.jit, static_argnames="config")
def finish_frame(
    templates: Template, state: TrackState, scan: ScanSamples, weights: Weights, config: TrackingConfig
) -> Float[Array, "people vertices 3"]:
    """Refine a tracked frame's shapes for output, with a weak prior and the full collision weight.

    `state` is the result of `track_frame` for the frame that `scan` samples, and is not updated.

    Returns:
        World-space vertices that have the scan's fine detail and are flattened at contacts.
    """
    poses, weights = (
        state.pose.current,
        replace(adapt_weights(weights, state.rig.sparsity), collision=weights.collision),
    )
    prior_mean = state.shape.displacement + compute_volume_correctives(templates, poses, config)
    shapes = ShapeParams(prior_mean, state.network)
    sample_count = len(scan.pin_labels) // len(poses.rotations)
    config = replace(config, shape_steps=FINAL_STEP_FACTOR * config.shape_steps, shape_samples=sample_count)
    frame, scale = FrameProblem.from_poses(templates, scan, weights, poses, config), jnp.asarray(ROUND_SCALES[-1])
    frame = frame.estimate_evidence(frame.make_clouds(shapes, poses), poses, state.rig)

    def refine_shapes(shapes: ShapeParams, stiffness: Array) -> tuple[ShapeParams, None]:
        clouds = frame.make_clouds(shapes, poses)
        return frame.refine_shapes(clouds, poses, shapes, prior_mean, scale, stiffness)[0], None

    if config.refine == "displacement":
        shapes = jax.lax.scan(refine_shapes, shapes, jnp.array(FINAL_STIFFNESS))[0]
    return jax.vmap(SkinnedPointCloud.apply_pose)(frame.make_clouds(shapes, poses), poses).points
