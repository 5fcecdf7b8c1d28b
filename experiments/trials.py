"""Tracking and evaluation of several configs on several clips, sharing trained avatars between them."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.scheduling import Row, run_tasks
from hi4d_jax import Config, InputError, evaluate_geometry, open_clip, track
from hi4d_jax.annotate.frame import PosedBody
from hi4d_jax.body.model import BodyParams
from hi4d_jax.errors import require_extra
from hi4d_jax.io import digests
from hi4d_jax.io.atomic import write_json
from hi4d_jax.io.sequence import find_clip
from hi4d_jax.results.avatars import save_avatar
from hi4d_jax.results.parameters import write_bodies
from hi4d_jax.results.report import read_report
from hi4d_jax.results.staging import stage_output

TRACKING_SETTINGS = ("weights", "tracking", "instances", "cut_cell", "return_passes", "masks")
"""Trials that differ only in these settings share avatars, which are trained with the base config's values."""


def changed(config: Any, changes: Mapping[str, Any], prefix: str = "") -> Any:
    """Return a copy of `config` with settings replaced.

    Args:
        config: A `Config`, or one of its sections.
        changes: New values by dotted name, such as `weights.collision`.
        prefix: The dotted path of the section, for error messages.

    Raises:
        InputError: If a setting does not exist, or its value is invalid.
    """
    for name, value in changes.items():
        field_name, _, subpath = name.partition(".")
        if not is_dataclass(config) or field_name not in [field.name for field in fields(config)]:
            raise InputError(f"There is no setting {prefix}{name}.")
        old_value = getattr(config, field_name)
        try:
            if subpath:
                value = changed(old_value, {subpath: value}, f"{prefix}{field_name}.")
            elif isinstance(old_value, float):
                value = float(value)  # PyYAML parses 1e-3 as a string
            if old_value is not None and type(value) is not type(old_value):
                raise TypeError
        except (TypeError, ValueError) as error:
            raise InputError(f"{prefix}{name} cannot be {value!r}.") from error
        config = replace(config, **{field_name: value})  # type: ignore[type-var]
    return config


def _hash_values(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:10]


@dataclass(frozen=True)
class Trial:
    """One config on one clip."""

    clip: Path
    """A sequence, or a directory with `input/` and `truth/`."""
    scans_digest: str
    """Part of the output paths, so that modified scans make a new trial."""
    config: Config
    base_config: Config
    output_directory: Path
    evaluation_stride: int

    @property
    def sequence_directory(self) -> Path:
        """The directory of the scans."""
        return get_sequence_directory(self.clip)

    @property
    def training_config(self) -> Config:
        """The config that the avatars are trained with."""
        return replace(self.config, **{name: getattr(self.base_config, name) for name in TRACKING_SETTINGS})

    @property
    def avatar_directory(self) -> Path:
        """The directory of the shared avatars and initial poses."""
        digest = _hash_values(self.scans_digest, self.training_config)
        return self.output_directory / "avatars" / f"{self.clip.name}-{digest}"

    @property
    def result_directory(self) -> Path:
        """The directory of the tracking result."""
        digest = _hash_values(self.scans_digest, self.config, self.training_config)
        return self.output_directory / "runs" / f"{self.clip.name}-{digest}"

    @property
    def scores_path(self) -> Path:
        """The JSON file of the metrics, whose existence marks the trial as complete."""
        return self.result_directory / f"scores-{self.evaluation_stride}.json"


def get_sequence_directory(clip: Path) -> Path:
    """Return `clip/input` if it exists, and otherwise `clip`."""
    return clip / "input" if (clip / "input").is_dir() else clip


def prepare_avatars(trial: Trial) -> Row:
    """Train and save the trial's avatars, and each person's pose in the initial frame. The returned row is empty."""
    with stage_output(trial.avatar_directory, "sweep", ("avatars", "smpl"), {}, overwrite=False) as stage:
        job = open_clip(trial.sequence_directory, trial.training_config)
        start = job.start()
        poses, bodies = start.state.pose.current, []
        for person, (avatar, body) in enumerate(zip(start.tracker.avatars, start.tracker.bodies, strict=True)):
            save_avatar(stage.files / f"avatars/{person}", avatar, body)
            bodies.append(
                PosedBody.from_params(body, BodyParams(jax.tree.map(lambda x, p=person: x[p], poses), avatar.betas))
            )
        write_bodies(stage.files, job.reader.numbers[start.frame], bodies, job.reader.world)
    return {}


def run_trial(trial: Trial) -> Row:
    """Track with the prepared avatars, and save and return the metrics."""
    report = track(
        trial.sequence_directory,
        trial.result_directory,
        trial.config,
        avatars=trial.avatar_directory,
        init=trial.avatar_directory,
        show_progress=False,
    )
    truth = trial.clip / "truth" if (trial.clip / "truth").is_dir() else None
    scores = evaluate_geometry(
        trial.result_directory, truth, every=trial.evaluation_stride, show_progress=False
    ).summary
    scores["fit_mm"] = float(np.mean([frame.fit.fit_mm for frame in report.frames]))
    scores["frames_to_check"] = len(report.frames_to_check)
    write_json(trial.scores_path, scores)
    return scores


def write_curves(trial: Trial, name: str) -> None:
    """Write a completed trial's per-frame losses and fit as TensorBoard events labelled `name`, unless they exist."""
    report = read_report(trial.result_directory)
    if (log_directory := trial.output_directory / "tensorboard" / trial.result_directory.name).exists():
        return
    with require_extra("tensorboardX", "experiments").SummaryWriter(str(log_directory)) as writer:
        writer.add_text("settings", name)
        for frame in report.frames:
            for key, value in (frame.losses | asdict(frame.fit)).items():
                writer.add_scalar(key, value, frame.frame)


def run_trials(
    clips: Sequence[Path],
    configs: Sequence[Config],
    base_config: Config,
    output_directory: Path,
    evaluation_stride: int,
    slurm: dict[str, Any] | None,
) -> list[list[tuple[Trial, Row]]]:
    """Track and evaluate every config on every clip, reusing completed trials.

    Args:
        clips: Sequences, or directories with `input/` and `truth/`.
        configs: The configs to compare.
        base_config: The source of `TRACKING_SETTINGS` for avatar training.
        output_directory: Receives `avatars/`, `runs/` and `logs/`.
        evaluation_stride: Evaluate surfaces on every Nth frame.
        slurm: Options for sbatch, or None to use the local devices.

    Returns:
        A trial and its metrics, indexed by config and then by clip. A failed trial has an `error` key instead.
    """
    log_directory = output_directory / "logs"
    digests_by_clip = {
        clip: digests.hash_files(find_clip(get_sequence_directory(clip)).files.values()) for clip in clips
    }
    grid = [
        [
            Trial(
                clip.resolve(),
                digests_by_clip[clip],
                config,
                base_config,
                output_directory.resolve(),
                evaluation_stride,
            )
            for clip in clips
        ]
        for config in configs
    ]
    trials = {trial.scores_path: trial for row in grid for trial in row}
    rows = {path: json.loads(path.read_text(encoding="utf-8")) for path in trials if path.exists()}
    pending_trials = [trial for path, trial in trials.items() if path not in rows]

    trials_to_prepare = {
        trial.avatar_directory: trial for trial in pending_trials if not (trial.avatar_directory / "smpl").exists()
    }
    training_rows = run_tasks(
        [partial(prepare_avatars, trial) for trial in trials_to_prepare.values()], slurm, log_directory
    )
    failed = {directory: row for directory, row in zip(trials_to_prepare, training_rows, strict=True) if "error" in row}
    rows |= {
        trial.scores_path: failed[trial.avatar_directory]
        for trial in pending_trials
        if trial.avatar_directory in failed
    }
    ready = [trial for trial in pending_trials if trial.scores_path not in rows]
    tracking_rows = run_tasks([partial(run_trial, trial) for trial in ready], slurm, log_directory)
    rows |= {trial.scores_path: row for trial, row in zip(ready, tracking_rows, strict=True)}
    return [[(trial, rows[trial.scores_path]) for trial in row] for row in grid]
