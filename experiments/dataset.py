"""Track every sequence under a directory, over all local devices or a Slurm cluster.

python -m experiments.dataset Hi4D results --slurm '{partition: gpu, gpus_per_node: 1}'
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from jsonargparse import auto_cli

from experiments.scheduling import Row, run_tasks
from hi4d_jax import Config, InputError, Table, track
from hi4d_jax.formatting import format_ranges
from hi4d_jax.io.meshes import MESH_SUFFIXES


def find_sequences(root: Path) -> list[Path]:
    """Return the Hi4D sequences and other directories of meshes at or below `root`, in sorted order."""
    entries = sorted(root.glob("[!.]*"))
    if (root / "frames").is_dir() or any(path.suffix.lower() in MESH_SUFFIXES for path in entries):
        return [root]
    return [sequence for path in entries if path.is_dir() for sequence in find_sequences(path)]


def track_sequence(sequence: Path, output_directory: Path, config: Config, own_poses: bool) -> Row:
    """Track one sequence, and return its row of sequences.csv. With `own_poses`, initialize from its `smpl/`."""
    init = sequence / "smpl" if own_poses and (sequence / "smpl").is_dir() else None
    report = track(sequence, output_directory, config, init=init, show_progress=False)
    return {
        "frames": len(report.frames),
        "to_check": format_ranges(report.frames_to_check),
        "skipped": format_ranges(report.skipped),
    }


def track_dataset(
    root: Path,
    out: Path,
    settings: Config = Config(),  # noqa: B008 (it is frozen)
    own_poses: bool = False,
    slurm: dict[str, Any] | None = None,
) -> Table:
    """Track every sequence of a dataset, and write sequences.csv. Repeating the command resumes unfinished ones.

    Args:
        root: The root directory of the dataset.
        out: The output directory. Each result has the same relative path as its sequence.
        settings: The tracking settings of every sequence.
        own_poses: Initialize each sequence from its own smpl/, if it has one.
        slurm: Options for sbatch. By default, the local devices are used.

    Returns:
        One row per sequence, with an `error` column for those that failed.

    Raises:
        InputError: If `root` contains no sequence, or contains `out`.
    """
    root, out = root.resolve(), out.resolve()
    if out.is_relative_to(root) or not (sequences := find_sequences(root)):
        raise InputError(f"{root} must contain sequences, and the output directory {out} must be outside it.")
    tasks = [partial(track_sequence, seq, out / seq.relative_to(root), settings, own_poses) for seq in sequences]
    rows = zip(sequences, run_tasks(tasks, slurm, out / "logs"), strict=True)
    table = Table([{"sequence": str(seq.relative_to(root)), **row} for seq, row in rows])
    table.save_csv(out / "sequences.csv")
    return table


if __name__ == "__main__":
    try:
        print(result := auto_cli(track_dataset))
    except InputError as error:
        sys.exit(f"dataset: {error}")
    sys.exit(any("error" in row for row in result.rows))
