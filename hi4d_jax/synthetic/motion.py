"""Keyframe interpolation, and a contact simulation that keeps people from interpenetrating."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import PchipInterpolator

from hi4d_jax.body.model import Body, Pose
from hi4d_jax.body.prior import get_joint_ranges
from hi4d_jax.fitting.correspondences import find_nearest_other
from hi4d_jax.fitting.least_squares import Quadratic, flatten_pose, take_gauss_newton_step, unflatten_pose
from hi4d_jax.fitting.parametric_cloud import make_skin_cloud
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.synthetic.people import Person
from hi4d_jax.synthetic.scenes import LOOP_FRAME_COUNT, ActorSpec
from hi4d_jax.tracking.tracker import stack_trees

PERTURBATION_FRACTION = 0.025  # of each joint's range
SUBSTEP_COUNT = 20  # per frame: enough that no limb tunnels through another
MAX_SUBSTEP_SIZE = 0.04  # radians or metres
CONTACT_SAMPLE_COUNT = 2048
CONTACT_DISTANCE = 0.006  # metres between bodies in resting contact: less than their clothing, which is compressed
MAX_PENETRATION_DEPTH = 0.03  # metres: a deeper correspondence has matched the wrong side of a surface
CONTACT_STIFFNESS = 300.0
ROOT_STIFFNESS, TRUNK_STIFFNESS, TRANSLATION_STIFFNESS = 20.0, 5.0, 60.0
TRUNK_JOINT_COUNT = 15  # the joints between the root and the arms in index order, which include the legs


def interpolate_keyframes(actor: ActorSpec, joint_count: int, frame_count: int, rng: np.random.Generator) -> Pose:
    """Interpolate the actor's keyframes cyclically, and add a non-periodic perturbation to every joint.

    Returns:
        Axis-angle rotations (frame_count, joint_count, 3) and translations (frame_count, 3) in metres, with y = 0.
    """
    times = sorted(actor.keyframes)
    keyframes = [actor.keyframes[time] for time in times]
    values = [np.r_[key.compute_rotations(joint_count).ravel(), key.x, 0, key.z] for key in keyframes]
    frames = np.arange(frame_count)
    curve = PchipInterpolator([*times, LOOP_FRAME_COUNT], [*values, values[0]])(frames % LOOP_FRAME_COUNT)
    ranges = get_joint_ranges(joint_count)
    amplitudes = np.minimum(PERTURBATION_FRACTION * (ranges.high - ranges.low), 0.06)
    frequencies = rng.uniform(0.08, 0.3, (joint_count, 3))
    phases = frames[:, None, None] * frequencies + rng.uniform(0, 7, (joint_count, 3))
    rotations = curve[:, :-3].reshape(frame_count, joint_count, 3) + amplitudes * np.sin(phases)
    return Pose(rotations.astype(np.float32), curve[:, -3:].astype(np.float32))


@jax.jit
def _translate_to_floor(clouds: SkinnedPointCloud, poses: Pose) -> Pose:
    min_heights = jax.vmap(SkinnedPointCloud.apply_pose)(clouds, poses).points[..., 1].min(1)
    return Pose(poses.rotations, poses.translation.at[:, 1].add(-min_heights))


@jax.jit
def _simulate_frame(clouds: SkinnedPointCloud, poses: Pose, targets: Pose) -> Pose:
    """Minimize a spring energy towards `targets` plus a contact penalty, from `poses`. Axis 0 is the person."""
    joint_count = poses.rotations.shape[1]
    stiffness = np.r_[[ROOT_STIFFNESS] * 3, [TRUNK_STIFFNESS] * 3 * TRUNK_JOINT_COUNT]
    stiffness = np.r_[stiffness, np.ones(3 * joint_count - len(stiffness)), [TRANSLATION_STIFFNESS] * 3]

    def take_substep(poses: Pose, _: None) -> tuple[Pose, None]:
        surfaces = jax.vmap(SkinnedPointCloud.apply_pose)(clouds, poses)

        def update_person(person: jax.Array, cloud: SkinnedPointCloud, pose: Pose, target: Pose) -> Pose:
            nearest = find_nearest_other(surfaces, cloud.subsample(CONTACT_SAMPLE_COUNT).apply_pose(pose), person)[1]
            clearance, params = nearest.distance - CONTACT_DISTANCE, flatten_pose(pose)
            is_penetrating = (clearance < 0) & (clearance > -MAX_PENETRATION_DEPTH) & (nearest.normal_cosine < 0)
            jacobian = cloud.compute_jacobian(pose, jnp.arange(CONTACT_SAMPLE_COUNT), nearest.direction)
            energy = Quadratic.from_residuals(jacobian, clearance, CONTACT_STIFFNESS * is_penetrating)
            energy += Quadratic(stiffness * (params - flatten_pose(target)), jnp.diag(2 * stiffness))
            step = (take_gauss_newton_step(params, energy) - params) / 2  # the other person resolves the other half
            return unflatten_pose(params + step / jnp.maximum(jnp.abs(step).max() / MAX_SUBSTEP_SIZE, 1))

        person_indices = jnp.arange(len(poses.rotations))
        return jax.lax.map(lambda args: update_person(*args), (person_indices, clouds, poses, targets)), None

    return jax.lax.scan(take_substep, poses, length=SUBSTEP_COUNT)[0]


def simulate_motion(
    body: Body, actors: Sequence[ActorSpec], people: Sequence[Person], frame_count: int, rng: np.random.Generator
) -> Iterator[Pose]:
    """Simulate people who follow their keyframes on the floor y = 0 without interpenetrating.

    Args:
        body: The body model.
        actors: The keyframes of each person.
        people: The body shape of each person.
        frame_count: The number of frames.
        rng: The source of the perturbation of the keyframes.

    Yields:
        For each frame, NumPy rotations (people, joints, 3) and translations (people, 3).
    """
    skin = make_skin_cloud(body)
    clouds = stack_trees([skin.apply_shape(jnp.asarray(person.betas)) for person in people])
    trajectories = jax.device_get(
        stack_trees([interpolate_keyframes(actor, len(body.parents), frame_count, rng) for actor in actors])
    )
    poses = None
    for frame in range(frame_count):
        targets = _translate_to_floor(
            clouds, Pose(trajectories.rotations[:, frame], trajectories.translation[:, frame])
        )
        poses = _simulate_frame(clouds, targets if poses is None else poses, targets)
        yield jax.device_get(poses)
