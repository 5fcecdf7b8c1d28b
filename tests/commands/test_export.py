"""`hi4d export`."""

import numpy as np
import pytest

from hi4d_jax import export
from hi4d_jax.io.meshes import read_mesh
from hi4d_jax.io.textured import read_textured_mesh
from hi4d_jax.mesh.texture import HIDDEN_COLOR
from tests.commands.gltf_skinning import compute_skinned_vertices
from tests.helpers import load_instance


def test_export_animation_follows_the_tracked_people(hug, textured_take, tmp_path):
    export(textured_take.result, tmp_path, format="animation", show_progress=False)
    for person, vertices in zip((0, 1), compute_skinned_vertices(tmp_path / "animation.glb", 1), strict=True):
        assert load_instance(hug / "truth", person, 21).compute_distance(vertices).mean() < 0.008


@pytest.mark.parametrize("suffix", ["ply", "obj", "glb"])
def test_export_meshes_have_the_colors_of_the_scan(textured_take, tmp_path, suffix):
    export(textured_take.result, tmp_path, format=suffix, seq=textured_take.clip, show_progress=False)
    mesh = read_mesh(path := tmp_path / f"1/mesh-f00021.{suffix}")
    colors = read_textured_mesh(path, mesh).compute_vertex_colors()
    partner_distance = load_instance(textured_take.result, 0, 21).compute_distance(mesh.vertices)
    assert mesh.volume == pytest.approx(load_instance(textured_take.result, 1, 21).volume, rel=1e-4)
    assert np.mean((colors[(mesh.vertices[:, 1] > 1.05) & (partner_distance > 0.05)] == [255, 0, 0]).all(1)) > 0.99
    assert np.mean((colors[(mesh.vertices[:, 1] < 0.95) & (partner_distance > 0.05)] == [0, 0, 255]).all(1)) > 0.99
    assert np.mean((colors[partner_distance < 0.001] == HIDDEN_COLOR).all(1)) > 0.8
