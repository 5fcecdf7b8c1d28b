"""Registration: a multi-start search that fits a body to the scan of one person, with or without keypoints."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.spatial.transform import Rotation

from hi4d_jax.body.model import Body, BodyParams, Pose
from hi4d_jax.body.prior import get_joint_ranges, make_symmetric_pose
from hi4d_jax.config import Weights
from hi4d_jax.fitting.correspondences import ScanSamples, sample_scan
from hi4d_jax.fitting.keypoints import Keypoints, fit_keypoints
from hi4d_jax.fitting.least_squares import make_geometric_schedule
from hi4d_jax.fitting.limb_restarts import COARSE_POINT_COUNT
from hi4d_jax.fitting.parametric_cloud import (
    FIXED_SHAPE_PRIOR,
    SKIN_POINT_COUNT,
    ParametricPointCloud,
    make_keypoint_cloud,
    make_skin_cloud,
)
from hi4d_jax.fitting.quality import HIP_JOINTS, QUALITY_LIMITS
from hi4d_jax.fitting.registration_energy import minimize_registration_energy, restart_all_limbs
from hi4d_jax.geometry.point_cloud import PointCloud
from hi4d_jax.geometry.visibility import compute_sample_evidence
from hi4d_jax.mesh.triangle_mesh import Mesh

CANDIDATE_SLICE = slice(4)  # of the coarse fits, sorted by increasing energy
DETAIL_DENSITY = 3.0
HEADING_COUNT = 4
RAISED_LEG_ANGLE = -1.2  # radians about the hip's X axis
SITTING_ANGLES = {(1, 2): (-1.4, 0, 0.15), (4, 5): (0.9, 0, 0), (3,): (0.2, 0, 0)}


@dataclass(frozen=True)
class Registration:
    """A body fitted to one scan, with its energy and quality measures."""

    fit: BodyParams
    energy: float
    measures: dict[str, float]
    """The result of `measure_registration`."""

    @property
    def faults(self) -> list[str]:
        """The keys of QUALITY_LIMITS whose measure exceeds the limit or is NaN."""
        return [name for name, limit in QUALITY_LIMITS.items() if not self.measures[name] <= limit]

    @property
    def failed(self) -> bool:
        """Whether any quality limit is exceeded."""
        return bool(self.faults)

    @property
    def inlier_fraction(self) -> float:
        """The fraction of the scan within MAX_INLIER_DISTANCE of the body."""
        return 1 - self.measures["unexplained"]

    @property
    def is_one_person(self) -> bool:
        """Whether a body of plausible shape explains most of the scan."""
        return not {"unexplained", "odd shape"} & set(self.faults)

    @property
    def is_prop(self) -> bool:
        """Whether the scan is an object. A contorted body can cover a crate or a chair, but not two fused people."""
        return {"contorted", "hand, foot or head astray"} <= set(self.faults) and "missed part" not in self.faults


@dataclass(frozen=True)
class RegistrationTarget:
    """One person's scan and optional keypoints, in world space."""

    mesh: Mesh
    keypoints: Keypoints | None = None

    @cached_property
    def samples(self) -> ScanSamples:
        """SKIN_POINT_COUNT samples of the scan."""
        return sample_scan(self.mesh, SKIN_POINT_COUNT, DETAIL_DENSITY)

    @cached_property
    def weighted_samples(self) -> ScanSamples:
        """The same with their evidence, so that a bridge in an armpit or between the legs does not widen the body."""
        cloud = self.samples.cloud
        evidence = compute_sample_evidence(self.mesh, np.asarray(cloud.points), np.asarray(cloud.normals))
        return replace(self.samples, cloud=replace(cloud, evidence=jnp.asarray(evidence)))


def _make_initial_fits(model: ParametricPointCloud, cloud: PointCloud, betas: Array) -> list[BodyParams]:
    """Return four headings each of standing, sitting, and both directions of the scan's long axis unless upright."""
    points = np.asarray(cloud.points)
    long_axis, wide_axis, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)[2]
    relaxed = get_joint_ranges(len(model.joint_directions)).relaxed
    vertical = np.array([0.0, 1, 0])
    postures = [(vertical, relaxed), (vertical, relaxed + make_symmetric_pose(SITTING_ANGLES, len(relaxed)))]
    postures += [(up, relaxed) for up in (long_axis, -long_axis) if up[1] < 0.9]
    fits = []
    for up, angles in postures:
        lateral_axis = wide_axis if abs(wide_axis @ up) < 0.7 else long_axis
        alignment = Rotation.align_vectors([up, lateral_axis], [vertical, [1, 0, 0]], weights=[np.inf, 1])[0]
        for heading in range(HEADING_COUNT):
            root = (alignment * Rotation.from_rotvec(vertical * heading * np.pi / (HEADING_COUNT / 2))).as_rotvec()
            rotations = jnp.asarray(np.vstack([root, angles[1:]]), jnp.float32)
            center = np.mean(np.asarray(model.apply_pose(BodyParams(Pose(rotations, jnp.zeros(3)), betas)).points), 0)
            fits.append(BodyParams(Pose(rotations, jnp.asarray(points.mean(0) - center)), betas))
    return fits


def select_best(*registrations: Registration) -> Registration:
    """Return the registration with the lowest energy."""
    return min(registrations, key=attrgetter("energy"))


class Registrar:
    """Fits one body model to scans by minimising eq. 1.

    Attributes:
        model: Samples of the body's skin.
        coarse_model: The first COARSE_POINT_COUNT of those samples.
        markers: The body's keypoints.
    """

    def __init__(self, body: Body, weights: Weights) -> None:
        self.body, self.weights = body, weights
        self.model, self.keypoint_cloud = make_skin_cloud(body), make_keypoint_cloud(body)
        self.coarse_model = self.model.subsample(COARSE_POINT_COUNT)

    def _minimize_energy(
        self, start: BodyParams, target: RegistrationTarget, *, is_fine: bool, shape_prior: float
    ) -> Registration:
        if is_fine:
            model, scan, scales = self.model, target.weighted_samples, make_geometric_schedule(0.025, 0.01, 10)
        else:
            model, scan = self.coarse_model, target.samples.subsample(COARSE_POINT_COUNT)
            scales = make_geometric_schedule(0.15, 0.025, 16)
        keypoint_data = None if target.keypoints is None else (self.keypoint_cloud, target.keypoints)
        fit, energy, measures = minimize_registration_energy(
            model, start, scan, keypoint_data, self.weights, scales, np.float32(shape_prior)
        )
        return Registration(fit, float(energy), {name: float(value) for name, value in measures.items()})

    def _restart_limbs(self, fit: BodyParams, target: RegistrationTarget) -> BodyParams:
        return restart_all_limbs(self.coarse_model, fit, target.samples, self.weights)

    def register_scan(
        self, target: RegistrationTarget, betas: Array | None = None, candidate_slice: slice = CANDIDATE_SLICE
    ) -> Registration:
        """Register a scan with no initial pose, by a search over headings, postures and limb poses.

        Args:
            target: The scan and its keypoints.
            betas: Fixed shape parameters. By default the shape is fitted too.
            candidate_slice: The coarse fits whose limbs are restarted, as a slice of all fits sorted by energy.
        """
        fit_shape = betas is None
        betas = jnp.zeros(self.model.point_directions.shape[-1]) if betas is None else betas
        # While limbs may still be misplaced, a stronger prior stops the shape from compensating for them.
        shape_prior = 5 * self.weights.shape_prior if fit_shape else FIXED_SHAPE_PRIOR
        fit_coarse = partial(self._minimize_energy, target=target, is_fine=False, shape_prior=shape_prior)
        initial_fits = _make_initial_fits(self.coarse_model, target.samples.cloud, betas)
        candidates = sorted(map(fit_coarse, initial_fits), key=attrgetter("energy"))[candidate_slice]
        best = select_best(*(fit_coarse(self._restart_limbs(candidate.fit, target)) for candidate in candidates))
        starts = [self._restart_limbs(best.fit, target)]
        if target.keypoints is not None:
            keypoint_fit = fit_keypoints(self.keypoint_cloud, target.keypoints, self.weights)
            starts.append(fit_coarse(replace(keypoint_fit, betas=betas)).fit)
        return select_best(*(self.refine_registration(target, start, fit_shape=fit_shape) for start in starts))

    def search_raised_legs(self, target: RegistrationTarget, betas: Array) -> Registration:
        """Register from standing poses with one leg raised, keeping the shape `betas`.

        From the default starts, the wrong leg can match a raised leg and twist the torso.
        """
        standing_fits = _make_initial_fits(self.coarse_model, target.samples.cloud, betas)[:HEADING_COUNT]
        poses = [
            replace(fit.pose, rotations=fit.pose.rotations.at[hip, 0].set(RAISED_LEG_ANGLE))
            for fit in standing_fits
            for hip in HIP_JOINTS
        ]
        return select_best(
            *(self.register_from_previous(target, BodyParams(pose, betas), fit_shape=False) for pose in poses)
        )

    def register_from_previous(
        self, target: RegistrationTarget, start: BodyParams, *, fit_shape: bool = True
    ) -> Registration:
        """Register from a `start` that is approximately correct except for its limbs, which are restarted."""
        coarse_fit = self._minimize_energy(start, target, is_fine=False, shape_prior=FIXED_SHAPE_PRIOR).fit
        return self.refine_registration(target, self._restart_limbs(coarse_fit, target), fit_shape=fit_shape)

    def refine_registration(
        self, target: RegistrationTarget, start: BodyParams, *, fit_shape: bool = False
    ) -> Registration:
        """Minimise eq. 1 locally at full resolution, from a `start` that is approximately correct."""
        shape_prior = self.weights.shape_prior if fit_shape else FIXED_SHAPE_PRIOR
        return self._minimize_energy(start, target, is_fine=True, shape_prior=shape_prior)
