"""The Broyden search inside the shape step."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hi4d_jax.avatar.displacement import LEVEL_OF_ROW
from hi4d_jax.fitting.correspondences import find_correspondences
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.tracking.frame_problem import FrameProblem, ShapeParams
from hi4d_jax.tracking.loop import ROUND_SCALES
from hi4d_jax.tracking.query_points import MAX_FIELD_DISTANCE, compute_root_distances
from hi4d_jax.tracking.tracker import stack_trees
from tests.tracking.scenes import BACK_TO_BACK

SAMPLE_COUNT = 1024  # per person
NORMAL_OFFSET = 0.002  # metres from the canonical surface to each sample's true root
DISPLACEMENT = np.array([0.006, -0.004, 0.005], np.float32)
MESH_DISTANCE = -0.004  # an incorrect value, which the search must replace


@pytest.fixture(scope="module")
def search_samples(tracker, config, back_to_back_scan):
    """Returns a function that searches for samples with known roots, given their distance to the mesh."""
    templates, poses = tracker.templates, stack_trees(BACK_TO_BACK)
    frame = FrameProblem.from_poses(templates, back_to_back_scan, config.weights, poses, config.tracking)
    vertices, normals = frame.meshes.vertices, templates.cloud.surface.normals
    displacement = jnp.zeros((2, len(LEVEL_OF_ROW), 3)).at[:, LEVEL_OF_ROW == 0].set(DISPLACEMENT)

    def pose_points(points):
        clouds = templates.cloud.replace(surface=templates.cloud.surface.replace(points=points))
        return jax.vmap(SkinnedPointCloud.apply_pose)(clouds, poses)

    samples = pose_points(vertices + NORMAL_OFFSET * normals + DISPLACEMENT).points[:, :SAMPLE_COUNT].reshape(-1, 3)
    # The surfaces lack the displacement, so every start is 9 mm from its root, and only the iteration can reach it.
    surfaces = pose_points(vertices)
    labels, indices = np.divmod(np.arange(len(samples)), SAMPLE_COUNT)
    matches = find_correspondences(surfaces, back_to_back_scan, SAMPLE_COUNT, 0.02)

    def compute_distances(mesh_distance, table=displacement):
        hit = replace(matches.to_model, index=indices, distance=np.full(len(samples), mesh_distance, np.float32))
        known_matches = replace(matches, labels=labels, to_model=hit)
        arguments = templates, vertices, table, poses, poses.rotations, surfaces, samples, known_matches
        return np.asarray(jax.jit(compute_root_distances)(*arguments).distance)

    return compute_distances


def test_compute_root_distances_recovers_known_offsets_through_skinning_and_displacement(search_samples):
    errors = np.abs(search_samples(MESH_DISTANCE) - NORMAL_OFFSET).reshape(2, -1)
    assert np.median(errors, axis=1).max() < 0.0001
    assert np.quantile(errors, 0.9, axis=1).max() < 0.0005


def test_compute_root_distances_keeps_mesh_distances_beyond_the_field_range(search_samples):
    np.testing.assert_allclose(search_samples(1.5 * MAX_FIELD_DISTANCE), 1.5 * MAX_FIELD_DISTANCE)


def test_compute_root_distances_keeps_mesh_distances_where_the_search_diverges(search_samples):
    table = jnp.full((2, len(LEVEL_OF_ROW), 3), jnp.nan, jnp.float32)
    np.testing.assert_allclose(search_samples(MESH_DISTANCE, table), MESH_DISTANCE)


def test_refine_shapes_reads_the_field_in_the_last_round_and_the_mesh_in_the_first(tracker, config, back_to_back_scan):
    poses, sizes = stack_trees(BACK_TO_BACK), replace(config.tracking, shape_steps=0)

    @jax.jit
    def compute_occupancy_loss(templates, scan, field_bias, scale):
        frame = FrameProblem.from_poses(templates, scan, config.weights, poses, sizes)
        # The mesh is already computed, so only distances from the search depend on the bias.
        frame = replace(frame, templates=templates.replace(field_values=templates.field_values + field_bias))
        shapes = ShapeParams(jnp.zeros((2, len(LEVEL_OF_ROW), 3)), None)
        return frame.refine_shapes(templates.cloud, poses, shapes, shapes.displacement, scale, 1.0)[1]["occupancy"]

    first_round, last_round = (
        [compute_occupancy_loss(tracker.templates, back_to_back_scan, bias, scale) for bias in (0.0, 0.01)]
        for scale in ROUND_SCALES
    )
    assert first_round[1] == first_round[0]
    assert last_round[1] > 5 * last_round[0] > 0
