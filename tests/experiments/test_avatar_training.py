import json

import numpy as np
import pytest

from experiments.avatar_training import compute_iou, load_paper_config, load_split, sample_test_points
from hi4d_jax import InputError
from hi4d_jax.avatar.training import TrainingScan
from hi4d_jax.io.meshes import write_obj
from tests.avatar.scans import make_clothed_mesh


def write_registration(directory, body, poses, failed_frames):
    for frame, pose in enumerate(poses):
        write_obj(directory / f"scans/scan_{frame}.obj", make_clothed_mesh(body, pose))
        (directory / "smpl").mkdir(exist_ok=True)
        arrays = {"global_orient": pose.rotations[0], "body_pose": pose.rotations[1:], "transl": pose.translation}
        np.savez(directory / f"smpl/{frame:06d}.npz", betas=np.zeros(10), **arrays)
    rows = [{"frame": frame, "failed": frame in failed_frames} for frame in range(len(poses))]
    (directory / "registration.json").write_text(json.dumps({"rows": rows, "protocol": {"unit": 1.0}}))


def test_load_split_drops_failed_scans_and_holds_out_the_fourth(body, random_pose, tmp_path):
    poses = list(map(random_pose, range(5)))
    write_registration(tmp_path, body, poses, failed_frames={1})
    training_set, test_scans = load_split(tmp_path / "scans", tmp_path)
    np.testing.assert_array_equal(
        [scan.pose.rotations for scan in (*training_set.scans, *test_scans)], [poses[k].rotations for k in (0, 2, 3, 4)]
    )
    assert len(test_scans) == 1


def test_load_split_refuses_too_few_scans(body, random_pose, tmp_path):
    write_registration(tmp_path, body, [random_pose(0)], failed_frames=set())
    with pytest.raises(InputError, match="more than 3 registered scans"):
        load_split(tmp_path / "scans", tmp_path)


def test_compute_iou_separates_the_true_pose_from_another(avatar, body, random_pose, monkeypatch):
    monkeypatch.setattr("experiments.avatar_training.TEST_POINT_COUNT", 4000)
    scan = TrainingScan(random_pose(0), make_clothed_mesh(body, random_pose(0)))
    pose, points, expected = sample_test_points(scan)["volume_iou"]
    assert compute_iou(avatar, pose, points, expected) > 0.95
    assert compute_iou(avatar, random_pose(1), points, expected) < 0.3


def test_load_paper_config_selects_the_snarf_network():
    assert load_paper_config().network == "snarf"
