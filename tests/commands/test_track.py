import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image

from hi4d_jax import InputError, Result, track
from hi4d_jax.annotate.masks import render_label_images
from hi4d_jax.body.model import Pose, pose_body
from hi4d_jax.io.bodies import DEFAULT_BODY
from hi4d_jax.io.cameras import read_cameras
from hi4d_jax.io.meshes import read_mesh, write_obj
from hi4d_jax.mesh.triangle_mesh import Mesh
from tests.helpers import compute_zone_accuracy, copy_frames, load_instance, load_labels

CONTACT_FRAMES = [15, 17, 19, 21, 23]


def test_a_hug_is_split_correctly(hug, result):
    out, report = result
    assert compute_zone_accuracy(hug, out, {frame: frame for frame in CONTACT_FRAMES}) > 0.99
    assert report.frames_to_check == []
    for frame in (7, 17, 23):
        for person in (0, 1):
            actual, expected = load_instance(out, person, frame), load_instance(hug / "truth", person, frame)
            assert trimesh.Trimesh(actual.vertices, actual.faces, process=False).is_watertight
            assert (
                max(
                    actual.compute_distance(expected.vertices).mean(), expected.compute_distance(actual.vertices).mean()
                )
                < 0.001
            )


def test_results_have_the_hi4d_layout(hug, result, body):
    out, _ = result
    meta, report = np.load(out / "meta.npz"), json.loads((out / "report.json").read_text())
    assert (meta["start"], meta["end"], meta["num_persons"], meta["contact_ids"].tolist()) == (7, 23, 2, CONTACT_FRAMES)
    assert report["body"]["sha256"] == body.digest and report["format"] == 4
    assert [frame["frame"] for frame in report["frames"]] == [7, 9, 11, *CONTACT_FRAMES]
    assert Image.open(out / "preview.gif").n_frames == 8

    scan, stored = read_mesh(hug / "input/frames/mesh-f00023.obj"), np.load(out / "smpl/000023.npz")
    assert load_labels(out, 23)["confidence"].shape == (len(scan.vertices),)
    assert load_labels(out, 23)["faces_mask"].shape == (len(scan.faces),)
    rotations = np.c_[stored["global_orient"], stored["body_pose"]].reshape(2, 24, 3)
    vertices, joints = pose_body(body, stored["betas"][1], Pose(rotations[1], stored["transl"][1]))
    np.testing.assert_allclose(stored["verts"][1], vertices, atol=1e-5)
    np.testing.assert_allclose(stored["joints_3d"][1], joints, atol=1e-5)
    assert np.linalg.norm(stored["transl"] - np.load(hug / "truth/smpl/000023.npz")["transl"], axis=1).max() < 0.04
    assert sorted(path.name for path in (hug / "input").iterdir()) == ["cameras", "frames", "meta.npz"]


def test_contact_on_both_sides_of_one_separate_frame_in_millimetres(hug, config, tmp_path):
    frames = dict(enumerate([19, 17, 15, 11, 15, 17]))
    report = track(copy_frames(hug, tmp_path / "seq", frames, 1000), tmp_path / "out", config, show_progress=False)
    assert report.unit == 0.001
    assert [frame.direction for frame in report.frames] == 3 * ["backwards"] + ["start"] + 2 * ["forwards"]
    assert compute_zone_accuracy(hug, tmp_path / "out", frames) > 0.98


def test_masks_show_each_person_in_each_camera(hug, result):
    directory, cameras = result[0] / "seg/img_seg_mask/1", read_cameras(hug / "input/cameras/rgb_cameras.npz")
    expected = render_label_images([load_instance(hug / "truth", person, 19) for person in (0, 1)], cameras[1:2])[0]
    combined_mask = np.asarray(Image.open(directory / "all/000019.png"))
    assert combined_mask.shape == (1280, 940, 3) and not combined_mask[0, 0].any()
    for person, color in enumerate([(28, 120, 255), (255, 163, 28)]):
        mask = np.asarray(Image.open(directory / f"{person}/000019.png")) > 0
        assert (mask & (expected == person)).sum() / (mask | (expected == person)).sum() > 0.97
        np.testing.assert_array_equal((combined_mask == color).all(-1), mask)


def test_solo_scans_give_the_avatars_and_the_numbers(hug, config, tmp_path):
    for name, person in (("ann", 1), ("bo", 0)):
        write_obj(tmp_path / f"solo/{name}/1.obj", load_instance(hug / "truth", person, 5))
    seq = copy_frames(hug, tmp_path / "seq", {1: 11, 2: 15})
    report = track(seq, tmp_path / "out", config, solo=tmp_path / "solo", show_progress=False)
    assert [person["name"] for person in report.cast] == ["ann", "bo"]
    assert compute_zone_accuracy(hug, tmp_path / "out", {2: 15}) < 0.02


def test_another_bodys_parameters_start_the_run_and_number_the_people(hug, config, tmp_path):
    """As in Hi4D: the shape and the pelvis are SMPL's, and the genders pick the models."""
    stored = {key: value[::-1] for key, value in np.load(hug / "truth/smpl/000011.npz").items() if value.ndim}
    np.savez(
        tmp_path / "000001.npz", **stored | {"betas": stored["betas"] + 3, "transl": stored["transl"] + [0, 0.3, 0]}
    )
    (tmp_path / "models").mkdir()
    for gender, size in (("MALE", 1.02), ("FEMALE", 0.97)):
        model = {key: value for key, value in np.load(DEFAULT_BODY).items() if key != "name"}
        np.savez(tmp_path / f"models/SMPL_{gender}.npz", **model | {"v_template": size * model["v_template"]})
    seq, config = copy_frames(hug, tmp_path / "seq", {1: 11, 2: 15}), replace(config, body=str(tmp_path / "models"))
    np.savez(seq / "meta.npz", genders=["female", "male"])
    track(seq, tmp_path / "out", config, init=tmp_path / "000001.npz", show_progress=False)
    assert compute_zone_accuracy(hug, tmp_path / "out", {2: 15}) < 0.02
    assert np.load(tmp_path / "out/meta.npz")["genders"].tolist() == ["female", "male"]
    assert (
        np.linalg.norm(np.load(tmp_path / "out/smpl/000001.npz")["joints_3d"] - stored["joints_3d"], axis=-1).mean()
        < 0.025
    )


def test_people_are_found_again_after_a_jump(hug, result, config, tmp_path):
    seq = copy_frames(hug, tmp_path / "seq", {1: 7})
    scan = read_mesh(hug / "input/frames/mesh-f00009.obj")
    write_obj(seq / "scan_2.obj", Mesh(scan.vertices * [-1, 1, -1] + [0, 0, 2], scan.faces))
    track(seq, tmp_path / "out", config, avatars=result[0], show_progress=False)
    for frame, true_frame in ((1, 7), (2, 9)):
        assert (
            np.mean(
                load_labels(tmp_path / "out", frame)["vertices_mask"]
                == load_labels(hug / "truth", true_frame)["vertices_mask"]
            )
            > 0.999
        )


@pytest.mark.parametrize("people", [2, None])
def test_people_who_never_part_are_refused_without_initial_poses(hug, config, tmp_path, people):
    with pytest.raises(InputError, match=r"--avatars.*--init"):
        track(
            copy_frames(hug, tmp_path / "seq", {1: 21}),
            tmp_path / "out",
            replace(config, people=people),
            show_progress=False,
        )


@pytest.mark.parametrize("option", ["avatars", "init"])
def test_people_who_never_part_are_split_with_avatars_or_initial_poses(hug, result, config, tmp_path, option):
    frames = {frame: frame for frame in CONTACT_FRAMES[1:]}
    path = {"avatars": result[0], "init": hug / "truth/smpl"}[option]
    track(copy_frames(hug, tmp_path / "seq", frames), tmp_path / "out", config, show_progress=False, **{option: path})
    assert compute_zone_accuracy(hug, tmp_path / "out", frames) > 0.97


def test_avatar_instances_keep_one_topology_and_the_report_keeps_the_cameras(hug, result, config, tmp_path):
    seq, config = copy_frames(hug, tmp_path / "seq", {1: 11, 2: 15}), replace(config, instances="avatar")
    calibration = hug / "input/cameras/rgb_cameras.npz"
    track(seq, tmp_path / "out", config, avatars=result[0], cameras=calibration, show_progress=False)
    for stored, expected in zip(Result(tmp_path / "out").load_cameras(), read_cameras(calibration), strict=True):
        np.testing.assert_allclose(stored.camera_from_world, expected.camera_from_world, atol=1e-6)
    first, second = (load_instance(tmp_path / "out", 1, frame) for frame in (1, 2))
    np.testing.assert_array_equal(first.faces, second.faces)
    assert second.compute_distance(load_instance(hug / "truth", 1, 15).vertices).mean() < 0.002


def test_lost_tracking_stops_the_run_and_keeps_the_earlier_result(hug, result, config, tmp_path):
    seq, out = copy_frames(hug, tmp_path / "seq", {1: 11}), shutil.copytree(result[0], tmp_path / "out")
    for frame in (2, 3):
        trimesh.creation.icosphere(4, 1.0).export(seq / f"scan_{frame}.obj")
    with pytest.raises(InputError, match=r"do not fit.*scan_2\.obj"):
        track(seq, out, config, avatars=out, overwrite=True, show_progress=False)
    assert (out / "report.json").read_bytes() == (result[0] / "report.json").read_bytes()
