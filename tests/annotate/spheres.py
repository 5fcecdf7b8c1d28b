"""Spheres in place of people, for the tests of annotation."""

from functools import cache

import numpy as np
import trimesh

from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.synthetic.capture import simulate_capture


def make_sphere(x, radius=0.25):
    sphere = trimesh.creation.icosphere(5, radius)
    return Mesh.from_arrays(sphere.vertices + np.array([x, 0, 0]), sphere.faces)


SPHERES = [make_sphere(-0.24), make_sphere(0.24), make_sphere(1.2)]  # two pressed together, and one apart
NO_HANDS = np.zeros((0, 3))


@cache
def capture_spheres():
    """Return the fused scan of `SPHERES`, and the true surface of each."""
    return simulate_capture(SPHERES, 0.008, np.random.default_rng(0))
