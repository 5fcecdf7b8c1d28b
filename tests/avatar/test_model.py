import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hi4d_jax.avatar.meshing import extract_canonical_mesh
from hi4d_jax.avatar.model import (
    compute_occupancy,
    find_grid_roots,
    make_grid_skinning,
    reduce_root_distances,
)
from hi4d_jax.avatar.search import search_roots
from hi4d_jax.geometry.skinning import invert_affine, transform_points
from tests.avatar.scans import make_clothed_mesh, sample_near_surface


def test_find_grid_roots_inverts_skinning(avatar, random_pose):
    weights, pose = avatar.sample_weight_volume(), random_pose(0, spread=0.6)
    skinning = make_grid_skinning(weights, avatar.skeleton.compute_bone_transforms(pose))
    canonical = jnp.asarray(sample_near_surface(extract_canonical_mesh(avatar, avatar.mean_rotations, 0.02), 4000))
    posed = transform_points(skinning(canonical), canonical)
    roots = jax.jit(find_grid_roots)(avatar, weights, pose, posed)
    actual, expected = (avatar.compute_distance(x, weights(x), pose.rotations) for x in (roots.point[:, 0], canonical))
    same = jnp.linalg.norm(roots.point[:, 0] - canonical, axis=-1) < 1e-3
    assert (
        same | roots.converged[:, 0] & (actual < expected)
    ).mean() > 0.98  # where limbs overlap, the root with the lower distance is returned
    residuals = jnp.linalg.norm(transform_points(skinning(roots.point), roots.point) - posed[:, None], axis=-1)
    np.testing.assert_allclose(residuals, roots.error, atol=1e-5)


@pytest.mark.parametrize("seed", [1, 2])
def test_compute_occupancy_matches_a_search_from_every_bone(avatar, body, random_pose, seed):
    pose, weights = random_pose(seed, spread=0.6), avatar.sample_weight_volume()
    bones, points = (
        avatar.skeleton.compute_bone_transforms(pose),
        jnp.asarray(sample_near_surface(make_clothed_mesh(body, pose), 4000)),
    )
    roots = search_roots(
        make_grid_skinning(weights, bones),
        points,
        transform_points(invert_affine(bones), points[:, None]),
        step_count=30,
    )
    inside = (
        reduce_root_distances(avatar.compute_distance(roots.point, weights(roots.point), pose.rotations), roots) < 0
    )
    assert 0.3 < inside.mean() < 0.7
    assert ((compute_occupancy(avatar, pose, points) > 0.5) == inside).mean() >= 0.995
