import numpy as np
from PIL import Image

from hi4d_jax.mesh.texture import HIDDEN_COLOR, TexturedMesh, transfer_texture
from tests.annotate.spheres import capture_spheres


def test_transfer_texture_keeps_visible_colors_and_makes_occluded_surface_gray():
    scan, person = capture_spheres()[0], capture_spheres()[1][0]
    is_upper = scan.vertices[:, 1] > 0
    texture = Image.fromarray(np.repeat(np.array([[[255, 0, 0]], [[0, 0, 255]]], np.uint8), 8, axis=0))
    uvs = np.c_[np.full(len(is_upper), 0.5), np.where(is_upper, 0.9, 0.1)][scan.faces]
    textured = TexturedMesh(scan, uvs, texture.resize((16, 16), Image.Resampling.NEAREST))
    for source in (textured, TexturedMesh(scan, colors=np.where(is_upper[:, None], [255, 0, 0], [0, 0, 255]))):
        colors, (x, y, _) = transfer_texture(person, source).compute_vertex_colors(), person.vertices.T
        np.testing.assert_allclose(colors[(y > 0.02) & (x < -0.05)] - [255, 0, 0], 0, atol=1)
        np.testing.assert_allclose(colors[(y < -0.02) & (x < -0.05)] - [0, 0, 255], 0, atol=1)
        np.testing.assert_allclose(colors[np.linalg.norm(person.vertices, axis=1) < 0.04] - HIDDEN_COLOR, 0, atol=1)
