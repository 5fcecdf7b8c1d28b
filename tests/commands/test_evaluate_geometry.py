"""`hi4d evaluate geometry`."""

from hi4d_jax import evaluate_geometry
from hi4d_jax.io.meshes import read_mesh, write_obj
from hi4d_jax.mesh.triangle_mesh import Mesh


def test_evaluate_geometry_scores_a_result_against_truth_and_scans(hug, result):
    scores = evaluate_geometry(result[0], hug / "truth", every=7, show_progress=False).summary
    assert scores["chamfer_mm"] < 1 and scores["scan_volume_iou"] > 0.98 and scores["intersection_litres"] < 0.01
    assert 0.99 < scores["zone_label_accuracy"] < scores["label_accuracy"] < 1 and scores["contact_f1"] > 0.85


def test_evaluate_geometry_aligns_one_mesh_for_all_people(hug, tmp_path):
    scan = read_mesh(hug / "input/frames/mesh-f00021.obj")
    write_obj(tmp_path / "recon_21.obj", Mesh(0.5 * scan.vertices + 1, scan.faces))
    options = {"seq": hug / "input", "show_progress": False}
    assert evaluate_geometry(tmp_path, **options).summary["scan_chamfer_mm"] > 100
    assert evaluate_geometry(tmp_path, align=True, **options).summary["scan_chamfer_mm"] < 1
