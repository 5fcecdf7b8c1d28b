"""Each geometry metric on a case with an analytic value."""

import numpy as np
import pytest
import trimesh

from hi4d_jax.evaluate.geometry import (
    compare_surfaces,
    compute_intersection_litres,
    compute_label_areas,
    count_contacts,
)
from hi4d_jax.mesh.triangle_mesh import Mesh


def make_box(low, high, subdivision_count=0):
    mesh = trimesh.creation.box(bounds=[low, high])
    for _ in range(subdivision_count):
        mesh = mesh.subdivide()
    return Mesh.from_arrays(mesh.vertices, mesh.faces)


def test_compare_surfaces_matches_the_analytic_values_for_nested_cubes():
    scores = compare_surfaces([make_box([0.1] * 3, [0.9] * 3)], make_box([0] * 3, [1] * 3))
    assert scores["volume_iou"] == pytest.approx(0.512, abs=0.002) and scores["box_iou"] == pytest.approx(0.512)
    # The inner cube is 100 mm from the outer everywhere. Of an outer face, 64% is 100 mm from the inner, 32% lies
    # beside an edge, at a mean of 114.8 mm, and 4% beside a corner, at 128.1 mm.
    assert scores["p2s_mm"] == pytest.approx(105.86, abs=0.3)
    assert scores["chamfer_mm"] == pytest.approx((100 + 105.86) / 2, abs=0.2)


def test_compare_surfaces_gives_the_absolute_cosine_as_normal_consistency():
    flat = Mesh.from_arrays([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]])
    tilted = Mesh.from_arrays([[0, 0, 0], [1, 0, 0], [0, 0.6, 0.8]], [[0, 2, 1]])
    assert compare_surfaces([tilted], flat)["normal_consistency"] == pytest.approx(0.6)


def test_compare_surfaces_ignores_the_interior_surface_of_a_union():
    halves = [make_box([0, 0, 0], [0.6, 1, 1]), make_box([0.4, -1e-4, -1e-4], [1, 1.0001, 1.0001])]
    scores = compare_surfaces([*halves[:1], make_box([0.5, 0.2, 0.2], [0.55, 0.8, 0.8])], halves[0])
    assert scores["chamfer_mm"] < 1e-6 and scores["volume_iou"] == 1
    assert compute_intersection_litres(halves) == pytest.approx(200, rel=0.002)


def test_count_contacts_finds_no_predicted_contact_across_a_gap():
    expected = [make_box([-1, 0, 0], [0, 1, 1], 5), make_box([0, 0, 0], [1, 1, 1], 5)]
    shared_count, expected_count, predicted_count, distance = count_contacts(
        [expected[0], make_box([0.02, 0, 0], [1, 1, 1], 5)], expected
    )
    assert shared_count == predicted_count == 0 and expected_count == pytest.approx(2 * 10_000 * 1.04 / 6, rel=0.02)
    assert distance / expected_count == pytest.approx(0.0097, abs=0.0005)  # half of it is 2 cm off, except at the rim


def test_compute_label_areas_excludes_ties():
    triangle = Mesh.from_arrays([[0, 0, 0], [2, 0, 0], [0, 3, 0]], [[0, 1, 2]])  # one square metre for each corner
    distances = np.array([[0, 0, 0.0], [0.03, 0.2, 0.001]])
    assert compute_label_areas(triangle, np.array([0, 1, 1]), np.zeros(3), distances).tolist() == [2, 1, 1, 0]
