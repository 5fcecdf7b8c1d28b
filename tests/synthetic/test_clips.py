"""The `rig` parameter of `generate`."""

import numpy as np
import pytest

from hi4d_jax import generate
from hi4d_jax.body.model import Pose
from hi4d_jax.cli.parser import parse_command_line
from hi4d_jax.errors import InputError
from hi4d_jax.io.meshes import read_mesh
from hi4d_jax.results.staging import stage_output
from hi4d_jax.synthetic import clips
from tests.helpers import load_instance, load_labels

ARGUMENTS = {"frames": 1, "cell": 0.02, "show_progress": False}


def test_rig_writes_closed_scans_with_labels_and_is_in_the_fingerprint(tmp_path, monkeypatch):
    # A fixed pose, because the motion simulation is slow to compile.
    poses = Pose(np.zeros((1, 24, 3), np.float32), np.array([[0, 1, 0]], np.float32))
    monkeypatch.setattr(clips, "simulate_motion", lambda *_: [poses])
    generate("solo", tmp_path, solo=1, rig="sparse", **ARGUMENTS)
    scan, solo_scan = (read_mesh(tmp_path / name / "mesh-f00001.obj") for name in ("input/frames", "solo/0"))
    assert scan.is_closed and solo_scan.is_closed
    assert len(load_labels(tmp_path / "truth", 1)["vertices_mask"]) == len(scan.vertices)
    assert scan.volume == pytest.approx(load_instance(tmp_path / "truth", 0, 1).volume, rel=0.1)
    for other_rig in (None, "dense"):
        with pytest.raises(InputError, match=r"\brig\b"):
            generate("solo", tmp_path, solo=1, rig=other_rig, **ARGUMENTS)


def test_fingerprint_without_a_rig_has_no_rig_key(tmp_path):
    fingerprint = {"scene": "solo", "frames": 1, "seed": 0, "cell": 0.02, "solo": 0}
    with stage_output(tmp_path, "generate", ["input"], fingerprint, False) as staging:
        (staging.files / "input").mkdir()
        (staging.files / "input/meta.npz").touch()
    generate("solo", tmp_path, **ARGUMENTS)
    assert not (tmp_path / "truth").exists()


def test_unknown_rig_is_rejected_before_any_output(tmp_path):
    with pytest.raises(InputError, match="--rig must be sparse or dense, not 'studio'"):
        generate("hug", tmp_path / "clip", rig="studio")
    assert not (tmp_path / "clip").exists()


@pytest.mark.parametrize(("flags", "expected_rig"), [([], None), (["--rig", "dense"], "dense")])
def test_command_line_passes_the_rig(flags, expected_rig):
    assert parse_command_line(["generate", "hug", "--out", "clip", *flags]).arguments["rig"] == expected_rig
