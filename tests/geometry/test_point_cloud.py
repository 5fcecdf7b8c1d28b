import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from hi4d_jax.fitting.correspondences import sample_scan
from hi4d_jax.geometry.point_cloud import PointCloud, compute_progressive_order, find_nearest, find_packed_argmin
from hi4d_jax.mesh.triangle_mesh import Mesh

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS)
def test_find_packed_argmin_finds_the_minimum_including_zero(seed):
    costs = np.random.default_rng(seed).exponential(size=(8, 704)).astype(np.float32)
    costs[0, 313] = 0
    assert (
        costs[np.arange(8), find_packed_argmin(lambda columns: jnp.asarray(costs[:, columns]), 704)]
        <= 1.001 * costs.min(1)
    ).all()


def test_find_nearest_is_unchunked_on_accelerators_with_equal_results(body, monkeypatch):
    cloud = sample_scan(Mesh.from_arrays(body.template, body.faces), 8192, 3.0).cloud
    queries = PointCloud(cloud.points[-3000:] + 0.004, cloud.normals[-3000:], cloud.spacing)
    loops = {
        platform: "while"
        in jax.export.export(jax.jit(lambda: find_nearest(cloud, queries).index), platforms=[platform])().mlir_module()
        for platform in ("cpu", "cuda", "tpu")
    }
    assert loops == {"cpu": True, "cuda": False, "tpu": False}
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda rows, cpu, default: default(rows))
    unchunked = jax.jit(lambda: find_nearest.__wrapped__(cloud, queries, 0.01).index)()
    monkeypatch.undo()
    assert np.mean(unchunked == find_nearest(cloud, queries, 0.01).index) > 0.999


def test_find_nearest_matches_brute_force(body):
    cloud = sample_scan(Mesh.from_arrays(body.template + 5, body.faces), 8192, 3.0).cloud
    queries = cloud.points[-2000:] + np.random.default_rng(0).normal(0, 0.01, (2000, 3))
    actual = find_nearest(cloud, PointCloud(queries, cloud.normals[-2000:], cloud.spacing)).index
    table = cdist(queries, cloud.points)
    assert np.mean(table[np.arange(2000), actual] < table.min(1) + 1e-4) > 0.99


def test_compute_progressive_order_prefix_covers_dense_and_sparse_regions():
    rng = np.random.default_rng(0)
    points = np.r_[rng.uniform(0, 1, (20_000, 3)) * [0.1, 0.1, 0], rng.uniform(0, 1, (2000, 3)) * [1, 1, 0]]
    assert cdist(points, points[compute_progressive_order(points)[:150]]).min(1).max() < 0.13
