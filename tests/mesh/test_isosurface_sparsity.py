import numpy as np
import pytest

from hi4d_jax.mesh.isosurface import extract_isosurfaces


def test_extract_isosurfaces_finds_a_thin_torus_with_few_queries():
    query_counts = []

    def compute_ring_distance(points):
        query_counts.append(len(points))
        return (np.hypot(np.hypot(*points.T[:2]) - 0.4, points[:, 2]) - 0.02)[None]

    (mesh,) = extract_isosurfaces(compute_ring_distance, np.full(3, -0.5), np.full(3, 0.5), 0.005)
    assert mesh.volume == pytest.approx(2 * np.pi**2 * 0.4 * 0.02**2, rel=0.02)
    assert not len(mesh.find_boundary_edges())
    assert sum(query_counts) < 0.02 * 200**3
