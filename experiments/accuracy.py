"""Track synthetic clips, and evaluate them against their ground truth.

    python -m experiments.accuracy out/scores --scenes '[floor, four]' --frames 36 --seed 7

Any setting can follow, such as `--config.weights.collision 1`. Completed results are reused.
"""

from collections.abc import Sequence
from pathlib import Path

from jsonargparse import auto_cli

from hi4d_jax import Config, Table, evaluate_geometry, generate, track
from hi4d_jax.cli import keep_compilations

REPORTED_METRICS = ("zone_label_accuracy", "worst_frame_wrong_cm2", "hidden_mm", "contact_f1", "chamfer_mm")


def main(
    out: Path,
    scenes: Sequence[str] = ("hug", "floor", "mismatch", "four"),
    frames: int = 36,
    seed: int = 7,
    config: Config = Config(),  # noqa: B008 (it is frozen)
) -> None:
    """Print one row of metrics for each scene.

    Args:
        out: The output directory.
        scenes: The synthetic scenes to track.
        frames: The number of frames of each clip.
        seed: The random seed of the clips.
        config: The tracking settings.
    """
    keep_compilations()
    rows = []
    for scene in scenes:
        clip = out / f"{scene}-{frames}-{seed}"
        generate(scene, clip, frames=frames, seed=seed)
        report = track(clip / "input", clip / "result", config)
        scores = evaluate_geometry(clip / "result", clip / "truth", every=6).summary
        rows.append(
            {"scene": scene, **{key: scores[key] for key in REPORTED_METRICS}, "flagged": len(report.frames_to_check)}
        )
    print(Table(rows))


if __name__ == "__main__":
    auto_cli(main)
