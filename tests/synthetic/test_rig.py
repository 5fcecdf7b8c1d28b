"""Scans that are reconstructed from simulated depth cameras."""

import numpy as np
import pytest

from hi4d_jax.synthetic.rig import RIG_PRESETS, DepthRig
from tests.synthetic.shapes import make_ellipsoid


def capture_torsos(preset, gap, seed=0):
    """Return the scan and the instances of two flat ellipsoids that face each other `gap` metres apart."""
    rng = np.random.default_rng(seed)
    torsos = [make_ellipsoid((side * (0.08 + gap / 2), 1, 0), (0.08, 0.35, 0.22)) for side in (-1, 1)]
    return DepthRig.from_spec(RIG_PRESETS[preset], rng).simulate_capture(torsos, 0.01, rng)


@pytest.mark.parametrize(("preset", "max_mean_error"), [("sparse", 0.0015), ("dense", 0.0007)])
def test_scan_is_closed_and_unbiased_where_observed(preset, max_mean_error):
    scan, instances = capture_torsos(preset, 0.02)
    outer_vertices = scan.vertices[np.abs(scan.vertices[:, 0]) > 0.1]
    errors = np.min([instance.compute_signed_distance(outer_vertices) for instance in instances], axis=0)
    assert scan.is_closed
    assert abs(errors.mean()) < max_mean_error / 2 and 0.0001 < np.abs(errors).mean() < max_mean_error


@pytest.mark.parametrize(
    ("preset", "gap", "expected_component_count"),
    [("sparse", 0.06, 1), ("sparse", 0.3, 2), ("dense", 0.015, 1), ("dense", 0.06, 2)],
)
def test_bridge_width_depends_on_the_preset(preset, gap, expected_component_count):
    scan, _ = capture_torsos(preset, gap)
    assert len(scan.split_components(0)) == expected_component_count


def test_seed_determines_the_scan():
    first, repeated, other = (capture_torsos("sparse", 0.02, seed)[0].vertices for seed in (1, 1, 2))
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)
