"""The schema of an unfinished run's checkpoint.npz, and its migrations.

| Key | Content |
|---|---|
| `facts` | JSON, as `CheckpointMetadata` |
| `meshed_in` | (people, joints, 3) rotations in which the avatars were meshed |
| `places` | (people, rows, 3) canonical position of each row of the displacement tables; since format 2 |
| `landmarks` | (episode frames, people, landmarks, 3) |
| `settled/`, `state/`, `at_start/` | Three tracker states, as `encode_state` lays them out; `rig/` since format 4 |

Since format 4, the avatars that are tracked and each frame's estimate lie beside this file, and `reports` is empty
until every frame is tracked.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import jax
import msgspec
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from hi4d_jax.annotate.quality import FrameQuality
from hi4d_jax.avatar.displacement import make_displacement_grids, match_rows
from hi4d_jax.avatar.model import make_canonical_body
from hi4d_jax.body.model import Pose
from hi4d_jax.errors import InputError
from hi4d_jax.io.atomic import replace_atomically
from hi4d_jax.results.avatars import SavedAvatar
from hi4d_jax.results.report import FitReport, FrameReport
from hi4d_jax.tracking.rig import RigState
from hi4d_jax.tracking.state import PoseState, ShapeState, TrackState
from hi4d_jax.tracking.template import extract_bounded_mesh

CHECKPOINT_FORMAT = 4
FORMAT_2_UNCERTAINTY_SCALE = 2  # formats 1 and 2 measure the uncertain area differently, against limits half as high


@dataclass(frozen=True)
class Cursor:
    """The position of the first pass over a clip, with all that it needs to continue."""

    index: int
    """Of the next frame."""
    direction: int
    """1 or -1, or 0 until the start frame is done."""
    state: TrackState
    start_state: TrackState
    """After the start frame, from where the backward pass begins."""
    qualities: dict[int, FrameQuality] = field(default_factory=dict)
    """Of the estimate that is kept, by frame index."""
    episode: dict[int, np.ndarray] = field(default_factory=dict)
    """The landmarks of each frame since the last contact-free or pinned one."""


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to resume, apart from its avatars."""

    start_index: int
    initial_state: TrackState
    cursor: Cursor
    reports: dict[int, FrameReport]
    meshing_rotations: np.ndarray
    node_positions: np.ndarray


@dataclass(frozen=True)
class CheckpointMetadata:
    """The schema of the key `facts`. Frames are given by index."""

    format: int
    start: int
    frame: int
    direction: int
    episode: list[int]
    verdicts: list[tuple[int, FitReport]]
    reports: list[tuple[int, FrameReport]]


def match_table_rows[T](tables: T, stored_positions: np.ndarray, positions: np.ndarray) -> T:
    """Reorder a pytree of (people, rows, ...) `tables` from the nodes at `stored_positions` to those at `positions`.

    Another release or device may mesh the avatars differently, which moves the rows of the displacement tables.
    """
    rows = np.array(list(map(match_rows, positions, stored_positions)))
    return jax.tree.map(lambda table: table[np.arange(len(rows))[:, None], rows], tables)


def encode_state(state: TrackState) -> dict[str, Any]:
    """Return the nested arrays that store `state`."""
    poses = {"current": state.pose.current, "previous": state.pose.previous}
    shape = state.shape
    return {
        "pose": {key: {"rotations": pose.rotations, "translation": pose.translation} for key, pose in poses.items()},
        "shape": {
            "displacement": shape.displacement,
            "memory": shape.mean_displacement,
            "evidence": shape.observation_count,
        },
        "network": state.network or {},
        "rig": {
            "bridge_width": state.rig.bridge_width,
            "sample_count": state.rig.sample_count,
            "min_sparsity": state.rig.min_sparsity,
        },
    }


def decode_state(stored: dict[str, Any]) -> TrackState:
    """Invert `encode_state`."""
    poses = [
        Pose(stored["pose"][key]["rotations"], stored["pose"][key]["translation"]) for key in ("current", "previous")
    ]
    shape = ShapeState(stored["shape"]["displacement"], stored["shape"]["memory"], stored["shape"]["evidence"])
    network = stored.get("network")
    if "rig" in stored:
        rig = RigState(stored["rig"]["bridge_width"], stored["rig"]["sample_count"], stored["rig"]["min_sparsity"])
    else:
        rig = RigState.from_prior() if network is None else RigState.from_prior(0.0)
    return TrackState(PoseState(*poses), shape, network, rig)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Replace the file at `path` atomically."""
    cursor = checkpoint.cursor
    metadata = CheckpointMetadata(
        format=CHECKPOINT_FORMAT,
        start=checkpoint.start_index,
        frame=cursor.index,
        direction=cursor.direction,
        episode=list(cursor.episode),
        verdicts=[(index, FitReport.from_quality(quality)) for index, quality in cursor.qualities.items()],
        reports=list(checkpoint.reports.items()),
    )
    arrays = {
        "facts": json.dumps(asdict(metadata)).encode(),
        "meshed_in": checkpoint.meshing_rotations,
        "places": checkpoint.node_positions,
        "landmarks": list(cursor.episode.values()),
        "settled": encode_state(checkpoint.initial_state),
        "state": encode_state(cursor.state),
        "at_start": encode_state(cursor.start_state),
    }
    with replace_atomically(path) as temporary_path:
        np.savez(temporary_path, **flatten_dict(arrays, sep="/"))


def _compute_format_1_positions(saved: SavedAvatar, rotations: np.ndarray, vertex_count: int) -> np.ndarray:
    """Format 1 does not store its nodes' positions. They surround a mesh that has no finer cells in the hands."""
    body_mesh = make_canonical_body(saved.body, saved.avatar.betas, saved.avatar.skeleton.canonical)
    mesh = extract_bounded_mesh(saved.avatar, body_mesh, Pose.from_arrays(rotations).rotations, vertex_count, 1)
    return np.asarray(make_displacement_grids(mesh.vertices).node_positions)


def _migrate_metadata(metadata: CheckpointMetadata) -> CheckpointMetadata:
    def rescale_uncertainty(fit: FitReport) -> FitReport:
        return replace(fit, doubtful_cm2=fit.doubtful_cm2 * (FORMAT_2_UNCERTAINTY_SCALE if metadata.format < 3 else 1))

    return replace(
        metadata,
        verdicts=[(index, rescale_uncertainty(fit)) for index, fit in metadata.verdicts],
        reports=[(index, replace(report, fit=rescale_uncertainty(report.fit))) for index, report in metadata.reports],
    )


def read_checkpoint(path: Path, avatars: Sequence[SavedAvatar], vertex_count: int) -> Checkpoint:
    """Read a checkpoint of any format up to `CHECKPOINT_FORMAT`, as host arrays.

    Args:
        path: The npz file.
        avatars: The run's avatars, which the migration of format 1 meshes.
        vertex_count: The run's `tracking.vertices`, for the same purpose.

    Raises:
        InputError: The file is damaged, or is from a newer release.
    """
    try:
        with np.load(path) as file:
            stored = unflatten_dict(dict(file), sep="/")
        stored_metadata = json.loads(stored["facts"].item())
        if stored_metadata["format"] > CHECKPOINT_FORMAT:
            raise InputError(f"{path} was written by a newer hi4d-jax. Upgrade to resume from it.")
        metadata = _migrate_metadata(msgspec.convert(stored_metadata, CheckpointMetadata))
        if metadata.format < 2:
            pairs = zip(avatars, stored["meshed_in"], strict=True)
            stored["places"] = np.array([_compute_format_1_positions(*pair, vertex_count) for pair in pairs])
        cursor = Cursor(
            index=metadata.frame,
            direction=metadata.direction,
            state=decode_state(stored["state"]),
            start_state=decode_state(stored["at_start"]),
            qualities={index: fit.to_quality() for index, fit in metadata.verdicts},
            episode=dict(zip(metadata.episode, stored["landmarks"], strict=True)),
        )
        initial_state = decode_state(stored["settled"])
        return Checkpoint(
            metadata.start, initial_state, cursor, dict(metadata.reports), stored["meshed_in"], stored["places"]
        )
    except (ValueError, KeyError, EOFError, BadZipFile, msgspec.ValidationError) as error:
        raise InputError(f"{path} is damaged. Delete {path.parent} to start again.") from error
