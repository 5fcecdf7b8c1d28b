"""Commands on overlapping paths lose no input, no other command's output and no edit."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hi4d_jax
from hi4d_jax import InputError
from hi4d_jax.io.bodies import DEFAULT_BODY
from hi4d_jax.io.meshes import read_mesh, write_obj
from hi4d_jax.results.staging import stage_output
from tests.helpers import read_visible_files

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
QUIET = {"show_progress": False}
# Each takes an output path and `overwrite`. `result` and `other` are results of `scans`.
COMMANDS = {
    "export ply": lambda out, flag: hi4d_jax.export("result", out, format="ply", overwrite=flag, **QUIET),
    "export hi4d": lambda out, flag: hi4d_jax.export("result", out, overwrite=flag, **QUIET),
    "stats": lambda out, flag: hi4d_jax.contact_stats(["result"], out, overwrite=flag, **QUIET),
    "render": lambda out, flag: hi4d_jax.render("result", out, height=64, overwrite=flag, **QUIET),
    "evaluate": lambda out, flag: hi4d_jax.evaluate_bodies("result", "other", out=out),
    "body": lambda out, flag: hi4d_jax.import_body(DEFAULT_BODY, out, overwrite=flag),
    "generate": lambda out, flag: hi4d_jax.generate("solo", out, frames=1, cell=0.02, overwrite=flag, **QUIET),
}
DIRECTORIES = [".", "result", "other", "scans", "new", "new", "new/0", "result/seg", "other/avatars/0"]
FILE_NAMES = {
    "render": ["preview.gif"],
    "evaluate": ["report.json", "contact.json"],
    "body": ["meta.npz", "contact.npz"],
}


def unpack_workspace(directory):
    """Unpack a scan, a result of this release and one of an earlier release."""
    for archive, name in (("scans", "scans"), ("result-3", "result"), ("result-2", "other")):
        shutil.unpack_archive(STORED_DIRECTORY / f"{archive}.zip", directory / name)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    unpack_workspace(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    ("command", "out"),
    [
        ("stats", "result"),
        ("export ply", "other"),
        ("generate", "other"),
        ("render", "result/preview.gif"),
        ("evaluate", "other/report.json"),
        ("body", "result/meta.npz"),
    ],
)
def test_no_command_replaces_a_tracked_result(workspace, command, out, overwrite):
    expected = read_visible_files(workspace)
    with pytest.raises(InputError, match="output of hi4d track"):
        COMMANDS[command](out, overwrite)
    assert read_visible_files(workspace) == expected


def test_track_keeps_the_generated_clip_that_it_reads(workspace):
    with stage_output(workspace / "demo", "generate", ["input"], {}, False) as staging:
        shutil.copytree("scans", staging.files / "input")
    with pytest.raises(InputError, match="output of hi4d generate"):
        hi4d_jax.track("demo/input", "demo", overwrite=True, **QUIET)
    assert read_visible_files(workspace / "demo/input") == read_visible_files(workspace / "scans")


def test_edited_export_is_named_and_kept(workspace):
    hi4d_jax.export("result", "meshes", format="obj", **QUIET)
    (path := workspace / "meshes/0/mesh-f00001.obj").write_text("retouched")
    with pytest.raises(InputError, match=r"Edited.*mesh-f00001\.obj"):
        hi4d_jax.export("result", "meshes", format="obj", **QUIET)
    assert path.read_text() == "retouched"


@pytest.mark.parametrize(
    ("name", "content"), [("seg/mesh_seg_mask/mesh-f00011.npz", b"edited"), ("smpl/000015.npz", b"")]
)
@pytest.mark.parametrize("has_preview", [True, False])
def test_modified_result_is_named(hug, result, config, tmp_path, name, content, has_preview):
    out = shutil.copytree(result[0], tmp_path / "out")
    (out / name).write_bytes(content)
    if not has_preview:
        (out / "preview.gif").unlink()
    with pytest.raises(InputError, match=f"Edited or damaged.*{name}"):
        hi4d_jax.track(hug / "input", out, config, **QUIET)
    assert (out / name).read_bytes() == content


def test_evaluate_replaces_only_its_own_unedited_table(workspace):
    (foreign := workspace / "capture.json").write_text('{"protocol": "studio A"}')
    with pytest.raises(InputError, match="no record of writing it"):
        hi4d_jax.evaluate_geometry("result", out=foreign, **QUIET)
    assert json.loads(foreign.read_text()) == {"protocol": "studio A"}
    for _ in range(2):
        COMMANDS["evaluate"]("scores.json", False)
    with pytest.raises(InputError, match="output of hi4d evaluate bodies"):
        hi4d_jax.evaluate_geometry("result", out="scores.json", **QUIET)
    Path("scores.json").write_text(Path("scores.json").read_text() + " ")
    with pytest.raises(InputError, match="edited"):
        COMMANDS["evaluate"]("scores.json", False)


def test_export_refuses_scans_that_were_moved_in_place(workspace):
    mesh = read_mesh(workspace / "scans/1.obj")
    write_obj(workspace / "scans/1.obj", replace(mesh, vertices=mesh.vertices + np.array([1000, 0, 0])))
    with pytest.raises(InputError, match="the scans have changed"):
        COMMANDS["export hi4d"]("new", False)
    assert not (workspace / "new").exists()


@pytest.mark.parametrize("seed", range(30))
def test_random_pair_of_commands_loses_nothing(workspace, seed):
    """The second command often writes where the first did, and a file of the first's is edited in between."""
    rng, owners = np.random.default_rng(seed), dict.fromkeys(read_visible_files(workspace), "user")
    directories = rng.choice(DIRECTORIES, 2, p=np.array([2, 1, 1, 1, 4, 4, 1, 1, 1]) / 16)
    for command, directory in zip(rng.choice(list(COMMANDS)[:-1], 2), directories, strict=True):
        kind, before = command.partition(" ")[0], read_visible_files(workspace)
        with suppress(InputError):
            COMMANDS[command](Path(directory, rng.choice(FILE_NAMES.get(command, ["."]))), bool(rng.integers(2)))
        after = read_visible_files(workspace)
        for name, content in before.items():
            if owners[name] == "edit":
                assert content in after.values()
            elif owners[name] != kind:
                assert after.get(name) == content
        written = [name for name, content in after.items() if before.get(name) != content]
        owners |= dict.fromkeys(written, kind)
        if written and rng.random() < 0.5:
            (workspace / (name := rng.choice(written))).write_text(f"edit after {command}")
            owners[name] = "edit"


def test_host_commands_open_no_accelerator(workspace):
    """The platform named here does not exist, so JAX fails if the command does not select the CPU itself."""
    command = [sys.executable, "-m", "hi4d_jax", "stats", "result", "--out", "new", "--quiet"]
    process = subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": "absent"}, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
