import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads

from hi4d_jax.geometry.grid import Grid, gather_weighted, scatter_weighted

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS)
def test_interpolate_values_is_exact_for_linear_functions(seed):
    rng, grid = np.random.default_rng(seed), Grid.from_center(jnp.zeros(3), (1, 2, 1), 0.25)
    slope, points = rng.normal(size=(3, 2)), rng.uniform(-0.5, 0.5, (20, 3))
    np.testing.assert_allclose(
        grid.interpolate_values(grid.compute_node_positions() @ slope, jnp.asarray(points)), points @ slope, atol=1e-5
    )


@given(SEEDS)
def test_resample_values_matches_interpolation_at_every_node(seed):
    coarse, fine = (
        Grid.from_center(jnp.zeros(3), (1, 2, 0.5), 0.3),
        Grid.from_center(jnp.full(3, 0.1), (1.4, 1, 0.5), 0.13),
    )
    values = jnp.asarray(np.random.default_rng(seed).normal(size=(coarse.size, 2)))
    np.testing.assert_allclose(
        coarse.resample_values(values, fine),
        coarse.interpolate_values(values, fine.compute_node_positions()),
        atol=1e-5,
    )


def test_interpolate_values_gradients_match_finite_differences_with_clamping():
    with jax.enable_x64():
        rng, grid = np.random.default_rng(0), Grid.from_center(jnp.zeros(3), (1, 2, 1), 0.25)
        check_grads(
            grid.interpolate_values,
            (rng.normal(size=(grid.size, 2)), rng.uniform(-0.7, 0.7, (9, 3))),
            order=1,
            eps=1e-6,
        )


def test_interpolate_values_gradients_match_finite_differences_in_the_interior():
    with jax.enable_x64():
        grid, rng = Grid(jnp.zeros(3), jnp.asarray(0.1), (3, 3, 3)), np.random.default_rng(0)
        check_grads(
            grid.interpolate_values,
            (jnp.asarray(rng.normal(size=(27, 2))), jnp.asarray(rng.uniform(0, 0.2, (5, 3)))),
            1,
        )


@given(SEEDS)
def test_scatter_weighted_is_the_transpose_of_gather_weighted(seed):
    rng = np.random.default_rng(seed)
    values, cotangents, interpolation = (
        rng.normal(size=(7, 3)),
        rng.normal(size=(9, 3)),
        (rng.integers(7, size=(9, 4)), rng.random((9, 4))),
    )
    assert np.vdot(gather_weighted(values, *interpolation), cotangents) == pytest.approx(
        np.vdot(values, scatter_weighted(cotangents, *interpolation, 7)), abs=1e-4
    )
