"""The tracker's output for one frame, which is stored in the work directory until the whole clip is tracked.

These files belong to the checkpoint, and share its format version.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import jax
import msgspec
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from hi4d_jax.errors import UnrecoverableRunError
from hi4d_jax.io.atomic import replace_atomically
from hi4d_jax.results.checkpoint import decode_state, encode_state, match_table_rows
from hi4d_jax.tracking.state import TrackState

TABLE_TYPE = np.float16  # resolves a displacement of 6 cm to 0.03 mm


@dataclass(frozen=True)
class EstimateMetadata:
    """The schema of the key `metadata`."""

    direction: int
    losses: dict[str, float]
    restart_count: int
    seconds: dict[str, float]
    bridge_width: float
    bridge_sample_count: float
    """These two are from `RigState.from_matches`."""
    bridge_spread: float
    seam_area: float
    """These two are from `measure_bridge_spread`."""


@dataclass(frozen=True)
class FrameEstimate:
    """What is needed to rebuild a frame's surfaces, learn from it, and report on it."""

    state: TrackState
    mesh_rotations: np.ndarray
    coverage: np.ndarray
    """These two are as in `Diagnostics`."""
    metadata: EstimateMetadata


def get_estimate_path(work_directory: Path, index: int) -> Path:
    """Return the file of the frame at `index`."""
    return work_directory / f"estimate-{index}.npz"


def write_estimate(path: Path, estimate: FrameEstimate, node_positions: np.ndarray) -> None:
    """Replace the file at `path` atomically. `node_positions` locates each row of the displacement tables."""
    shape, coverage, node_positions = jax.tree.map(
        lambda table: np.asarray(table).astype(TABLE_TYPE), (estimate.state.shape, estimate.coverage, node_positions)
    )
    arrays = {
        "state": encode_state(replace(estimate.state, shape=shape)),
        "mesh_rotations": estimate.mesh_rotations,
        "coverage": coverage,
        "node_positions": node_positions,
        "metadata": msgspec.json.encode(estimate.metadata),
    }
    with replace_atomically(path) as temporary_path:
        np.savez(temporary_path, **flatten_dict(arrays, sep="/"))


def read_estimate(path: Path, node_positions: np.ndarray) -> FrameEstimate:
    """Read an estimate as host arrays, with its tables laid out for `node_positions`.

    Raises:
        UnrecoverableRunError: The file is damaged or missing.
    """
    try:
        with np.load(path) as file:
            stored = unflatten_dict(dict(file), sep="/")
        state, metadata = (
            decode_state(stored["state"]),
            msgspec.json.decode(stored["metadata"].item(), type=EstimateMetadata),
        )
        tables = jax.tree.map(lambda table: table.astype(np.float32), (state.shape, stored["coverage"]))
        stored_positions, mesh_rotations = stored["node_positions"], stored["mesh_rotations"]
    except (FileNotFoundError, ValueError, KeyError, EOFError, BadZipFile, msgspec.DecodeError) as error:
        raise UnrecoverableRunError(f"{path} was damaged or deleted during the run. Run the command again.") from error
    if not np.array_equal(node_positions.astype(TABLE_TYPE), stored_positions):
        tables = match_table_rows(tables, stored_positions.astype(np.float32), node_positions)
    return FrameEstimate(replace(state, shape=tables[0]), mesh_rotations, tables[1], metadata)
