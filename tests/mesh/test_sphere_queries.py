import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from hi4d_jax.mesh.triangle_mesh import Mesh

SEEDS = st.integers(0, 2**32 - 1)


def make_sphere(radius=0.3):
    sphere = trimesh.creation.icosphere(4, radius)
    return Mesh.from_arrays(sphere.vertices, sphere.faces)


@given(SEEDS)
def test_fill_holes_leaves_no_boundary_edge(seed):
    sphere = make_sphere()
    open_mesh = Mesh(sphere.vertices, sphere.faces[np.random.default_rng(seed).random(len(sphere.faces)) > 0.2])
    assert len(open_mesh.find_boundary_edges())
    assert not len(open_mesh.fill_holes().find_boundary_edges())
    assert open_mesh.fill_holes().contains_points(np.array([[0.0, 0, 0], [0.29, 0.29, 0]])).tolist() == [True, False]


def test_weld_vertices_joins_a_triangle_soup():
    sphere = make_sphere()
    soup = Mesh(sphere.vertices[sphere.faces].reshape(-1, 3), np.arange(sphere.faces.size).reshape(-1, 3))
    welded, index = soup.weld_vertices()
    assert len(welded.vertices) == len(sphere.vertices)
    np.testing.assert_array_equal(welded.vertices[index], soup.vertices)


@pytest.mark.parametrize("exact_within", [0, np.inf])
def test_compute_signed_distance_matches_an_analytic_sphere(exact_within):
    points = np.random.default_rng(0).normal(0, 0.2, (500, 3))
    actual = make_sphere().compute_signed_distance(points, exact_within)
    np.testing.assert_allclose(actual, np.linalg.norm(points, axis=1) - 0.3, atol=7e-4)
