import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import submitit

from experiments.scheduling import run_tasks

ROOT = Path(__file__).parents[2]


def test_run_tasks_uses_two_devices_concurrently():
    program = """
import threading, jax
from experiments.scheduling import run_tasks
barrier = threading.Barrier(2)
rows = run_tasks(2 * [lambda: {"rank": barrier.wait(20), "device_id": (jax.numpy.ones(2) + 1).device.id}], None, None)
print(sorted(row["device_id"] for row in rows))
"""
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=ROOT)
    assert output.strip() == b"[0, 1]"


def test_run_tasks_returns_results_and_errors_from_submitit(tmp_path, monkeypatch):
    monkeypatch.setattr(submitit, "SlurmExecutor", submitit.LocalExecutor)
    monkeypatch.chdir(ROOT)
    result_row, error_row = run_tasks([partial(dict, x=1), partial(int, "a")], {"timeout_min": 2}, tmp_path)
    assert result_row["x"] == 1
    assert "invalid literal" in error_row["error"]
