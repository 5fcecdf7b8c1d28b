"""The host interface of tracking: a set of avatars that is initialised in one scan and stepped through others."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.optimize import linear_sum_assignment

from hi4d_jax.avatar.model import Avatar
from hi4d_jax.body.model import Body, Pose
from hi4d_jax.config import Config, Weights
from hi4d_jax.errors import TrackingLostError
from hi4d_jax.fitting.correspondences import ScanSamples, find_correspondences
from hi4d_jax.fitting.least_squares import compute_robust_cost, make_geometric_schedule
from hi4d_jax.fitting.pose_energy import PoseProblem, minimize_pose_energy
from hi4d_jax.fitting.pose_terms import PoseTerm, compute_user_cost
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.geometry.skinning import transform_points
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.scan.frame import Scan
from hi4d_jax.tracking.loop import Diagnostics, finish_frame, track_frame
from hi4d_jax.tracking.rig import RigState
from hi4d_jax.tracking.state import TrackState, make_initial_state
from hi4d_jax.tracking.template import Template, make_posed_meshes, make_template

INITIALIZATION_STEP_COUNT = 2
FINAL_SAMPLE_FACTOR = 3  # times `shape_samples`: folds need more samples than tracking does
DISTANCE_COST = 0.1  # per metre from a person's last position: enough to distinguish identical avatars
UNREFINED_SAMPLE_COUNT, UNREFINED_STEP_COUNT = 4096, 16
UNREFINED_SCALES = (0.06, 0.006)  # metres, in the first and the last step


def stack_trees[T](trees: Sequence[T]) -> T:
    """Stack pytrees of equal structure along a new leading axis, on the default device."""
    return jax.tree.map(lambda *leaves: jax.device_put(np.stack(leaves)), *trees)


@partial(jax.jit, static_argnames="terms")
def _fit_unrefined(
    clouds: SkinnedPointCloud, poses: Pose, scan: ScanSamples, weights: Weights, terms: tuple[PoseTerm, ...]
) -> tuple[Pose, Array]:
    problem = PoseProblem(clouds, scan, weights, UNREFINED_SAMPLE_COUNT, terms)
    poses = minimize_pose_energy(problem, poses, make_geometric_schedule(*UNREFINED_SCALES, UNREFINED_STEP_COUNT))
    person_count, scale = len(poses.rotations), UNREFINED_SCALES[1]
    surfaces = jax.vmap(SkinnedPointCloud.apply_pose)(clouds, poses)
    matches = find_correspondences(surfaces, scan, UNREFINED_SAMPLE_COUNT, scale)
    sample_costs = compute_robust_cost(matches.to_model.compute_cost(scale), scale)
    total_costs = jnp.zeros(person_count).at[matches.labels].add(sample_costs)
    mean_costs = total_costs / jnp.maximum(jnp.bincount(matches.labels, length=person_count), 1)
    return poses, mean_costs + jax.lax.map(lambda args: compute_user_cost(terms, *args), (clouds, poses))


@jax.jit
@jax.vmap
def _pose_unrefined(template: Template, pose: Pose) -> Array:
    transforms = template.cloud.compute_point_transforms(pose)
    return transform_points(transforms, template.compute_canonical_vertices(pose.rotations))


class Tracker:
    """Fits a set of avatars to scans. No method mutates it. Everything is in world space: metres, with +Y up.

    Args:
        avatars: One avatar per person.
        bodies: The body model of each avatar.
        poses: The pose for which each avatar's mesh is extracted.
        config: The settings.
        terms: The user's terms of eq. 4.
    """

    def __init__(
        self,
        avatars: Sequence[Avatar],
        bodies: Sequence[Body],
        poses: Sequence[Pose],
        config: Config,
        terms: Sequence[PoseTerm] = (),
    ) -> None:
        self.avatars, self.bodies, self.mesh_poses = list(avatars), list(bodies), list(poses)
        self.config, self.terms, self.person_count = config, tuple(terms), len(avatars)
        templates = [
            make_template(avatar, body, pose.rotations, config.tracking.vertices)
            for avatar, body, pose in zip(avatars, bodies, poses, strict=True)
        ]
        self.templates = stack_trees(templates)

    @property
    def betas(self) -> np.ndarray:
        """The (people, betas) shape parameters."""
        return np.asarray(self.templates.avatar.betas)

    @property
    def node_positions(self) -> np.ndarray:
        """The (people, rows, 3) canonical position of each row of the displacement tables."""
        return np.asarray(self.templates.displacement_grids.node_positions)

    def permute_people(self, order: Sequence[int]) -> Self:
        """Return a tracker whose person k is this tracker's person `order[k]`."""
        permuted = copy(self)
        permuted.avatars, permuted.bodies = [self.avatars[k] for k in order], [self.bodies[k] for k in order]
        permuted.mesh_poses = [self.mesh_poses[k] for k in order]
        permuted.templates = jax.tree.map(lambda x: jax.device_put(np.asarray(x)[list(order)]), self.templates)
        return permuted

    def sample(self, scan: Scan) -> ScanSamples:
        """Draw the samples that `step` takes: `tracking.shape_samples` per person."""
        return scan.draw_samples(self.person_count * self.config.tracking.shape_samples, self.config.weights.detail)

    def step(self, state: TrackState, samples: ScanSamples) -> tuple[TrackState, Diagnostics]:
        """Track one frame from the previous frame's `state`. See `track_frame`."""
        return track_frame(self.templates, state, samples, self.config.weights, self.config.tracking, self.terms)

    def meshes(self, diagnostics: Diagnostics) -> list[Mesh]:
        """Return each person's refined, posed avatar from the `diagnostics` of `step`."""
        return make_posed_meshes(self.templates, diagnostics.vertices)

    def compute_final_meshes(self, state: TrackState, scan: Scan) -> list[Mesh]:
        """Return each person's avatar after `finish_frame`. `state` is the result of tracking `scan`."""
        sample_count = min(FINAL_SAMPLE_FACTOR * self.config.tracking.shape_samples, self.config.tracking.vertices)
        samples = scan.draw_samples(self.person_count * sample_count, self.config.weights.detail)
        vertices = finish_frame(self.templates, state, samples, self.config.weights, self.config.tracking)
        return make_posed_meshes(self.templates, vertices)

    def pose_unrefined(self, poses: Pose) -> list[Mesh]:
        """Pose the avatars as trained, with no shape refinement (eq. 2 and 3)."""
        return make_posed_meshes(self.templates, _pose_unrefined(self.templates, poses))

    def fit_unrefined(self, poses: Sequence[Pose], samples: ScanSamples) -> tuple[Pose, Float[Array, " people"]]:
        """Minimise eq. 4 from approximate `poses`, with no shape refinement.

        Returns:
            The fitted poses, and each person's mean robust cost over their assigned samples plus the user's terms.
        """
        return _fit_unrefined(self.templates.cloud, stack_trees(poses), samples, self.config.weights, self.terms)

    def make_static_state(self, poses: Pose) -> TrackState:
        """Return the state of people in `poses`, with zero velocity and unrefined shapes."""
        if self.config.tracking.refine == "displacement":
            return make_initial_state(poses)
        # The paper's shape step trusts the scan everywhere, and measures no bridge.
        return replace(make_initial_state(poses, self.templates.avatar.shape_params), rig=RigState.from_prior(0.0))

    def initialize_state(self, poses: Sequence[Pose], samples: ScanSamples) -> TrackState:
        """Fit one approximate pose per person to `samples`, and return a static state in the fitted poses.

        Raises:
            TrackingLostError: A fitted pose is not finite.
        """
        state = self.make_static_state(stack_trees(poses))
        for _ in range(INITIALIZATION_STEP_COUNT):
            state = self.make_static_state(self.step(state, samples)[0].pose.current)
        if not all(np.isfinite(values).all() for values in jax.tree.leaves(state.pose)):
            raise TrackingLostError(
                "Tracking diverged in its first frame: a pose is not finite. Set `weights` closer to the defaults."
            )
        return state

    def assign_poses(self, poses: Sequence[Pose], samples: ScanSamples, last_poses: Pose | None = None) -> list[int]:
        """Match avatars to unordered `poses`, by the cost of each avatar's fit from each pose.

        Args:
            poses: One approximate pose per person, in any order.
            samples: The scan's samples.
            last_poses: Each person's last known pose. Distance from it adds to the cost.

        Returns:
            For each avatar, its index into `poses`.
        """
        costs, people = np.zeros((self.person_count, self.person_count)), np.arange(self.person_count)
        for shift in range(self.person_count if self.person_count > 1 else 0):
            indices = (people + shift) % self.person_count
            costs[people, indices] = self.fit_unrefined([poses[index] for index in indices.tolist()], samples)[1]
        if last_poses is not None:
            translations = np.array([pose.translation for pose in poses])
            costs += DISTANCE_COST * np.linalg.norm(np.asarray(last_poses.translation)[:, None] - translations, axis=-1)
        return linear_sum_assignment(np.nan_to_num(costs))[1].tolist()

    def initialize_from_unordered(
        self, poses: Sequence[Pose], samples: ScanSamples, last_poses: Pose | None = None
    ) -> TrackState:
        """Order `poses` by `assign_poses`, and pass them to `initialize_state`."""
        return self.initialize_state([poses[index] for index in self.assign_poses(poses, samples, last_poses)], samples)


def reset_velocity(state: TrackState) -> TrackState:
    """Return `state` with zero velocity, from which tracking can run in either direction of time."""
    return replace(state, pose=replace(state.pose, previous=state.pose.current))


def copy_shape_memory(state: TrackState, source: TrackState) -> TrackState:
    """Return `state` with the running mean and the rig of `source`, and with its displacement set to that mean."""
    shape = replace(source.shape, displacement=jnp.asarray(source.shape.mean_displacement))
    return replace(state, shape=shape, rig=source.rig)
