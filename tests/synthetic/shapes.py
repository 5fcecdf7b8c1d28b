"""Simple closed meshes in place of people."""

import numpy as np
import trimesh

from hi4d_jax.mesh.triangle_mesh import Mesh


def make_ellipsoid(center, radii):
    sphere = trimesh.creation.icosphere(4)
    return Mesh.from_arrays(sphere.vertices * radii + np.array(center), sphere.faces)
