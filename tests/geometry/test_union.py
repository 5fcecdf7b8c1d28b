import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hi4d_jax.geometry.union import compute_compressed_distance, compute_smooth_union, compute_union_slope


@given(st.floats(-0.1, 0.1), st.floats(-0.1, 0.1), st.floats(0, 0.05))
def test_smooth_union_only_grows_and_compression_leaves_no_overlap(a, b, blend_width):
    a, b = np.array(a), np.array(b)
    assert min(a, b) - blend_width / 4 - 1e-9 <= compute_smooth_union(a, b, blend_width) <= min(a, b) + 1e-9
    assert max(compute_compressed_distance(a, b), compute_compressed_distance(b, a)) >= -1e-12


@given(st.floats(-0.05, 0.05), st.floats(-0.05, 0.05), st.floats(0.005, 0.05))
def test_compute_union_slope_matches_finite_differences(first, second, blend_width):
    step = np.float64(1e-6)
    slope = (
        compute_smooth_union(first + step, second, blend_width)
        - compute_smooth_union(first - step, second, blend_width)
    ) / (2 * step)
    assert compute_union_slope(np.float64(first), second, blend_width) == pytest.approx(slope, abs=1e-3)
