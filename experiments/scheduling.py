"""Task scheduling over all local devices or a Slurm cluster. A failed task does not stop the others."""

import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import jax
from tqdm import tqdm

from hi4d_jax.cli import keep_compilations
from hi4d_jax.errors import InputError, require_extra

type Row = dict[str, Any]
type Task = Callable[[], Row]
SLURM_DEFAULTS = {"time": 120, "cpus_per_task": 2}


def _make_error_row(error: Exception) -> Row:
    if not isinstance(error, InputError):
        traceback.print_exception(error)
    return {"error": str(error).strip().partition("\n")[0] or type(error).__name__}


def run_task(task: Task) -> Row:
    """Call `task` with the compilation cache enabled. An exception is returned as a row with an `error` key."""
    keep_compilations()
    try:
        return task()
    except Exception as error:
        return _make_error_row(error)


def _run_on_devices(tasks: Sequence[Task]) -> list[Row]:
    """Use threads of one process, so that each device compiles once for all its tasks."""
    idle_devices: SimpleQueue = SimpleQueue()
    for device in (devices := jax.local_devices()):
        idle_devices.put(device)

    def run_on_idle_device(task: Task) -> Row:
        device = idle_devices.get()
        with jax.default_device(device):
            row = run_task(task) | {"device": str(device)}
        idle_devices.put(device)
        return row

    if len(devices) == 1:  # in the main thread, Ctrl-C interrupts the running task
        return [run_on_idle_device(task) for task in tqdm(tasks, unit="run")]
    with ThreadPoolExecutor(len(devices)) as pool:
        return list(tqdm(pool.map(run_on_idle_device, tasks), total=len(tasks), unit="run"))


def _run_on_slurm(tasks: Sequence[Task], options: dict[str, Any], log_directory: Path) -> list[Row]:
    submitit = require_extra("submitit", "experiments")
    try:
        executor = submitit.SlurmExecutor(log_directory)
        executor.update_parameters(**SLURM_DEFAULTS | options)
        jobs = executor.map_array(run_task, tasks)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"Cannot submit to Slurm: {error}") from error
    rows = []
    for job in tqdm(jobs, unit="job"):
        try:
            rows.append(job.result() | {"device": f"slurm job {job.job_id}"})
        except RuntimeError as error:  # the job exceeded its time or memory limit
            rows.append(_make_error_row(error))
    return rows


def run_tasks(tasks: Sequence[Task], slurm: dict[str, Any] | None, log_directory: Path) -> list[Row]:
    """Run tasks in parallel.

    Args:
        tasks: Functions without arguments. For Slurm, they must be picklable.
        slurm: Options for sbatch, by submitit's names, or None to use the local devices.
        log_directory: The directory for Slurm's job log_directory.

    Returns:
        One row per task, in order, with an `error` key if the task failed.

    Raises:
        InputError: If the jobs cannot be submitted.
    """
    return _run_on_devices(tasks) if slurm is None or not tasks else _run_on_slurm(tasks, slurm, log_directory)
