"""Benchmarks of single stages. Each is timed on its first call, which compiles, and on its fastest later call."""

import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from hi4d_jax import Config, SoloConfig, open_clip
from hi4d_jax.annotate.bridges import CaptureModel
from hi4d_jax.annotate.contact import find_instance_contact
from hi4d_jax.annotate.frame import split_scan
from hi4d_jax.annotate.labels import label_scan
from hi4d_jax.annotate.masks import render_label_images
from hi4d_jax.avatar.meshing import extract_canonical_mesh, sample_weight_volume
from hi4d_jax.avatar.model import (
    Avatar,
    compute_occupancy,
    find_roots,
    initialize_avatar,
    make_grid_skinning,
    reduce_root_distances,
)
from hi4d_jax.avatar.search import search_roots
from hi4d_jax.avatar.training import TrainingScan, fit_samples, prepare_training, train_avatar
from hi4d_jax.body.model import Pose
from hi4d_jax.evaluate.geometry import compare_surfaces
from hi4d_jax.fitting.correspondences import UNPINNED, ScanSamples, find_correspondences
from hi4d_jax.fitting.registration import Registrar, RegistrationTarget
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.geometry.point_cloud import PointCloud
from hi4d_jax.geometry.skinning import invert_affine, transform_points
from hi4d_jax.io.arrays import write_arrays
from hi4d_jax.io.bodies import load_body
from hi4d_jax.mesh.triangle_mesh import normalize_vectors
from hi4d_jax.results.layout import write_masks
from hi4d_jax.synthetic.capture import simulate_capture
from hi4d_jax.synthetic.clips import CAMERA_RIG
from hi4d_jax.synthetic.people import make_person
from hi4d_jax.synthetic.random_poses import sample_free_pose
from hi4d_jax.synthetic.scenes import ActorSpec
from hi4d_jax.tracking.query_points import compute_root_distances
from hi4d_jax.tracking.template import Template, make_template, split_vertex_values
from hi4d_jax.tracking.tracker import stack_trees

POINT_COUNT = 200_000
SAMPLE_SIGMA = 0.01  # metres from the surface
MIN_WARM_SECONDS = 1.5


def time_function(name: str, function: Callable[[], Any], point_count: int | None = None) -> dict[str, Any]:
    """Returns a table row with the cold and warm seconds of `function`, its rate, and the process's peak memory."""
    seconds: list[float] = []
    while len(seconds) < 2 or sum(seconds[1:]) < MIN_WARM_SECONDS:
        start_time = time.perf_counter()
        jax.block_until_ready(function())
        seconds.append(time.perf_counter() - start_time)
    row = {"what": name, "cold_s": seconds[0], "warm_s": min(seconds[1:])}
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return row | {"points_per_s": point_count and round(point_count / min(seconds[1:])), "peak_gb": peak_gb}


@dataclass(frozen=True)
class Workload:
    """One person's avatar and scans, and points near the first scan. Other implementations can be timed on these."""

    avatar: Avatar
    scans: list[TrainingScan]
    points: jax.Array
    normals: jax.Array
    """The scan's normal at the origin of each point."""

    @classmethod
    def generate(cls, point_count: int = POINT_COUNT) -> Self:
        """Generates four scans of a synthetic person, from a fixed seed."""
        person = make_person(load_body(), ActorSpec({}, 1.75), rng := np.random.default_rng(0))
        poses = [sample_free_pose(person, rng) for _ in range(4)]
        scans = [TrainingScan(pose, simulate_capture([person.make_surface(pose, 0)], 0.009, rng)[0]) for pose in poses]
        surface_points, face_indices = scans[0].scan.sample_surface(point_count, rng)
        order = rng.permutation(point_count)
        points = rng.normal(surface_points[order], SAMPLE_SIGMA)
        normals = normalize_vectors(scans[0].scan.face_vectors[face_indices[order]])
        avatar = initialize_avatar(person.body, jnp.asarray(person.betas))
        return cls(avatar, scans, jnp.asarray(points), jnp.asarray(normals))

    def save_npz(self, path: Path) -> None:
        """Writes the posed points, their labels, the bone transforms, and samples of the skinning weights to an npz."""
        pose, rng = self.scans[0].pose, np.random.default_rng(0)
        canonical = jnp.asarray(rng.normal(rng.choice(np.asarray(self.avatar.landmarks), 40_000), 3 * SAMPLE_SIGMA))
        write_arrays(
            path,
            points=self.points,
            inside=self.scans[0].scan.contains_points(np.asarray(self.points)),
            rotations=pose.rotations,
            bones=self.avatar.skeleton.compute_bone_transforms(pose),
            canonical=canonical,
            weights=self.avatar.compute_skinning_weights(canonical),
        )


@jax.jit
def _query_from_every_bone(avatar: Avatar, pose: Pose, points: jax.Array) -> jax.Array:
    weights, bones = avatar.sample_weight_volume(), avatar.skeleton.compute_bone_transforms(pose)
    roots = search_roots(
        make_grid_skinning(weights, bones),
        points,
        transform_points(invert_affine(bones), points[:, None]),
        step_count=30,
    )
    return reduce_root_distances(avatar.compute_distance(roots.point, weights(roots.point), pose.rotations), roots) < 0


@jax.jit
def query_tracking_distances(templates: Template, poses: Pose, scan: ScanSamples) -> jax.Array:
    """Returns signed distances as the default tracker computes them in its last shape step.

    It poses the template, finds the nearest vertex, runs Broyden's method from there, and evaluates the shape field.
    `templates` and `poses` have a leading axis of length 1.
    """
    point_count, vertices = len(scan.cloud.points), templates.cloud.surface.points
    surfaces = jax.vmap(SkinnedPointCloud.apply_pose)(templates.cloud, poses)
    matches = find_correspondences(surfaces, scan, point_count, SAMPLE_SIGMA)
    displacement = 1e-4 * templates.displacement_grids.node_positions  # not a constant, which XLA would fold
    return compute_root_distances(
        templates, vertices, displacement, poses, poses.rotations, surfaces, scan.cloud.points, matches
    ).distance


def benchmark_avatar(workload: Workload) -> Iterator[dict[str, Any]]:
    """Yields a row for each avatar stage. The training rate includes the searches, but not the labelling of points."""
    config, pose, trained = SoloConfig(), workload.scans[0].pose, []
    inputs = prepare_training(workload.avatar, workload.scans, config)
    yield time_function("training steps", lambda: fit_samples(*inputs, config), config.steps * config.batch)
    yield time_function(
        "avatar from 24 registered scans",
        lambda: trained.append(train_avatar(workload.avatar, workload.scans, config)[0]),
    )

    avatar, find = trained[0], jax.jit(find_roots)
    yield time_function(
        "search", lambda: find(avatar, sample_weight_volume(avatar), pose, workload.points), POINT_COUNT
    )
    subset = workload.points[:20_000]
    agreement = np.mean((compute_occupancy(avatar, pose, subset) > 0.5) == _query_from_every_bone(avatar, pose, subset))
    yield time_function("occupancy query", lambda: compute_occupancy(avatar, pose, workload.points), POINT_COUNT) | {
        "agreement": float(agreement)
    }
    templates = stack_trees([make_template(avatar, load_body(), pose.rotations, Config().tracking.vertices)])
    scan = ScanSamples(PointCloud(workload.points, workload.normals, jnp.zeros(())), jnp.full(POINT_COUNT, UNPINNED))
    args = templates, stack_trees([pose]), scan
    yield time_function("tracking query", lambda: query_tracking_distances(*args), POINT_COUNT)
    yield time_function("mesh extraction", lambda: extract_canonical_mesh(avatar, pose.rotations, 0.008))
    registrar = Registrar(load_body(), Config().weights)
    yield time_function("registration", lambda: registrar.register_scan(RegistrationTarget(workload.scans[0].scan)))


def benchmark_frame(sequence_directory: Path, avatars: Path, output_directory: Path) -> Iterator[dict[str, Any]]:
    """Yields a row for each stage of the clip's last frame. `track` reads and labels each frame twice."""
    job = open_clip(sequence_directory, avatars=avatars)
    start, last = job.start(), len(job.reader) - 1
    tracker, state = start.tracker, start.state
    for frame in range(start.frame + 1, last):
        state = tracker.step(state, tracker.sample(job.reader.scan(frame)))[0]
    samples = tracker.sample(scan := job.reader.scan(last))
    diagnostics = tracker.step(state, samples)[1]
    evidence = split_vertex_values(diagnostics.evidence, tracker.meshes(diagnostics))
    labels, capture = label_scan(scan, tracker.meshes(diagnostics), evidence), CaptureModel(float(state.rig.sparsity))
    people = split_scan(scan, labels, tracker.meshes(diagnostics), job.config, capture)[0]

    def draw_masks() -> None:
        for k, label_image in enumerate(render_label_images(people, 2 * CAMERA_RIG)):
            write_masks(output_directory, 0, str(k), label_image, len(people))

    def copy_meshes() -> list:
        """Meshes cache their search trees, whose construction must be part of the time."""
        return [replace(mesh) for mesh in people]

    yield time_function("frame: read and sample", lambda: tracker.sample(job.reader.scan(last)))
    yield time_function("frame: track", lambda: tracker.step(state, samples)) | {"cold_s": None}
    yield time_function("frame: label", lambda: label_scan(scan, tracker.meshes(diagnostics), evidence))
    yield time_function(
        "frame: cut", lambda: split_scan(scan, labels, tracker.meshes(diagnostics), job.config, capture)
    )
    yield time_function("frame: contact", lambda: find_instance_contact(copy_meshes()))
    yield time_function("frame: 8 masks, written", draw_masks)
    yield time_function("evaluation of one union", lambda: compare_surfaces(copy_meshes(), replace(scan.people)))
