"""Train the paper's avatar and the default avatar on the same scans, and record the loss and the held-out IoU.

hi4d register clip/solo/0 --out out/registration
python -m experiments.avatar_training clip/solo/0 out/registration out/training --steps 12000
"""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from jsonargparse import auto_cli

from hi4d_jax import AvatarConfig, InputError, SoloConfig, Table
from hi4d_jax.avatar.model import Avatar, compute_occupancy, initialize_avatar
from hi4d_jax.avatar.training import PHASE_COUNT, TrainingScan, iterate_training, prepare_training
from hi4d_jax.body.model import BodyParams, Pose
from hi4d_jax.commands.avatar import HOLD_OUT_INTERVAL
from hi4d_jax.io.bodies import load_body
from hi4d_jax.io.meshes import read_mesh
from hi4d_jax.io.sequence import find_clip
from hi4d_jax.pipeline.training import TrainingSet
from hi4d_jax.results.avatars import save_avatar
from hi4d_jax.results.parameters import find_parameter_files, read_body_params

PAPER_PRESET = Path(__file__).parents[1] / "configs/paper.yaml"
TEST_POINT_COUNT = 50_000  # for each held-out scan and each metric
BOX_MARGIN = 0.05  # metres
SURFACE_SIGMA = 0.01  # metres


def load_split(scan_directory: Path, registration_directory: Path) -> tuple[TrainingSet, list[TrainingScan]]:
    """Returns the training scans and the held-out scans, split as `hi4d avatar` splits them.

    Raises:
        InputError: If the scans are not in metres, or too few were registered to hold one out.
    """
    report = json.loads((registration_directory / "registration.json").read_text(encoding="utf-8"))
    frames = [row["frame"] for row in report["rows"] if not row["failed"]]
    test_frames = frames[HOLD_OUT_INTERVAL // 2 :: HOLD_OUT_INTERVAL]
    if report["protocol"]["unit"] != 1 or not test_frames:
        raise InputError(f"{scan_directory} must hold more than {HOLD_OUT_INTERVAL // 2} registered scans, in metres.")
    body, scan_paths = load_body(), find_clip(scan_directory).files
    parameter_paths = find_parameter_files(registration_directory)

    def read_fit(frame: int) -> BodyParams:
        stored = read_body_params(parameter_paths[frame], len(body.parents))
        return BodyParams.from_arrays(Pose.from_arrays(stored.rotations[0], stored.translation[0]), stored.betas[0])

    def load_frames(frames: Sequence[int]) -> TrainingSet:
        meshes = [read_mesh(scan_paths[frame]) for frame in frames]
        return TrainingSet.from_registrations(body, list(map(read_fit, frames)), meshes)

    return load_frames([frame for frame in frames if frame not in test_frames]), list(load_frames(test_frames).scans)


def sample_test_points(scan: TrainingScan) -> dict[str, tuple[Pose, np.ndarray, np.ndarray]]:
    """Returns the pose, world points and true occupancy for each metric: in the bounding box, and near the surface."""
    rng, mesh = np.random.default_rng(0), scan.scan
    low, high = mesh.vertices.min(0) - BOX_MARGIN, mesh.vertices.max(0) + BOX_MARGIN
    points = {
        "volume_iou": rng.uniform(low, high, (TEST_POINT_COUNT, 3)),
        "surface_iou": rng.normal(mesh.sample_surface(TEST_POINT_COUNT, rng)[0], SURFACE_SIGMA),
    }
    return {metric: (scan.pose, values, mesh.contains_points(values)) for metric, values in points.items()}


def compute_iou(avatar: Avatar, pose: Pose, points: np.ndarray, expected: np.ndarray) -> float:
    """Returns the IoU of the posed avatar's occupancy and `expected`, over `points`."""
    predicted = np.asarray(compute_occupancy(avatar, pose, points)) > 0.5
    return float((predicted & expected).sum() / (predicted | expected).sum())


def record_training(
    training_set: TrainingSet, test_scans: Sequence[TrainingScan], config: AvatarConfig, phase_count: int, seed: int
) -> Iterator[tuple[Avatar, dict[str, Any]]]:
    """Yields the avatar after each phase, with the phase's mean loss and the mean IoUs in the registered poses."""
    tests = [sample_test_points(scan) for scan in test_scans]
    initial_avatar = initialize_avatar(training_set.body, training_set.betas, config.network, seed)
    phases = iterate_training(*prepare_training(initial_avatar, training_set.scans, config, seed), config, phase_count)
    start_time = time.perf_counter()
    for phase, (avatar, losses) in enumerate(phases, 1):
        row = {"network": config.network, "step": phase * len(losses), "loss": float(np.mean(losses))}
        row["phase_s"] = time.perf_counter() - start_time
        row |= {metric: float(np.mean([compute_iou(avatar, *test[metric]) for test in tests])) for metric in tests[0]}
        yield avatar, row
        start_time = time.perf_counter()


def load_paper_config() -> SoloConfig:
    """Returns the paper preset's settings for training on solo scans."""
    return SoloConfig(**yaml.safe_load(PAPER_PRESET.read_text(encoding="utf-8"))["solo_avatar"])


def main(scans: Path, registration: Path, out: Path, steps: int = 100_000, phases: int = 20, seed: int = 0) -> None:
    """Write curve.json, which is updated after each phase, and both avatars.

    Args:
        scans: A directory of scans of one person, in metres.
        registration: The output of `hi4d register` for those scans, with the default body.
        out: The output directory, which must not exist.
        steps: The step count for the paper's avatar.
        phases: The number of evaluations of the paper's avatar.
        seed: The seed of the samples and the initial parameters.
    """
    training_set, test_scans = load_split(scans, registration)
    out.mkdir(parents=True)
    table = Table([], protocol={"training_scans": len(training_set.scans), "test_scans": len(test_scans), "seed": seed})
    for config, phase_count in ((SoloConfig(), PHASE_COUNT), (replace(load_paper_config(), steps=steps), phases)):
        for avatar, row in record_training(training_set, test_scans, config, phase_count, seed):  # noqa: B007
            table.rows.append(row)
            table.save_json(out / "curve.json")
            print(row, flush=True)
        save_avatar(out / config.network, avatar, training_set.body)


if __name__ == "__main__":
    auto_cli(main)
