"""The manual's examples and links, and the wheel."""

import re
import subprocess
import sys
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import hi4d_jax
from hi4d_jax.io.meshes import read_mesh, write_obj
from tests.helpers import copy_frames, load_instance

ROOT = Path(__file__).parents[1]


def test_the_python_examples_run(hug, config, tmp_path, monkeypatch):
    write_obj(tmp_path / "ann/1.obj", load_instance(hug / "truth", 0, 1))
    copy_frames(hug, tmp_path / "scans", {1: 11, 2: 15})
    for path in (tmp_path / "scans").iterdir():  # penetrating the floor, so that the added term has work to do
        scan = read_mesh(path)
        write_obj(path, replace(scan, vertices=scan.vertices - np.array([0, 0.03, 0])))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hi4d_jax, "Config", partial(replace, config))
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S):
        exec(example, names)
    assert len(names["people"]) == 2
    lowest = [hi4d_jax.Result(name).bodies(2)["verts"][..., 1].min() for name in ("result", "grounded")]
    assert lowest[1] > lowest[0] + 0.005


def test_wheel_carries_the_body_and_the_presets(tmp_path):
    subprocess.run([sys.executable, "-m", "uv", "build", "--quiet", "--wheel", ROOT, "--out-dir", tmp_path], check=True)
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    assert {f"hi4d_jax/{name}" for name in ("assets/default_body.npz", "presets/paper.yaml", "__init__.pyi")} <= names


def test_links_in_the_manual_resolve():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_equations_table_names_existing_functions():
    rows = re.findall(
        r"^\| (\d|Algorithm).* \| `(.+\.py)` \| `(\w+)` \|$", (ROOT / "docs/development.md").read_text(), re.M
    )
    assert {number for number, _, _ in rows} == {*"12345678", "Algorithm"}
    for _, path, function in rows:
        assert f"def {function}(" in (ROOT / "hi4d_jax" / path).read_text()
