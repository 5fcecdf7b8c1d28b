import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hi4d_jax import InputError, evaluate_bodies, register, track, triangulate
from hi4d_jax.io.cameras import CAMERAS_PATH
from hi4d_jax.io.meshes import write_obj
from hi4d_jax.synthetic.clips import CAMERA_RIG
from tests.helpers import compute_zone_accuracy, copy_frames, get_markers, load_instance, write_openpose

DISTORTION = np.array([-0.2, 0.05, 0.002, -0.001, 0.01])


@pytest.fixture(scope="module")
def people(hug, body):
    return get_markers(np.load(hug / "truth/smpl/000021.npz"), body)


def test_triangulate_fits_bodies_with_a_toml_calibration(tmp_path, hug, people):
    rig, directory = [replace(camera, distortion=DISTORTION) for camera in CAMERA_RIG], tmp_path / "keypoints"
    write_openpose(directory, 21, rig, people)
    tables = [
        f'[cam_{c.name}]\nname = "cam_0{c.name}"\nsize = [940.0, 1280.0]\nmatrix = {c.intrinsics.tolist()}\n'
        f"distortions = {DISTORTION.tolist()}\ntranslation = {(1000 * c.camera_from_world[:, 3]).tolist()}\n"
        f"rotation = {Rotation.from_matrix(c.camera_from_world[:, :3]).as_rotvec().tolist()}\n"
        for c in rig
    ]
    (directory / "calibration.toml").write_text("\n".join([*tables, "[metadata]\nerror = 0.0"]))
    assert triangulate(directory, tmp_path / "out", show_progress=False).summary["median_reprojection_px"] < 2
    scores = evaluate_bodies(tmp_path / "out", hug / "truth/smpl/000021.npz").summary
    assert scores["f1"] == 1 and scores["mpjpe_mm"] < 30


def test_track_initializes_from_keypoints_without_contact_free_frames(tmp_path, hug, people, config):
    sequence_directory = copy_frames(hug, tmp_path / "sequence_directory", {21: 21, 23: 23})
    shutil.copytree(hug / "input/cameras", sequence_directory / "cameras")
    write_openpose(sequence_directory / "keypoints", 21, CAMERA_RIG, people, noise=3)
    track(sequence_directory, tmp_path / "out", replace(config, people=2, masks=False), show_progress=False)
    assert compute_zone_accuracy(hug, tmp_path / "out", {21: 21, 23: 23}) > 0.95


def test_register_uses_keypoints_and_rejects_those_of_another_scene(tmp_path, hug, people):
    write_obj(scan := tmp_path / "scan_21.obj", load_instance(hug / "truth", 0, 21))
    options = {"cameras": hug / "input" / CAMERAS_PATH, "show_progress": False}
    write_openpose(tmp_path / "near", 21, CAMERA_RIG, people[:1])
    assert not register(scan, tmp_path / "out", keypoints=tmp_path / "near", **options).rows[0]["failed"]
    joints = np.load(tmp_path / "out/smpl/000021.npz")["joints_3d"][0, :22]
    assert np.linalg.norm(joints - people[0, :22], axis=1).mean() < 0.015
    write_openpose(tmp_path / "far", 21, CAMERA_RIG, people[:1] + np.array([1, 0, 0]))
    with pytest.raises(InputError, match="do not lie on the scans"):
        register(scan, tmp_path / "other", keypoints=tmp_path / "far", **options)
