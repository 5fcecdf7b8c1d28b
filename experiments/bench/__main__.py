"""python -m experiments.bench out/bench [--parts '[avatar, frame]']"""

import os
import platform
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args

import jax
from jsonargparse import auto_cli

from experiments.bench import commands, kernels
from hi4d_jax import Table, __version__, evaluate_geometry, track

Part = Literal["commands", "scaling", "crowds", "avatar", "frame", "accuracy"]


def describe_hardware() -> dict[str, Any]:
    """Return the processor, devices and library versions that the timings depend on."""
    model_name = subprocess.getoutput("grep -m1 'model name' /proc/cpuinfo 2>/dev/null").partition(": ")[2]
    return {
        "processor": model_name or platform.processor(),
        "cores": os.cpu_count(),
        "devices": [device.device_kind for device in jax.devices()],
        "python": platform.python_version(),
        "jax": jax.__version__,
        "hi4d-jax": __version__,
    }


def _run_part(part: Part, runner: commands.CommandRunner) -> Iterator[dict[str, Any]]:
    if part == "avatar":
        (workload := kernels.Workload.generate()).save_npz(runner.directory / "workload.npz")
        return kernels.benchmark_avatar(workload)
    if part in ("frame", "accuracy"):
        track(hug := runner.generate_clip("hug"), result := runner.directory / "result")
        if part == "accuracy":
            return iter([evaluate_geometry(result, hug.parent / "truth", every=6).summary])
        return kernels.benchmark_frame(hug, result, runner.directory / "masks")
    benchmarks = {
        "commands": commands.benchmark_commands,
        "scaling": commands.benchmark_scaling,
        "crowds": commands.benchmark_person_counts,
    }
    return benchmarks[part](runner)


def main(out: Path, parts: tuple[Part, ...] = get_args(Part)) -> None:
    """Run benchmarks, on an accelerator if JAX has one, and write one JSON file for each, with the hardware.

    Args:
        out: The output directory.
        parts: The benchmarks to run.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the commands share the GPU with this process
    for part in parts:
        table = Table(list(_run_part(part, commands.CommandRunner(out.resolve()))), protocol=describe_hardware())
        table.save_json(out / f"{part}.json")
        print(table, end="\n\n", flush=True)
    print(Table([], describe_hardware()))


if __name__ == "__main__":
    auto_cli(main)
