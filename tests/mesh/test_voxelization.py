import numpy as np
import trimesh

from hi4d_jax.mesh.raster import VoxelizedMesh
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes


def test_voxelized_mesh_matches_winding_numbers():
    """The boxes overlap, extend beyond the grid, and have corners whose x and y are those of its nodes."""
    boxes = [trimesh.creation.box(bounds=[[a, a, a + 0.05], [a + 0.6, a + 0.6, a + 0.65]]) for a in (-0.2, 0.2)]
    mesh = concatenate_meshes(
        [Mesh.from_arrays(part.vertices, part.faces) for part in (*boxes, trimesh.creation.icosphere(2, 0.33))]
    )
    nodes = 0.1 * np.indices((7, 8, 9)).reshape(3, -1).T - 0.1
    actual, is_off_surface = (
        VoxelizedMesh(mesh, nodes[0], 0.1, (7, 8, 9)).compute_signed_distance(nodes, np.inf),
        mesh.compute_distance(nodes) > 1e-6,
    )
    np.testing.assert_allclose(actual[is_off_surface], mesh.compute_signed_distance(nodes)[is_off_surface])
