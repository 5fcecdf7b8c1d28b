"""Rough poses from which tracking can start: from `--init`, from keypoints, or by registration (section 5.1)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.vq import kmeans2

from hi4d_jax.body.model import BodyParams, Pose, pose_body
from hi4d_jax.body.prior import BODY_JOINT_COUNT
from hi4d_jax.errors import InputError
from hi4d_jax.fitting.keypoints import Keypoints, fit_keypoints, refine_to_keypoints
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.pipeline.cast import Cast
from hi4d_jax.pipeline.reader import SequenceReader
from hi4d_jax.scan.frame import Scan

SAME_MODEL_TOLERANCE = 0.002  # metres between stored joints and those that our body gives for the same parameters
MAX_KEYPOINT_FRAMES = 10
CLUSTER_SAMPLE_COUNT, CLUSTER_RESTARTS = 4096, 5
NEVER_APART_REMEDY = "Pass --avatars or --solo for the same people, starting poses with --init, or --keypoints."


@dataclass(frozen=True)
class FrameParams:
    """Every person's body parameters in one frame, in internal coordinates."""

    index: int
    fits: list[BodyParams]

    @property
    def poses(self) -> list[Pose]:
        """One for each person."""
        return [fit.pose for fit in self.fits]


def rank_start_frames(reader: SequenceReader, cast: Cast) -> list[int]:
    """Return frame indices, easiest to split first: contact-free, then by falling area, as contact hides surface."""
    return sorted(range(len(reader)), key=lambda k: (not cast.is_contact_free[k], -reader.summaries[k].area))


def _split_by_position(scan: Scan, person_count: int) -> list[Mesh]:
    """Split a scan into its components or, where people touch, by k-means on the ground plane."""
    if len(scan.person_components) == person_count:
        return [scan.mesh.extract_subset(mask) for mask in scan.person_components]
    mesh = scan.people
    points = mesh.sample_surface(CLUSTER_SAMPLE_COUNT, np.random.default_rng(0))[0][:, [0, 2]]
    clusterings = [kmeans2(points, person_count, iter=30, minit="++", seed=seed) for seed in range(CLUSTER_RESTARTS)]
    centers = min(clusterings, key=lambda clustering: np.square(points - clustering[0][clustering[1]]).sum())[0]
    cluster = np.linalg.norm(mesh.vertices[:, None, [0, 2]] - centers, axis=-1).argmin(1)
    return [mesh.extract_subset(cluster == k) for k in range(person_count)]


def find_unordered_poses(reader: SequenceReader, cast: Cast, index: int, scan: Scan) -> list[Pose]:
    """Return every person's pose in `scan`, the frame at `index`, in no particular order."""
    registrar = cast.registrars[0]
    if not cast.is_contact_free[index] and len(people := reader.find_keypoints(index, scan.people)) == len(cast):
        return [fit_keypoints(registrar.keypoint_cloud, keypoints, cast.weights).pose for keypoints in people]
    targets = [reader.make_registration_target(index, mesh) for mesh in _split_by_position(scan, len(cast))]
    return [registrar.register_scan(target).fit.pose for target in targets]


def fit_keypoint_frame(reader: SequenceReader, cast: Cast) -> FrameParams:
    """Fit bodies, ordered by rising X, in the easiest frame that has keypoints for every person.

    Raises:
        InputError: There is no such frame.
    """
    numbers = reader.keypoint_files.frames if reader.keypoint_files else []
    for index in [k for k in rank_start_frames(reader, cast) if reader.numbers[k] in numbers][:MAX_KEYPOINT_FRAMES]:
        people = reader.find_keypoints(index, reader.scan(index).people)
        if len(people) == len(cast):
            people.sort(key=lambda keypoints: keypoints.detected_points[:, 0].mean())
            pairs = zip(cast.registrars, people, strict=True)
            return FrameParams(
                index, [fit_keypoints(r.keypoint_cloud, keypoints, cast.weights) for r, keypoints in pairs]
            )
    raise InputError(f"The {len(cast)} people in {reader.clip.directory} are never all apart. {NEVER_APART_REMEDY}")


def retarget_initial_params(reader: SequenceReader, cast: Cast) -> FrameParams | None:
    """Convert the parameters of `--init`, if any. Those of another model, such as Hi4D's SMPL, go by their joints."""
    if cast.initial_params is None:
        return None
    index, stored = cast.initial_params
    fits = [stored.to_body_params(person, body, reader.world) for person, body in enumerate(cast.bodies)]
    for person, source_joints in enumerate([] if stored.joints is None else stored.joints):
        fit, body = fits[person], cast.bodies[person]
        joints = replace(reader.world, unit=1.0).to_internal(source_joints)
        if np.abs(pose_body(body, fit.betas, fit.pose)[1][:BODY_JOINT_COUNT] - joints).max() > SAME_MODEL_TOLERANCE:
            translation = joints[0] - body.make_skeleton(0 * fit.betas).joints[0]
            initial = BodyParams(Pose(fit.pose.rotations, translation), 0 * fit.betas)
            markers = cast.registrars[person].keypoint_cloud
            fits[person] = refine_to_keypoints(markers, initial, Keypoints.from_joints(joints), cast.weights)
    return FrameParams(index, fits)
