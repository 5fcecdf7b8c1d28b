"""No run loses an input, another command's output or an edit."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hi4d_jax import InputError
from hi4d_jax.results import staging as staging_module
from hi4d_jax.results.manifest import FINGERPRINT_FILE, MANIFEST_FILE
from hi4d_jax.results.output_file import stage_file
from hi4d_jax.results.staging import PLAN_FILE, WORK_DIRECTORY, stage_output
from tests.helpers import read_visible_files


def write_output(directory, content, *names, command="track", overwrite=False, fingerprint=None, **options):
    entries = {name.partition("/")[0] for name in names}
    with stage_output(directory, command, entries, fingerprint or {"a": content}, overwrite, **options) as staging:
        for name in () if staging.is_done else names:
            (staging.files / name).parent.mkdir(parents=True, exist_ok=True)
            (staging.files / name).write_bytes(content.encode())
    return staging


def write_file(path, content, command="render", overwrite=False):
    with stage_file(path, command, overwrite) as temporary_path:
        temporary_path.write_text(content)


def interrupt_commit(monkeypatch, *arguments, **options):
    """Stop `write_output` once it has moved one file into place."""

    def move_and_interrupt(source, target):
        os.replace(source, target)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(staging_module.shutil, "move", move_and_interrupt)
        write_output(*arguments, **options)


def test_rerun_replaces_only_its_own_files_and_only_on_success(tmp_path):
    write_output(tmp_path, "1", "seg/0/a", "seg/1/a")
    (tmp_path / "seg/0/notes").touch()
    with pytest.raises(KeyboardInterrupt), stage_output(tmp_path, "track", ["seg"], {}, overwrite=True) as staging:
        (staging.files / "b").touch()
        raise KeyboardInterrupt
    assert list(read_visible_files(tmp_path)) == ["seg/0/a", "seg/0/notes", "seg/1/a"]
    write_output(tmp_path, "2", "seg/0/b", overwrite=True)
    assert list(read_visible_files(tmp_path)) == ["seg/0/b", "seg/0/notes"]
    assert not (tmp_path / "seg/1").exists()


@pytest.mark.parametrize("foreign_name", ["seg/0", "seg/0/a"])
def test_foreign_files_are_never_replaced(tmp_path, foreign_name):
    write_output(tmp_path, "1", "seg/b")
    (tmp_path / foreign_name).parent.mkdir(exist_ok=True)
    (tmp_path / foreign_name).write_text("mine")
    with pytest.raises(InputError, match="did not write it"):
        write_output(tmp_path, "2", "seg/0/a", overwrite=True)
    assert read_visible_files(tmp_path) == {foreign_name: b"mine", "seg/b": b"1"}


def test_other_input_or_settings_need_overwrite(tmp_path):
    write_output(tmp_path, "1", "seg/a", fingerprint={"a": 1, "pins": 0})
    assert write_output(tmp_path, "1", "seg/a", fingerprint={"a": 1, "pins": 0}).is_done
    with pytest.raises(InputError, match=r"a result that differs in a\..*--overwrite"):
        write_output(tmp_path, "2", "seg/b", fingerprint={"a": 2, "pins": 0})
    assert not write_output(tmp_path, "3", "seg/c", fingerprint={"a": 1, "pins": 1}, may_differ=["pins"]).is_done
    with pytest.raises(KeyboardInterrupt), stage_output(tmp_path, "track", ["seg"], {}, overwrite=True) as staging:
        staging.checkpoint_path.touch()
        raise KeyboardInterrupt
    with pytest.raises(InputError, match="an unfinished run"):
        write_output(tmp_path, "3", "seg/c", fingerprint={"a": 1, "pins": 1})
    assert list(read_visible_files(tmp_path)) == ["seg/c"]


def test_another_commands_unfinished_run_is_kept(tmp_path):
    with pytest.raises(KeyboardInterrupt), stage_output(tmp_path, "track", ["seg"], {}, False) as staging:
        staging.checkpoint_path.touch()
        raise KeyboardInterrupt
    with pytest.raises(InputError, match="output of hi4d track"):
        write_output(tmp_path, "1", "contact.csv", command="stats", overwrite=True)
    with pytest.raises(InputError, match="temporary files"):
        write_output(staging.files, "1", "contact.csv", command="stats")
    assert staging.checkpoint_path.exists()


def test_output_that_is_this_runs_input_is_not_replaced(tmp_path):
    write_output(tmp_path, "1", "0/mesh.ply", command="export")
    with pytest.raises(InputError, match="mixed with the input"):
        write_output(tmp_path, "2", "frames/mesh.obj", command="export", overwrite=True, sources=[tmp_path / "0"])


@pytest.mark.parametrize("new_name", ["seg/a", "seg/b"])
def test_edited_file_is_named_and_backed_up(tmp_path, caplog, new_name):
    write_output(tmp_path, "1", "seg/a")
    (tmp_path / "seg/a").write_text("2")
    with pytest.raises(InputError, match=r"Edited or damaged.*seg/a"):
        write_output(tmp_path, "1", "seg/a")
    write_output(tmp_path, "1", new_name, overwrite=True)
    assert read_visible_files(tmp_path) == {"edited-1/seg--a": b"2", new_name: b"1"}
    assert "edited-1" in caplog.text


def test_edit_during_a_run_is_backed_up(tmp_path):
    write_output(tmp_path, "1", "a")
    with stage_output(tmp_path, "track", ["a"], {"a": "1"}, False) as staging:
        (staging.files / "a").write_text("1")
        (tmp_path / "a").write_text("edit")
    assert read_visible_files(tmp_path) == {"a": b"1", "edited-1/a": b"edit"}


def test_emptied_file_is_named_and_repaired(tmp_path):
    write_output(tmp_path, "1", "smpl/000013.npz")
    (tmp_path / "smpl/000013.npz").write_bytes(b"")
    with pytest.raises(InputError, match=r"damaged.*000013\.npz.*--overwrite"):
        write_output(tmp_path, "1", "smpl/000013.npz")
    write_output(tmp_path, "1", "smpl/000013.npz", overwrite=True)
    assert read_visible_files(tmp_path) == {"smpl/000013.npz": b"1"}


@pytest.mark.parametrize("content", ["", "{}", "[]", '{"new": 3, "identity": {}}'])
def test_damaged_plan_is_named_and_repaired(tmp_path, content):
    write_output(tmp_path, "1", "a")
    (tmp_path / WORK_DIRECTORY).mkdir()
    (tmp_path / WORK_DIRECTORY / PLAN_FILE).write_text(content)
    with pytest.raises(InputError, match=r"plan\.json is damaged.*--overwrite"):
        write_output(tmp_path, "1", "a")
    write_output(tmp_path, "2", "a", overwrite=True)
    assert read_visible_files(tmp_path) == {"a": b"2"}


def test_two_runs_cannot_share_a_directory(tmp_path):
    code = "import sys, hi4d_jax.results.staging as s; s.stage_output(s.Path(sys.argv[1]), '', [], {}, 1).__enter__()"
    with stage_output(tmp_path, "track", ["seg"], {}, False):
        process = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert "Another run" in process.stderr


@pytest.mark.parametrize("plan_format", [1, 2])
def test_interrupted_commit_is_finished_by_the_next_run(tmp_path, monkeypatch, plan_format):
    write_output(tmp_path, "1", "seg/a", "report.json", "seg/old")
    interrupt_commit(monkeypatch, tmp_path, "2", "seg/a", "report.json", overwrite=True)
    if plan_format == 1:
        plan = {"old": ["report.json", "seg/a", "seg/old"], "new": ["report.json", "seg/a"], "identity": {"a": "2"}}
        (tmp_path / WORK_DIRECTORY / PLAN_FILE).write_text(json.dumps(plan))
    assert write_output(tmp_path, "2", "seg/a").is_done
    assert read_visible_files(tmp_path) == {"report.json": b"2", "seg/a": b"2"}


@pytest.mark.parametrize(
    ("command", "name", "fingerprint"),
    [
        ("track", "report.json", {"scans": 1}),
        ("generate", "input/meta.npz", {"frames": 1}),
        ("export", "0/mesh.obj", {"result": 1, "format": "obj", "fps": 30}),
        ("animate", "animation.glb", {"motion": 1, "format": "animation"}),
        ("overlay", "4/000001.jpg", {"result": 1, "cameras": ""}),
    ],
)
def test_format_1_manifest_keeps_its_command_and_shows_edits(tmp_path, command, name, fingerprint):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("1")
    (tmp_path / MANIFEST_FILE).write_text(json.dumps([name]))
    (tmp_path / FINGERPRINT_FILE).write_text(json.dumps(fingerprint))
    assert write_output(tmp_path, "1", name, command=command, fingerprint=fingerprint).is_done
    with pytest.raises(InputError, match=f"output of hi4d {command}"):
        write_output(tmp_path, "2", "contact.csv", command="stats", overwrite=True)
    os.utime(path, (0, path.stat().st_mtime + 60))
    with pytest.raises(InputError, match="Edited or damaged"):
        write_output(tmp_path, "1", name, command=command, fingerprint=fingerprint)


def test_file_needs_overwrite_and_an_edit_is_backed_up(tmp_path):
    write_file(path := tmp_path / "video.mp4", "1")
    with pytest.raises(InputError, match="--overwrite"):
        write_file(path, "2")
    write_file(path, "2", overwrite=True)
    assert read_visible_files(tmp_path) == {"video.mp4": b"2"}
    path.write_text("edit")
    write_file(path, "3", overwrite=True)
    assert read_visible_files(tmp_path) == {"edited-1/video.mp4": b"edit", "video.mp4": b"3"}


NAMES = st.sampled_from(["a", "b", "sub/a", "sub/b", "sub/sub/a", "edited-1/a"])
DIRECTORIES = st.sampled_from([".", "sub", "sub/sub"])
STEPS = st.one_of(
    st.tuples(st.just("edit"), NAMES),
    st.tuples(st.sampled_from(["render", "evaluate"]), NAMES, st.sampled_from([True, False, None])),
    st.tuples(st.sampled_from(["track", "export"]), DIRECTORIES, st.booleans(), st.sets(NAMES, min_size=1, max_size=3)),
)


@settings(max_examples=300)
@given(st.lists(STEPS, min_size=2, max_size=6))
def test_random_writers_lose_only_their_own_unedited_output(steps):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for index, (command, target, *options) in enumerate(steps):
            before, content = read_visible_files(root), f"{command} {index}"
            with suppress(InputError):
                if command == "edit":
                    (root / target).parent.mkdir(parents=True, exist_ok=True)
                    (root / target).write_text(content)
                    continue
                if len(options) == 1:
                    write_file(root / target, content, command, options[0])
                else:
                    write_output(root / target, content, *options[1], command=command, overwrite=options[0])
            after = read_visible_files(root)
            for path, old_content in before.items():
                if old_content.startswith(b"edit"):
                    assert old_content in after.values()
                elif not old_content.startswith(command.encode()):
                    assert after.get(path) == old_content
