"""`hi4d export --format hi4d`. The take has frames 11 and 21, which are exported as 11 and 12."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from hi4d_jax import Result, evaluate_bodies, export
from hi4d_jax.annotate.masks import render_label_images
from hi4d_jax.exporters.frame_numbers import number_contiguously
from hi4d_jax.io.meshes import read_mesh
from hi4d_jax.results.report import RESULT_FORMAT, encode_camera
from tests.helpers import load_instance, load_labels


@pytest.fixture(scope="module")
def exported(textured_take, tmp_path_factory):
    out = tmp_path_factory.mktemp("exported")
    assert "source_frames" in export(textured_take.result, out, seq=textured_take.clip, show_progress=False)
    return out


def test_export_hi4d_writes_labels_that_fit_both_copies_of_the_scan(textured_take, tmp_path):
    result = shutil.copytree(textured_take.result, tmp_path / "result")
    stored = dict(load_labels(result, 21))
    stored["vertices_mask"][:50] = -1
    np.savez(result / "seg/mesh_seg_mask/mesh-f00021.npz", **stored)
    export(result, seq=textured_take.clip, show_progress=False)
    out = tmp_path / "result-hi4d"
    viewer_mesh = pickle.loads((out / "frames_vis/mesh-f00012.pkl").read_bytes())
    scan, labels = read_mesh(out / "frames/mesh-f00012.obj"), load_labels(out, 12)["vertices_mask"]
    np.testing.assert_allclose(viewer_mesh["vertices"], scan.vertices, atol=1e-5)
    assert len(viewer_mesh["uvs"]) == len(viewer_mesh["normals"]) == len(labels) and set(labels) == {0, 1}
    assert np.quantile(load_instance(out, 1, 12).compute_distance(scan.vertices[labels == 1]), 0.95) < 1e-3
    atlas = pickle.loads((out / "frames_vis/atlas-f00012.pkl").read_bytes())
    top_uv = viewer_mesh["uvs"][scan.vertices[:, 1].argmax()]
    assert atlas.shape == (1024, 1024, 3) and atlas[int(1024 * top_uv[1]), 512].tolist() == [255, 0, 0]
    for name in (
        "images/2/000011.jpg",
        "seg/img_seg_mask/3/all/000011.png",
        "frames/Atlas-F00011.png",
        "frames/MatLib-F00011.mtl",
    ):
        assert (out / name).exists()
    assert np.load(out / "meta.npz")["mono_cam"] == 0 and Result(out).bodies(12)["contact"].any()


def test_export_hi4d_numbers_every_directory_from_start_to_end(exported):
    meta = np.load(exported / "meta.npz")
    assert (meta["start"], meta["end"], meta["num_persons"]) == (11, 12, 2)
    assert meta["source_frames"].tolist() == [11, 21] and meta["contact_ids"].tolist() == [12]
    numbers = {}
    for path in exported.glob("[!.]*/**/*[0-9].*"):
        numbers.setdefault((path.parent, path.stem[:-5]), []).append(int(path.stem[-5:]))
    assert {directory.relative_to(exported).parts[0] for directory, _ in numbers} == {
        "frames",
        "frames_vis",
        "images",
        "seg",
        "smpl",
    }
    assert all(sorted(values) == [11, 12] for values in numbers.values())


def test_number_contiguously_keeps_the_numbers_of_a_contiguous_take():
    assert number_contiguously([6, 7, 8]) == {6: 6, 7: 7, 8: 8}


def test_export_hi4d_pickles_refer_only_to_names_that_numpy_1_has(exported):
    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    names = set()
    for path in exported.glob("frames_vis/*.pkl"):
        with path.open("rb") as file:
            RecordingUnpickler(file).load()
    assert names == {"numpy.ndarray", "builtins.bytearray"}


def test_evaluate_bodies_reads_an_export_like_its_result(textured_take, exported):
    expected, table = (evaluate_bodies(path, path) for path in (textured_take.result, exported))
    assert table.protocol["contact_index_base"] == 1 and not table.notes
    assert table.summary["contact_distance_mm"] == pytest.approx(expected.summary["contact_distance_mm"])
    assert "renumbered on export" in str(evaluate_bodies(exported / "smpl", textured_take.result))


def test_export_hi4d_writes_masks_and_images_for_a_named_camera_with_distortion(textured_take, tmp_path):
    source = Result(textured_take.result, textured_take.clip)
    camera = replace(source.load_cameras()[2], name="front", distortion=np.array([-0.4, 0.1, 0, 0, 0]))
    result = shutil.copytree(textured_take.result, tmp_path / "result")
    changes = {"format": RESULT_FORMAT, "cameras": [encode_camera(camera)], "scan_sha256": {}}
    (result / "report.json").write_text(json.dumps(source.report | changes))  # as after `track --cameras`
    clip = shutil.copytree(textured_take.clip, tmp_path / "clip")
    (clip / "images/front").mkdir()
    silhouette = render_label_images(source.instances(21), [camera])[0] == 1
    Image.fromarray(silhouette).save(clip / "images/front/21.png")
    summary = export(result, out := tmp_path / "out", seq=clip, show_progress=False)

    assert "source_cameras" in summary and "1 black image" in summary
    meta, (pinhole,) = np.load(out / "meta.npz"), Result(out).load_cameras()
    assert (pinhole.name, meta["mono_cam"], meta["source_cameras"].tolist()) == ("0", 0, ["front"])
    expected = render_label_images(Result(out).instances(12), [pinhole])[0] == 1
    mask, image = (
        np.asarray(Image.open(out / name).convert("L")) > 127
        for name in ("seg/img_seg_mask/0/1/000012.png", "images/0/000012.jpg")
    )
    mask_error, image_error, distortion_error = (
        (x != expected).sum() / expected.sum() for x in (mask, image, silhouette)
    )
    # Resampling a binary image moves its outline by up to half a pixel.
    assert mask_error < 0.001 and image_error < 0.02 and distortion_error > 0.05
