"""Grid search: evaluate every combination of setting values on one or more clips.

python -m experiments.sweep --out out/sweep --clips '[out/demo]' --config experiments/sweeps/weights.yaml
"""

import sys
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from jsonargparse import auto_cli
from matplotlib.figure import Figure

from experiments.trials import changed, run_trials, write_curves
from hi4d_jax import Config, InputError, Table

MAXIMIZED_METRIC_SUFFIXES = ("iou", "accuracy", "f1", "consistency")


def _plot_metric(path: Path, grid: dict[str, list], means: np.ndarray, metric: str) -> None:
    """Plot `metric` against the first setting, with one line per combination of the remaining settings."""
    (name, values), *other_settings = grid.items()
    axes = (figure := Figure(figsize=(7, 4), layout="constrained")).subplots()
    combinations = product(*(candidates for _, candidates in other_settings))
    for line, other_values in zip(means.reshape(len(values), -1).T, combinations, strict=True):
        label = ", ".join(f"{key} = {value}" for (key, _), value in zip(other_settings, other_values, strict=True))
        axes.plot(line, "o-", label=label.replace("$", r"\$"))
    axes.set_xticks(range(len(values)), [str(value) for value in values], parse_math=False)
    axes.set(xlabel=name, ylabel=metric)
    if other_settings:
        axes.legend(fontsize=8)
    figure.savefig(path, dpi=130)


def sweep(
    out: Path,
    clips: list[Path],
    grid: dict[str, list[Any]],
    base: Config = Config(),  # noqa: B008 (it is frozen)
    metric: str | None = None,
    every: int = 4,
    tensorboard: bool = False,
    slurm: dict[str, Any] | None = None,
) -> Table:
    """Run a grid search, and write results.csv, plot.png and best.yaml.

    Args:
        out: The output directory. Completed runs in it are reused.
        clips: Sequences, or directories with input/ and truth/.
        grid: The values to try for each setting, as in {weights.collision: [0, 0.5, 2]}.
        base: All other settings.
        metric: The column to optimize. By default chamfer_mm, or scan_chamfer_mm without ground truth.
        every: Evaluate surfaces on every Nth frame.
        tensorboard: Write each run's per-frame metrics to tensorboard/.
        slurm: Options for sbatch, as in {partition: gpu, gpus_per_node: 1}. By default, the local devices are used.

    Returns:
        The mean of `metric` over the clips, for each combination.

    Raises:
        InputError: If `clips` or `grid` is empty, a setting is invalid, or no combination has `metric` on every clip.
    """
    if not clips or not grid or not all(grid.values()):
        raise InputError("Pass at least one clip in --clips, and at least one value for each setting in --grid.")
    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    configs = [changed(base, point) for point in points]
    outcomes = run_trials(clips, configs, base, out, every, slurm)
    rows = [
        {"clip": trial.clip.name, **point, **scores, "result": trial.result_directory.name}
        for point, trials in zip(points, outcomes, strict=True)
        for trial, scores in trials
    ]
    Table(rows).save_csv(out / "results.csv")
    for point, trials in zip(points, outcomes, strict=True) if tensorboard else ():
        for trial in (trial for trial, scores in trials if "error" not in scores):
            write_curves(trial, str(point))

    metric = metric or ("chamfer_mm" if all((clip / "truth").is_dir() for clip in clips) else "scan_chamfer_mm")
    means = np.array([[scores.get(metric) for _, scores in trials] for trials in outcomes], float).mean(1)
    errors = [f"{row['result']} failed: {row['error']}" for row in rows if "error" in row]
    if np.isnan(means).all():
        raise InputError("\n".join([f"No setting has {metric} on every clip. See {out / 'results.csv'}.", *errors[:3]]))
    best_index = int(np.nanargmax(means if metric.endswith(MAXIMIZED_METRIC_SUFFIXES) else -means))
    (out / "best.yaml").write_text(yaml.safe_dump(asdict(configs[best_index]), sort_keys=False), encoding="utf-8")
    _plot_metric(out / "plot.png", grid, means, metric)
    mean_rows = [point | {metric: float(mean)} for point, mean in zip(points, means, strict=True)]
    return Table(
        mean_rows, {}, {}, [*errors, f"The best is {points[best_index]}. Its config is in {out / 'best.yaml'}."]
    )


if __name__ == "__main__":
    try:
        print(auto_cli(sweep, as_positional=False))
    except InputError as error:
        sys.exit(f"sweep: {error}")
