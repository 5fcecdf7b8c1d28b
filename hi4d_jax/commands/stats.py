"""`hi4d stats`: contact coverage and frequency, as in figure 4 of the paper."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hi4d_jax.annotate.palette import apply_heat_colormap
from hi4d_jax.body.model import Body, BodyParams, Pose, make_body_mesh
from hi4d_jax.body.prior import make_symmetric_pose
from hi4d_jax.errors import InputError
from hi4d_jax.io.paths import PathLike, expand_path
from hi4d_jax.progress import Progress
from hi4d_jax.rendering.shading import add_caption, render_turntable
from hi4d_jax.results.result import Result
from hi4d_jax.results.staging import stage_output
from hi4d_jax.results.tables import Table

ENTRIES = ("contact.csv", "contact.json", "contact.png", "contact.npz")
PART_JOINTS = {
    "head": (12, 15),
    "trunk": (0, 3, 6, 9, 13, 14),
    "arms": (16, 17, 18, 19),
    "hands": (20, 21),
    "legs": (1, 2, 4, 5),
    "feet": (7, 8, 10, 11),
}
DISPLAY_POSE = {(16, 17): (0, 0, -0.9), (1, 2): (0, 0, 0.08)}
PROTOCOL = {
    "coverage": "the fraction of the body's vertices that are in contact in at least one frame",
    "frequency": "for a vertex or a part, the fraction of bodies in contact frames on which it is in contact",
}


def _find_sequences(directories: Sequence[PathLike]) -> list[Path]:
    """Find each directory that contains smpl/, once, skipping hidden directories."""
    roots = [expand_path(directory) for directory in directories]
    candidates = [(root, smpl.parent) for root in roots for smpl in sorted(root.rglob("smpl")) if smpl.is_dir()]
    visible = {
        path.resolve(): path for root, path in candidates if not any(p[0] == "." for p in path.relative_to(root).parts)
    }
    if not visible:
        raise InputError(f"There is no smpl/ directory in or under {', '.join(map(str, directories))}.")
    return list(visible.values())


def _assign_vertex_parts(body: Body) -> np.ndarray:
    """Return each vertex's part index. Fingers, the jaw and the eyes inherit the part of their parent joint."""
    joint_parts = {joint: part for part, joints in enumerate(PART_JOINTS.values()) for joint in joints}
    for joint, parent in enumerate(body.parents):
        joint_parts.setdefault(joint, joint_parts.get(parent, 0))
    return np.array([joint_parts[joint] for joint in range(len(body.parents))])[np.argmax(body.weights, axis=1)]


def _render_heat_map(model: Body, frequency: np.ndarray) -> Image.Image:
    pose = Pose.from_arrays(make_symmetric_pose(DISPLAY_POSE, len(model.parents)))
    mesh = make_body_mesh(model, BodyParams.from_arrays(pose, np.zeros(model.shape_directions.shape[-1], np.float32)))
    colors = apply_heat_colormap((frequency > 0) * np.interp(frequency, (0, frequency.max() or 1), (0.2, 1)))
    caption = f"Grey: no contact. Yellow: rare. Red: in {frequency.max():.0%} of contact frames."
    return add_caption(render_turntable([mesh], [colors], 4, 600), caption)


def contact_stats(
    folders: Sequence[PathLike],
    out: PathLike,
    *,
    body: PathLike | None = None,
    overwrite: bool = False,
    show_progress: bool = True,
) -> Table:
    """Compute contact coverage and frequency over many sequences.

    Args:
        folders: Results or Hi4D sequences, or directories that are searched for them recursively.
        out: The output directory. It gets the table, and a heat map on the body.
        body: The body model, if it has moved or the sequences were not written by hi4d.
        overwrite: Replace statistics of other sequences in the output directory.
        show_progress: Show a progress bar on standard error.

    Returns:
        The statistics, with one row per sequence.

    Raises:
        InputError: No sequence is found, its contact is for another body model, or the output directory cannot be used.
    """
    sequences = _find_sequences([folders] if isinstance(folders, str | Path) else folders)
    model = Result(sequences[0]).load_body_models(body)[0]
    in_part = _assign_vertex_parts(model)[:, None] == np.arange(len(PART_JOINTS))
    fingerprint = {"sequences": [path.resolve() for path in sequences]}
    with stage_output(expand_path(out), "stats", ENTRIES, fingerprint, overwrite) as staging:
        rows: list[dict[str, Any]] = []
        vertex_counts, part_counts, body_count = np.zeros(len(in_part)), np.zeros(len(PART_JOINTS)), 0
        for path in Progress(show_progress).iterate_stage(sequences, "counting", "sequences"):
            result, previous_counts, contact_frame_count = Result(path), vertex_counts.copy(), 0
            for frame, file in result.body_files.items():
                contact = result.bodies(frame, ("contact",)).get("contact", np.zeros(0)) > 0
                if contact.shape[1:] != (len(in_part),):
                    raise InputError(
                        f"{file} has no contact for the vertices of {model.name}. Pass its model with --body."
                    )
                if contact.any():
                    contact_frame_count, body_count = contact_frame_count + 1, body_count + len(contact)
                    vertex_counts += contact.sum(0)
                    part_counts += (contact @ in_part).sum(0)
            row = {
                "frames": len(result.body_files),
                "contact_frames": contact_frame_count,
                "coverage": float(np.mean(vertex_counts > previous_counts)),
            }
            rows.append({"sequence": str(path), **row})

        totals = {key: sum(row[key] for row in rows) for key in ("frames", "contact_frames")}
        frequency, part_frequencies = vertex_counts / max(body_count, 1), (part_counts / max(body_count, 1)).tolist()
        parts = {f"frequency_{name}": value for name, value in zip(PART_JOINTS, part_frequencies, strict=True)}
        table = Table(
            rows, {**totals, "coverage": float(np.mean(vertex_counts > 0)), **parts}, PROTOCOL, [f"Wrote {out}."]
        )
        table.save_csv(staging.files / "contact.csv")
        table.save_json(staging.files / "contact.json")
        np.savez(staging.files / "contact.npz", frequency=frequency)
        _render_heat_map(model, frequency).save(staging.files / "contact.png")
    return table
