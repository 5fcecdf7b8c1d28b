import numpy as np
import pytest

from hi4d_jax.annotate.labels import label_scan
from hi4d_jax.annotate.seams import fit_seams
from hi4d_jax.scan.frame import Scan
from hi4d_jax.synthetic.capture import BRIDGE_WIDTH, simulate_capture
from tests.annotate.spheres import SPHERES, capture_spheres, make_sphere


@pytest.mark.parametrize("inflation", [-0.002, 0.002])
def test_fit_seams_recovers_the_gap_under_a_bridge(inflation):
    scan = Scan.from_mesh(
        simulate_capture([make_sphere(-0.253), make_sphere(0.253)], 0.004, np.random.default_rng(0))[0]
    )
    tracked = [make_sphere(x, 0.25 + inflation) for x in (-0.253, 0.253)]
    first, second = fit_seams(scan.mesh, label_scan(scan, tracked), tracked, BRIDGE_WIDTH)
    x, radii = first.vertices[:, 0], np.linalg.norm(first.vertices - [-0.253, 0, 0], axis=1)
    assert np.abs(radii[x > -0.01] - 0.25).mean() < 0.0005
    assert abs(second.vertices[:, 0].min() - x.max() - 0.006) < 0.002
    np.testing.assert_array_equal(first.vertices[x < -0.1], tracked[0].vertices[x < -0.1])


def test_fit_seams_leaves_a_person_without_contact_unchanged():
    scan = Scan.from_mesh(capture_spheres()[0])
    fitted = fit_seams(scan.mesh, label_scan(scan, SPHERES), SPHERES, BRIDGE_WIDTH)
    is_unchanged = [np.array_equal(a.vertices, b.vertices) for a, b in zip(fitted, SPHERES, strict=True)]
    assert is_unchanged == [False, False, True]
