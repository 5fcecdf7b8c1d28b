"""The ablations of the paper's section 7, and of each of our own additions, scored on the avatars before the cut.

python -m experiments.ablations out/ablations
"""

from pathlib import Path
from typing import Any

import numpy as np
import yaml
from flax.traverse_util import flatten_dict
from jsonargparse import auto_cli
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from tabulate import tabulate

from experiments.trials import Trial, changed, run_trials
from hi4d_jax import Config, Result, Table, generate
from hi4d_jax.annotate.palette import apply_heat_colormap
from hi4d_jax.cli.config_files import PRESETS
from hi4d_jax.rendering.shading import add_caption, render_turntable

COLUMNS = {
    "scan_volume_iou": "Scan IoU",
    "scan_chamfer_mm": "Scan Chamfer mm",
    "scan_normal_consistency": "Scan normals",
    "chamfer_mm": "Person Chamfer mm",
    "hidden_mm": "Hidden mm",
    "intersection_litres": "Overlap litres",
    "zone_label_accuracy": "Zone",
}
MAX_COLORMAP_ERROR = 0.008  # metres from the truth


def load_preset(name: str, *prefixes: str) -> dict[str, Any]:
    """Return a preset's settings by dotted name: all of them, or those that start with one of `prefixes`."""
    settings = flatten_dict(yaml.safe_load((PRESETS / f"{name}.yaml").read_text()), sep=".")
    return {key: value for key, value in settings.items() if key.startswith(prefixes or "")}


PAPER_VARIANTS: dict[str, dict[str, Any]] = {
    "ours": {},
    "no shape refinement": {"tracking.shape_steps": 0},
    "concurrent optimisation": {"tracking.concurrent": True},
    "no collision term": {"weights.collision": 0},
    "SMPL+D": load_preset("smpl_d"),
}
ADDITION_VARIANTS: dict[str, dict[str, Any]] = {
    "the paper's tracking on our avatars": load_preset("paper", "tracking.", "weights.", "return_passes"),
    "refine the network, not a displacement": {"tracking.refine": "network"},
    "no model-to-scan term": {"weights.model_to_scan": 0},
    "no normals": {"weights.normals": 0},
    "no penetration term": {"weights.penetration": 0},
    "no prediction": {"weights.momentum": 0},
    "no inertia": {"weights.inertia": 0},
    "even samples": {"weights.detail": 1},
    "no webs": {"weights.web": 0},
    "no learning while tracking": {"weights.learning": 0},
    "cloth treated as skin": {"weights.cloth_persistence": 0.4},
    "no limb restarts": {"tracking.restarts": 0},
    "no hand reseating": {"tracking.reseat_hands": False},
    "no return passes": {"return_passes": False},
    "no alignment in training": {"avatar.alignment": False},
}


def generate_strided_clip(directory: Path, scene: str, frames: int, stride: int) -> Path:
    """Generate a clip and keep every `stride`-th frame, since most additions have no effect on slow motion."""
    if not (clip := directory / f"{scene}-{frames}-{stride}").exists():
        generate(scene, clip, frames=frames, seed=3)
    for index, path in enumerate(clip / f"input/frames/mesh-f{frame:05d}.obj" for frame in range(1, frames + 1)):
        if index % stride:
            path.unlink(missing_ok=True)
    return clip


def _render_error_map(trial: Trial, name: str) -> np.ndarray:
    """Render person 0 in the middle frame, coloured by distance to the ground truth."""
    result, truth = Result(trial.result_directory), Result(trial.clip / "truth")
    frame = result.frames[len(result.frames) // 2]
    mesh = result.instances(frame)[0]
    errors = truth.instances(frame)[0].compute_distance(mesh.vertices)
    image = add_caption(render_turntable([mesh], [apply_heat_colormap(errors / MAX_COLORMAP_ERROR)], 4, 300), name)
    return np.asarray(ImageOps.pad(image, (720, 300), color="white"))


def _plot_bar_charts(path: Path, rows: list[dict[str, Any]]) -> None:
    figure = Figure(figsize=(10, 0.28 * len(rows) + 1), layout="constrained")
    columns = ("Person Chamfer mm", "Hidden mm", "Overlap litres")
    for axes, column in zip(figure.subplots(1, 3, sharey=True), columns, strict=True):
        axes.barh([row["Variant"] for row in rows[::-1]], [row[column] for row in rows[::-1]], color="#1c78ff")
        axes.axvline(rows[0][column], color="black", linewidth=0.8)
        axes.set_title(column)
    figure.savefig(path, dpi=110)


def main(
    out: Path,
    scenes: tuple[str, ...] = ("hug",),
    frames: int = 45,
    stride: int = 4,
    only: tuple[str, ...] = (),
    slurm: dict[str, Any] | None = None,
) -> None:
    """Run the ablations, and write ablations.md, ablations.csv, bars.png and errors.png.

    Args:
        out: The output directory.
        scenes: The synthetic scenes to average over.
        frames: The number of frames to generate for each scene.
        stride: Track every Nth frame.
        only: The names of the variants to run in addition to "ours". By default, all of them.
        slurm: Options for sbatch. By default, the local devices are used.
    """
    base = Config(instances="avatar", masks=False)
    clips = [generate_strided_clip(out, scene, frames, stride) for scene in scenes]
    variants = {
        name: changes
        for name, changes in (PAPER_VARIANTS | ADDITION_VARIANTS).items()
        if not only or name in ("ours", *only)
    }
    configs = [changed(base, changes) for changes in variants.values()]
    outcomes = dict(zip(variants, run_trials(clips, configs, base, out, 4, slurm), strict=True))
    rows: list[dict[str, Any]] = []
    for name, trials in outcomes.items():
        means = np.array([[scores.get(key) for key in COLUMNS] for _, scores in trials], float).mean(0)
        rows.append({"Variant": name, **dict(zip(COLUMNS.values(), means.tolist(), strict=True))})
        for error in (scores["error"] for _, scores in trials if "error" in scores):
            print(f"{name}: {error}")
    Table(rows).save_csv(out / "ablations.csv")
    text = tabulate(rows, "keys", "github", floatfmt=("", ".3f", ".2f", ".3f", ".2f", ".2f", ".3f", ".4f"))
    (out / "ablations.md").write_text(text + "\n", encoding="utf-8")
    _plot_bar_charts(out / "bars.png", rows)
    first_trials = {name: outcomes[name][0] for name in PAPER_VARIANTS if name in outcomes}
    images = [_render_error_map(trial, name) for name, (trial, scores) in first_trials.items() if "error" not in scores]
    Image.fromarray(np.vstack(images)).save(out / "errors.png")
    print(text)


if __name__ == "__main__":
    auto_cli(main)
