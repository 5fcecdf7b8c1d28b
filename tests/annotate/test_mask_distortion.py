import numpy as np
import pytest
import trimesh

from hi4d_jax.annotate.masks import render_label_images
from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.mesh.triangle_mesh import Mesh

NON_MONOTONIC_LENS = [-0.287, 0.183, 0, 0, -0.048]
WIDE_LENS = [0.1, 0, 0, 0, 0, 0.45, 0.004, 0]


@pytest.mark.parametrize(
    ("distortion", "degrees", "is_visible"),
    [(NON_MONOTONIC_LENS, 30, True), (NON_MONOTONIC_LENS, 62, False), (WIDE_LENS, 70, True)],
)
def test_render_label_images_covers_exactly_the_valid_field(distortion, degrees, is_visible):
    intrinsics = np.array([[100.0, 0, 160], [0, 100, 90], [0, 0, 1]])
    camera = Camera("0", intrinsics, np.eye(3, 4), (320, 180), np.array(distortion))
    center = 3 * np.array([np.sin(np.radians(degrees)), 0, np.cos(np.radians(degrees))])
    sphere = trimesh.creation.icosphere(3, radius=0.25)
    mask = render_label_images([Mesh.from_arrays(sphere.vertices + center, sphere.faces)], [camera])[0] == 0
    rays = camera.compute_rays(np.indices(camera.size).T.astype(float))
    expected = np.linalg.norm(np.cross(rays, center), axis=-1) < 0.25 * np.linalg.norm(rays, axis=-1)
    assert mask.any() == is_visible
    assert (mask != expected).sum() <= 0.05 * expected.sum()
