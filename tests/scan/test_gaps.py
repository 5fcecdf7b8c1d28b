import numpy as np
import pytest

from hi4d_jax.scan.gaps import estimate_sparsity, measure_gaps
from hi4d_jax.synthetic.capture import simulate_capture
from tests.synthetic.shapes import make_ellipsoid


@pytest.mark.parametrize(("bridge_width", "expected"), [(0.0, 0), (0.02, 0), (0.07, 1)])
def test_sparsity_rises_when_narrow_gaps_are_closed(monkeypatch, bridge_width, expected):
    monkeypatch.setattr("hi4d_jax.synthetic.capture.BRIDGE_WIDTH", bridge_width)
    torsos = [make_ellipsoid((side * 0.1, 1, 0), (0.1, 0.4, 0.3)) for side in (-1, 1)]
    assert estimate_sparsity([measure_gaps(simulate_capture(torsos, 0.008, np.random.default_rng(0))[0])]) == expected


def test_a_scan_without_gaps_counts_as_dense():
    assert estimate_sparsity([measure_gaps(make_ellipsoid((0, 1, 0), (0.1, 0.4, 0.3)))]) == 0
