"""The Colab notebook, executed in a kernel that has already imported Colab's older JAX and NumPy."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import nbformat
import pytest
import yaml
from flax.traverse_util import flatten_dict
from nbclient import NotebookClient
from uv import find_uv_bin

from tests.helpers import copy_frames

NOTEBOOK_PATH = Path(__file__).parents[1] / "notebooks/colab.ipynb"
COLAB_PYTHON_VERSION = "3.13"
KERNEL_REQUIREMENTS = [
    "ipykernel",
    "pip",
    "jax==0.7.2",
    "scipy==1.16.3",
    "numpy==2.1.3; python_version < '3.14'",
    "numpy==2.3.2; python_version >= '3.14'",  # the oldest release with a wheel
]
PREAMBLE = """
import importlib.metadata, jax, numpy
def list_packages():
    return sorted((package.name, package.version) for package in importlib.metadata.distributions())
initial_packages = list_packages()
"""
POSTAMBLE = """
import scipy.spatial, scipy.sparse
assert list_packages() == initial_packages and jax.__version__ == "0.7.2"
"""


def find_kernel_interpreter():
    """Return Colab's version of Python if it is installed, and otherwise the suite's interpreter."""
    command = [find_uv_bin(), "python", "find", "--no-project", COLAB_PYTHON_VERSION]
    environment = os.environ | {"PYENV_VERSION": COLAB_PYTHON_VERSION}
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout.strip() or sys.executable


@pytest.fixture
def colab_kernel(tmp_path, monkeypatch):
    """The name of a Jupyter kernel with Colab's library versions."""
    directory, uv = tmp_path / "kernel", find_uv_bin()
    subprocess.run([uv, "venv", "--no-project", "--python", find_kernel_interpreter(), directory], check=True)
    subprocess.run([uv, "pip", "install", "--no-build", "--python", directory, *KERNEL_REQUIREMENTS], check=True)
    argv = [str(directory / "bin/python"), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (spec_directory := tmp_path / "jupyter/kernels/colab").mkdir(parents=True)
    (spec_directory / "kernel.json").write_text(
        json.dumps({"argv": argv, "display_name": "Colab", "language": "python"})
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    return "colab"


def test_notebook_runs_without_modifying_the_kernel(colab_kernel, hug, config, tmp_path, monkeypatch):
    # With the suite's interpreter, uv has every wheel cached. JAX_COMPILATION_CACHE_DIR is inherited too.
    monkeypatch.setenv("UV_PYTHON", sys.executable)
    output_directory = tmp_path / "My Drive/out"
    form_values = {
        "SEQ": str(copy_frames(hug, tmp_path / "My Drive/scans", {1: 11, 2: 15})),
        "OUT": str(output_directory),
        "SETTINGS": flatten_dict(asdict(config), sep="."),
        "INSTALL_DIRECTORY": str(tmp_path / "install"),
    }
    notebook = nbformat.read(NOTEBOOK_PATH, 4)
    form_cell, *_, track_cell, view_cell, sweep_cell = (cell for cell in notebook.cells if cell.cell_type == "code")
    form_cell.source += "".join(f"\n{name} = {value!r}" for name, value in form_values.items())
    notebook.cells = [nbformat.v4.new_code_cell(PREAMBLE), *notebook.cells, nbformat.v4.new_code_cell(POSTAMBLE)]
    resources = {"metadata": {"path": NOTEBOOK_PATH.parent}}
    NotebookClient(notebook, kernel_name=colab_kernel, timeout=900, resources=resources).execute()

    assert "100%" in "".join(output.get("text", "") for output in track_cell.outputs)
    assert "image/gif" in track_cell.outputs[-1].data
    assert view_cell.outputs[-1].data["text/html"].startswith("<iframe")
    assert "The best is" in "".join(output.get("text", "") for output in sweep_cell.outputs)
    assert "image/png" in sweep_cell.outputs[-1].data
    for config_path in (output_directory / "result/config.yaml", output_directory / "sweep/best.yaml"):
        assert yaml.safe_load(config_path.read_text())["avatar"]["steps"] == config.avatar.steps
