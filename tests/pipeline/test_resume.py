"""Interrupted, finished and failed runs of `track`."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import asdict, replace

import numpy as np
import pytest
import yaml

from hi4d_jax import InputError, cli, track
from hi4d_jax.pipeline import writer
from hi4d_jax.results.staging import WORK_DIRECTORY
from tests.helpers import copy_frames, read_visible_files


def test_a_full_disk_and_a_kill_lose_nothing(hug, result, config, tmp_path, monkeypatch, capsys):
    seq, out = hug / "input", tmp_path / "out"
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(asdict(config)))
    command = ["track", str(seq), "--out", str(out), "--config", str(tmp_path / "c.yaml"), "--quiet"]

    def write_until_full(directory, frame, *rest, write=writer.write_annotation):
        if frame > 9:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(directory, frame, *rest)

    with monkeypatch.context() as patched:
        patched.setattr(writer, "write_annotation", write_until_full)
        assert cli.main(command) == 1
    assert capsys.readouterr().err.splitlines() == [
        "hi4d: [Errno 28] No space left on device. Nothing is lost: fix that, and run the same command again."
    ]

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on that it ignores Ctrl-C
    for signal_number, frame in ((signal.SIGINT, 15), (signal.SIGKILL, 21)):
        process = subprocess.Popen([sys.executable, "-m", "hi4d_jax", *command], stderr=subprocess.PIPE, text=True)
        while process.poll() is None and not (out / WORK_DIRECTORY / f"files/smpl/{frame:06d}.npz").exists():
            time.sleep(0.02)
        process.send_signal(signal_number)
        assert len(process.communicate()[1].splitlines()) == (signal_number == signal.SIGINT)
        assert read_visible_files(out) == {}

    assert "learning avatars" not in track(seq, out, config, show_progress=False).seconds
    compared = [name for name in read_visible_files(result[0]) if name.startswith(("seg", "smpl", "meta", "preview"))]
    assert len(compared) > 100
    assert [name for name in compared if (out / name).read_bytes() != (result[0] / name).read_bytes()] == []


def test_a_finished_run_is_returned_and_other_scans_are_refused(hug, result, config, tmp_path):
    out = shutil.copytree(result[0], tmp_path / "out")
    assert track(hug / "input", out, config) == result[1]
    with pytest.raises(InputError, match="differs in seed"):
        track(hug / "input", out, replace(config, seed=1))
    with pytest.raises(InputError, match="scans"):
        track(copy_frames(hug, tmp_path / "seq", {1: 11}), out, config)


def test_a_loss_that_is_nan_never_reaches_a_result(hug, result, config, tmp_path):
    seq = copy_frames(hug, tmp_path / "seq", {1: 11})
    diverging = replace(config, weights=replace(config.weights, inertia=float(np.finfo(np.float32).max) * 10))
    with pytest.raises(InputError, match="diverged"), np.errstate(over="ignore"):
        track(seq, tmp_path / "out", diverging, avatars=result[0], show_progress=False)
    assert not (tmp_path / "out").exists()


def test_damaged_frame_of_an_interrupted_run_is_named_and_discarded(hug, result, config, tmp_path, monkeypatch):
    seq, out = copy_frames(hug, tmp_path / "seq", {1: 11}), tmp_path / "out"
    options = {"avatars": result[0], "init": tmp_path / "000001.npz", "show_progress": False}
    shutil.copy(result[0] / "smpl/000011.npz", options["init"])

    def write_and_empty(directory, *arguments, write=writer.write_annotation):
        write(directory, *arguments)
        (directory / "smpl/000001.npz").write_bytes(b"")

    with monkeypatch.context() as patched, pytest.raises(InputError, match=r"000001\.npz was damaged"):
        patched.setattr(writer, "write_annotation", write_and_empty)
        track(seq, out, config, **options)
    assert not out.exists()


def test_full_disk_while_saving_an_avatar_prints_no_traceback(result, tmp_path):
    code = """
import resource, signal, sys
from pathlib import Path
from hi4d_jax.io.bodies import load_body
from hi4d_jax.results.avatars import load_avatars, save_avatar
saved = load_avatars(Path(sys.argv[1]), [load_body()])[0]
resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))
try:
    save_avatar(Path(sys.argv[2]), saved.avatar, saved.body)
except OSError as error:
    print(error)
"""
    arguments = [sys.executable, "-c", code, result[0] / "avatars/0", tmp_path]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "Cannot write" in process.stdout
    assert "Traceback" not in process.stderr
