import manifold3d
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from hi4d_jax.mesh.boolean import subtract_meshes
from hi4d_jax.mesh.triangle_mesh import Mesh

SEEDS = st.integers(0, 2**32 - 1)


def convert_to_mesh(solid):
    mesh = solid.to_mesh64()
    return Mesh.from_arrays(mesh.vert_properties, mesh.tri_verts)


@given(SEEDS, st.sampled_from([0.02, 0.3, 3.0]), st.sampled_from([6, 40]))
def test_subtract_meshes_matches_a_boolean_on_the_whole_solid(seed, size, segments):
    rng, solids = np.random.default_rng(seed), manifold3d.Manifold
    hollow = solids.sphere(1, segments) + solids.cube((0.5, 2, 0.5)) - solids.sphere(0.6, segments)
    cutters = [
        solids.cube(size * rng.uniform(0.1, 1, 3), True).rotate(rng.uniform(0, 360, 3)).translate(position)
        for position in trimesh.unitize(rng.normal(size=3)) + size * rng.uniform(-0.5, 0.5, (2, 3))
    ] + [solids()]
    for actual, cutter in zip(
        subtract_meshes(convert_to_mesh(hollow), list(map(convert_to_mesh, cutters))), cutters, strict=True
    ):
        expected = hollow - cutter
        assert not len(actual.find_boundary_edges()) and len(actual.split_components(0)) == len(
            convert_to_mesh(expected).split_components(0)
        )
        np.testing.assert_allclose(
            [actual.volume, actual.area], [expected.volume(), expected.surface_area()], rtol=1e-9
        )


def test_subtract_meshes_ignores_an_empty_or_distant_cutter():
    cube = manifold3d.Manifold.cube()
    for cutter in (manifold3d.Manifold(), cube.translate((5, 5, 5))):
        assert subtract_meshes(convert_to_mesh(cube), [convert_to_mesh(cutter)])[0].volume == pytest.approx(1)
