"""Synthetic scans and sample points for the avatar tests."""

import numpy as np

from hi4d_jax.body.model import pose_body
from hi4d_jax.mesh.triangle_mesh import Mesh


def sample_near_surface(mesh, count, sigma=0.01):
    rng = np.random.default_rng(0)
    return mesh.sample_surface(count, rng)[0] + rng.normal(0, sigma, (count, 3))


def make_clothed_mesh(body, pose, thickness=0.0):
    skin = Mesh.from_arrays(pose_body(body, np.zeros(10, np.float32), pose)[0], body.faces)
    return Mesh(skin.vertices + thickness * skin.apply_smoothing().vertex_normals, skin.faces)
