"""`hi4d evaluate bodies`."""

import json

import numpy as np
import pytest

from hi4d_jax import InputError, evaluate_bodies
from hi4d_jax.synthetic.clips import CAMERA_RIG


def test_evaluate_bodies_scores_a_monocular_prediction(hug, tmp_path):
    stored = np.load(hug / "truth/smpl/000021.npz")
    joints, vertices = (CAMERA_RIG[0].to_camera(stored[key])[::-1] + 3 for key in ("joints_3d", "verts"))
    np.savez(
        tmp_path / "000021.npz",
        joints_3d=joints,
        verts=vertices,
        joints_2d=CAMERA_RIG[0].project_points(stored["joints_3d"])[0][::-1],
    )
    table = evaluate_bodies(tmp_path, hug / "truth", monocular=True, every=10, out=tmp_path / "scores.json")
    assert table.summary["mve_mm"] < 1e-3 and 0 < table.summary["contact_distance_mm"] < 40
    assert table.summary["f1"] == pytest.approx(0.5)  # frames 1 and 11 are missed
    assert json.loads((tmp_path / "scores.json").read_text())["protocol"]["setting"] == "monocular"
    evaluate_bodies(hug / "truth", hug / "truth", every=10, out=tmp_path / "scores.json")
    (tmp_path / "notes.json").write_text("[1]")
    with pytest.raises(InputError, match="no record of writing it"):
        evaluate_bodies(hug / "truth", hug / "truth", every=10, out=tmp_path / "notes.json")
    with pytest.raises(InputError, match="joints_2d"):
        evaluate_bodies(hug / "truth", hug / "truth", monocular=True)


@pytest.mark.parametrize("index_base", [0, 1])
@pytest.mark.parametrize("partner_vertices", [[7, 30, 12], [7, 30, 99]])
def test_evaluate_bodies_detects_the_contact_index_base(tmp_path, index_base, partner_vertices):
    rng = np.random.default_rng(0)
    vertices, contact = rng.uniform(-0.5, 0.5, (2, 100, 3)), np.zeros((2, 100))
    vertices[0, :3] = vertices[1, partner_vertices] + [0, 0.004, 0]
    np.savez(tmp_path / "000001.npz", joints_3d=vertices[:, :24], verts=vertices, contact=contact)
    assert evaluate_bodies(tmp_path, tmp_path).protocol["contact_index_base"] is None
    contact[0, :3] = np.add(partner_vertices, index_base)
    np.savez(tmp_path / "000002.npz", joints_3d=vertices[:, :24], verts=vertices, contact=contact)
    table = evaluate_bodies(tmp_path, tmp_path)
    assert table.protocol["contact_index_base"] == index_base
    assert table.summary["contact_distance_mm"] == pytest.approx(4)
