from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hi4d_jax import AvatarConfig
from hi4d_jax.avatar.model import Avatar, compute_occupancy, find_roots, initialize_avatar
from hi4d_jax.avatar.samples import TrainingSamples
from hi4d_jax.avatar.search import Root
from hi4d_jax.avatar.snarf import SKINNING_LAYER_COUNT, compute_tree_softmax
from hi4d_jax.avatar.trainable import make_cloth_offset_grid
from hi4d_jax.avatar.training import compute_frame_loss, fit_samples
from hi4d_jax.results.avatars import load_avatars, save_avatar
from tests.avatar.scans import make_clothed_mesh, sample_near_surface


def test_compute_tree_softmax_divides_weight_among_children():
    # The root retains 1/6, and passes 2/6 and 3/6 to its children. Joint 1 retains half of its weight.
    weights = compute_tree_softmax(jnp.log(jnp.array([9.0, 2, 3, 1])), (-1, 0, 0, 1))
    np.testing.assert_allclose(weights, np.array([1, 1, 3, 1]) / 6, atol=1e-6)


def test_compute_tree_softmax_sums_to_one_with_large_logits(body):
    logits = np.random.default_rng(0).normal(300, 2, (1000, 24)) * np.resize([1, 1, 1, -1, 0.01], 24)
    weights = jax.jit(compute_tree_softmax, static_argnums=1)(logits.astype(np.float32), body.parents)
    np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-6)


@pytest.fixture(scope="module")
def snarf_avatar(body):
    return initialize_avatar(body, np.zeros(10, np.float32), "snarf")


def test_initialize_avatar_gives_snarf_a_sphere(snarf_avatar):
    points = snarf_avatar.body_distance.center + jnp.array([[0.0, 0, 0], [0, 2, 0], [-2, 0, 0]])
    distances = jax.jit(Avatar.compute_distance)(snarf_avatar, points, None, snarf_avatar.mean_rotations)
    assert np.sign(distances).tolist() == [-1, 1, 1]


def test_find_roots_requests_full_precision_for_every_matrix_product(snarf_avatar, random_pose):
    """A CPU ignores the precision, so the test reads the program that a GPU would compile."""
    exported = jax.export.export(jax.jit(find_roots), platforms=["cuda"])(
        snarf_avatar, None, random_pose(0), jnp.ones((4, 3))
    )
    products = [line for line in exported.mlir_module().splitlines() if "dot_general %" in line]
    assert len(products) >= 2 * (SKINNING_LAYER_COUNT + 1)
    assert all("[HIGHEST, HIGHEST]" in line for line in products)


@pytest.mark.parametrize(("occupancy", "expected"), [(1.0, 15.94), (0.0, 0.0)])
def test_compute_frame_loss_treats_a_point_with_no_root_as_outside(snarf_avatar, random_pose, occupancy, expected):
    roots = Root(jnp.zeros((1, 2, 3)), jnp.full((1, 2), jnp.inf))
    batch = TrainingSamples(jnp.zeros((1, 3)), np.float32([occupancy]), roots, jnp.zeros((1, 2, 3, 3)))
    cloth_offset = jnp.zeros((make_cloth_offset_grid(snarf_avatar).size, 3))
    loss = jax.jit(compute_frame_loss)(snarf_avatar, random_pose(0), cloth_offset, batch, True)
    assert loss == pytest.approx(expected, abs=0.01)


def test_fit_samples_trains_snarf_to_classify_held_out_points(snarf_avatar, body, random_pose, tmp_path):
    pose = random_pose(0)
    mesh = make_clothed_mesh(body, pose)
    # Detail at 1 cm takes thousands of steps, so these samples are coarser. Equal classes make guessing cost ln 2.
    candidates = np.random.default_rng(0).permutation(sample_near_surface(mesh, 16_000, sigma=0.15))
    is_inside = mesh.contains_points(candidates)
    points = np.stack([candidates[is_inside][:1280], candidates[~is_inside][:1280]], 1).reshape(-1, 3)
    occupancy = np.resize(np.float32([1, 0]), len(points))
    config = AvatarConfig(network="snarf", alignment=False, frames=1, samples=2048, batch=48, steps=45)
    trained, losses = fit_samples(
        replace(snarf_avatar, mean_rotations=pose.rotations),
        jax.tree.map(lambda x: x[None], pose),
        TrainingSamples(jnp.asarray(points[None, :2048]), jnp.asarray(occupancy[None, :2048])),
        config,
    )
    accuracy = np.mean((compute_occupancy(trained, pose, points[2048:]) > 0.5) == occupancy[2048:])
    assert np.isfinite(losses).all() and losses[-20:].mean() < 0.55 and losses[0] > 0.75
    assert accuracy > 0.72
    before, after = (jax.jit(Avatar.compute_skinning_weights)(x, x.landmarks) for x in (snarf_avatar, trained))
    assert np.abs(after - before).max() > 0.05
    save_avatar(tmp_path, trained, body)
    assert load_avatars(tmp_path, [body])[0].avatar.network == "snarf"
