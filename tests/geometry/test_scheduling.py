import jax.numpy as jnp
import numpy as np
import pytest

from hi4d_jax.geometry.scheduling import iterate_active_rows, map_chunked, map_masked


@pytest.mark.parametrize("fraction", [0, 0.1, 1])
def test_map_chunked_and_map_masked_match_a_direct_call(fraction):
    rows = np.random.default_rng(0).random((101, 3), np.float32)
    mask, expected = rows[:, 0] < fraction, rows.cumsum(1)
    np.testing.assert_allclose(map_chunked(lambda x: x.cumsum(1), rows, 16), expected, rtol=1e-6)
    actual = map_masked(jnp.asarray(mask), lambda x: x.cumsum(1), jnp.asarray(rows), jnp.asarray(-rows))
    np.testing.assert_allclose(actual, np.where(mask[:, None], expected, -rows), rtol=1e-6)


@pytest.mark.parametrize("max_step_count", [0, 3, 12, 100])
def test_iterate_active_rows_updates_each_row_until_inactive_or_the_limit(max_step_count):
    required_counts = np.random.default_rng(0).geometric(0.2, 20_000) - 1
    actual = iterate_active_rows(
        lambda rows: (rows[0] + 1, rows[1]),
        lambda rows: rows[0] < rows[1],
        (jnp.zeros(20_000, int), jnp.asarray(required_counts)),
        max_step_count,
    )[0]
    np.testing.assert_array_equal(actual, np.minimum(required_counts, max_step_count))
