"""The two steps that Algorithm 1 alternates: pose optimisation (section 5.2) and shape refinement (section 5.3)."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from hi4d_jax.avatar.displacement import DisplacementGrids, InterpolationWeights, evaluate_displacement
from hi4d_jax.body.model import Pose
from hi4d_jax.config import TrackingConfig, Weights
from hi4d_jax.fitting.correspondences import ScanSamples, find_correspondences
from hi4d_jax.fitting.least_squares import make_geometric_schedule
from hi4d_jax.fitting.pose_energy import PoseProblem, compute_pose_energy, minimize_pose_energy
from hi4d_jax.fitting.pose_terms import PoseTerm
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.tracking.network_step import refine_networks
from hi4d_jax.tracking.query_points import PosedVertices, compute_root_distances
from hi4d_jax.tracking.rig import RigState, compute_evidence
from hi4d_jax.tracking.shape_residuals import build_shape_residuals, compute_coverage
from hi4d_jax.tracking.shape_step import ShapePrior, optimize_shapes
from hi4d_jax.tracking.template import Template

APPROACH_SCALES = (0.08, 0.02)  # metres, in the first and the last step
MAX_ROOT_SEARCH_SCALE = 0.01  # metres: at larger scales, distances to the mesh are as accurate as the field's


@struct.dataclass
class ShapeParams:
    """The variables of the shape step."""

    displacement: Float[Array, "people rows 3"]
    network: Any
    """The shape networks' parameters if those are refined, and otherwise None."""


@struct.dataclass
class Observation:
    """What one shape step saw."""

    coverage: Float[Array, "people rows"]
    """From 0 to 1, how well the scan shows each row of the displacement tables."""
    rig: RigState


@dataclass(frozen=True)
class CanonicalMeshes:
    """Eq. 2: the avatars' vertices in canonical space for one frame, before displacement."""

    rotations: Float[Array, "people joints 3"]
    """The poses that condition the shape fields."""
    vertices: Float[Array, "people vertices 3"]
    interpolation: InterpolationWeights
    """Of the displacement field, at `vertices`."""

    @classmethod
    def from_rotations(cls, templates: Template, rotations: Float[Array, "people joints 3"]) -> Self:
        """Evaluate the avatars' pose-dependent shapes."""
        vertices = jax.vmap(Template.compute_canonical_vertices)(templates, rotations)
        interpolation = jax.lax.map(
            lambda args: DisplacementGrids.compute_interpolation_weights(*args),
            (templates.displacement_grids, vertices),
        )
        return cls(rotations, vertices, interpolation)

    def make_clouds(self, templates: Template, shapes: ShapeParams, poses: Pose) -> SkinnedPointCloud:
        """Return the refined canonical surfaces, with normals that are exact in `poses`."""
        vertices = self.vertices
        if shapes.network is not None:
            vertices = jax.vmap(Template.compute_canonical_vertices)(templates, poses.rotations, shapes.network)
        points = vertices + jax.vmap(evaluate_displacement)(shapes.displacement, self.interpolation)
        return jax.vmap(Template.make_refined_cloud)(templates, points, poses)


@dataclass(frozen=True)
class FrameProblem:
    """The inputs that are constant while one frame is fitted."""

    templates: Template
    scan: ScanSamples
    weights: Weights
    config: TrackingConfig
    user_terms: tuple[PoseTerm, ...]
    meshes: CanonicalMeshes
    evidence: Float[Array, "people vertices"] | None = None
    """Of each avatar vertex, once the poses are known well enough to tell what is visible."""

    @classmethod
    def from_poses(
        cls,
        templates: Template,
        scan: ScanSamples,
        weights: Weights,
        poses: Pose,
        config: TrackingConfig,
        user_terms: tuple[PoseTerm, ...] = (),
    ) -> Self:
        """Set up a frame, with the avatars' pose-dependent shapes evaluated at `poses`."""
        meshes = CanonicalMeshes.from_rotations(templates, poses.rotations)
        return cls(templates, scan, weights, config, user_terms, meshes)

    def make_clouds(self, shapes: ShapeParams, poses: Pose) -> SkinnedPointCloud:
        """Return `CanonicalMeshes.make_clouds`, with this frame's evidence."""
        return self.attach_evidence(self.meshes.make_clouds(self.templates, shapes, poses))

    def attach_evidence(self, clouds: SkinnedPointCloud) -> SkinnedPointCloud:
        """Return `clouds` with this frame's evidence."""
        return replace(clouds, surface=replace(clouds.surface, evidence=self.evidence))

    def estimate_evidence(self, clouds: SkinnedPointCloud, poses: Pose, rig: RigState) -> Self:
        """Return this frame with the evidence of `clouds` in `poses`."""
        surfaces = jax.vmap(SkinnedPointCloud.apply_pose)(clouds, poses)
        return replace(self, evidence=compute_evidence(surfaces, self.templates, rig))

    def _make_coarse_problem(self, clouds: SkinnedPointCloud, sample_count: int) -> PoseProblem:
        coarse_clouds = jax.vmap(Template.subsample_cloud)(self.templates, clouds)
        body_clouds = self.templates.body_cloud
        return PoseProblem(coarse_clouds, self.scan, self.weights, sample_count, self.user_terms, body_clouds)

    def fit_from_starts(self, clouds: SkinnedPointCloud, *starts: Pose) -> tuple[Pose, Float[Array, ""]]:
        """Minimise eq. 4 from coarse to fine from each of `starts`, and return the best poses and their energy."""
        problem = self._make_coarse_problem(clouds, self.config.pose_samples // 2)

        def fit_from_start(start: Pose) -> tuple[Pose, Array]:
            scales = make_geometric_schedule(*APPROACH_SCALES, self.config.approach_steps)
            poses = minimize_pose_energy(problem, start, scales, start, self.config.pose_optimiser)
            return poses, compute_pose_energy(problem, poses).value

        poses, energies = jax.lax.map(fit_from_start, jax.tree.map(lambda *leaves: jnp.stack(leaves), *starts))
        return jax.tree.map(lambda x: x[energies.argmin()], (poses, energies))

    def optimize_poses(self, clouds: SkinnedPointCloud, poses: Pose, reference_poses: Pose, scale: Array) -> Pose:
        """Section 5.2: take `config.pose_steps` steps on eq. 4 from `poses`, with inertia towards `reference_poses`."""
        problem = self._make_coarse_problem(clouds, self.config.pose_samples)
        scales = jnp.full(self.config.pose_steps, scale)
        return minimize_pose_energy(problem, poses, scales, reference_poses, self.config.pose_optimiser)

    def refine_shapes(
        self,
        clouds: SkinnedPointCloud,
        poses: Pose,
        shapes: ShapeParams,
        prior_mean: Float[Array, "people rows 3"],
        scale: Array,
        stiffness: Array,
    ) -> tuple[ShapeParams, dict[str, Array], Observation]:
        """Section 5.3: take `config.shape_steps` steps on eq. 7, with the poses fixed.

        Args:
            clouds: The canonical surfaces for `shapes`.
            poses: The fixed poses.
            shapes: The initial shape parameters.
            prior_mean: The expected displacement.
            scale: Expected residual, in metres.
            stiffness: Multiplier of the displacement's prior.

        Returns:
            The new shape parameters, the terms of eq. 7, and what the scan showed.
        """
        templates, weights, displacement = self.templates, self.weights, shapes.displacement
        if shapes.network is not None:
            network, losses = refine_networks(templates, shapes.network, poses, self.scan, weights, self.config)
            return (
                ShapeParams(displacement, network),
                losses,
                Observation(0 * displacement[..., 0], RigState(*jnp.zeros(3))),
            )
        surfaces = jax.vmap(SkinnedPointCloud.apply_pose)(clouds, poses)
        matches = find_correspondences(surfaces, self.scan, self.config.shape_samples, scale, weights.normals)
        vertices, points = self.meshes.vertices, self.scan.cloud.points
        to_model = jax.lax.cond(
            scale < MAX_ROOT_SEARCH_SCALE,
            lambda: compute_root_distances(
                templates, vertices, displacement, poses, self.meshes.rotations, surfaces, points, matches
            ),
            lambda: matches.to_model,
        )
        posed_vertices = PosedVertices.from_poses(templates, self.meshes.interpolation, clouds, poses)
        residuals = build_shape_residuals(posed_vertices, surfaces, self.scan, replace(matches, to_model=to_model))
        neighbors = templates.displacement_grids.neighbors
        prior = ShapePrior.from_weights(prior_mean, neighbors, templates.cloth_weight, weights, stiffness)
        displacement, losses = optimize_shapes(residuals, displacement, prior, weights, scale, self.config.shape_steps)
        observation = Observation(compute_coverage(residuals, len(displacement)), RigState.from_matches(matches))
        return ShapeParams(displacement, None), losses, observation
