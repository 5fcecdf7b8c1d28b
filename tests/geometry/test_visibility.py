import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hi4d_jax.geometry.point_cloud import PointCloud
from hi4d_jax.geometry.visibility import compute_ambient_visibility, compute_sample_evidence
from hi4d_jax.mesh.triangle_mesh import concatenate_meshes
from tests.synthetic.shapes import make_ellipsoid

PLATE = np.mgrid[-0.3:0.3:61j, -0.3:0.3:61j].reshape(2, -1).T


def make_facing_plates(gap, offset=(0, 0, 0)):
    """Two vertical squares of 60 cm that face each other `gap` metres apart. The first point is a centre."""
    plate = PLATE[np.argsort(np.linalg.norm(PLATE, axis=1))]
    points = np.stack([np.c_[plate, np.full(len(plate), side * gap / 2)] for side in (-1, 1)]) + offset
    normals = np.broadcast_to([[[0, 0, 1]], [[0, 0, -1]]], points.shape)
    return PointCloud(np.float32(points), np.float32(normals), np.float32(0.01))


def test_visibility_rises_with_the_width_of_a_gap():
    clouds = map(make_facing_plates, (0.03, 0.1, 0.3, 0.6, 3.0))
    visibility = [float(compute_ambient_visibility(cloud, cloud)[0, 0]) for cloud in clouds]
    assert visibility == sorted(visibility)
    assert visibility[0] < 0.02 and 0.2 < visibility[2] < 0.6 and visibility[-1] > 0.9


@given(st.floats(0.02, 1), st.tuples(*3 * [st.floats(-50, 50)]))
def test_visibility_is_a_fraction_and_independent_of_the_origin(gap, offset):
    centered, shifted = (
        compute_ambient_visibility(x, x) for x in (make_facing_plates(gap), make_facing_plates(gap, offset))
    )
    assert 0 <= shifted.min() <= shifted.max() <= 1
    assert np.abs(centered - shifted).mean() < 0.01


@pytest.mark.parametrize("has_partner", [False, True])
def test_sample_evidence_is_zero_only_behind_another_person(has_partner):
    torso, partner = (make_ellipsoid((x, 1, 0), (0.1, 0.35, 0.25)) for x in (0, 0.23))
    scene = concatenate_meshes([torso, partner]) if has_partner else torso
    evidence, x = compute_sample_evidence(scene, torso.vertices, torso.vertex_normals), torso.vertices[:, 0]
    assert evidence[x < 0].min() == 1
    assert evidence[x > 0.095].mean() == pytest.approx(0 if has_partner else 1, abs=0.02)
