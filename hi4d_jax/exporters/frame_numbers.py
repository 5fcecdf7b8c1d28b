"""The frame numbers of a Hi4D export, which must be contiguous because loaders iterate from `start` to `end`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hi4d_jax.io.arrays import read_arrays

SOURCE_FRAMES_KEY = "source_frames"
"""The key in meta.npz that lists the original number of each frame from `start` to `end`."""


def number_contiguously(frames: Sequence[int]) -> dict[int, int]:
    """Map ascending frame numbers to consecutive ones that start at the same number."""
    return {frame: number for number, frame in enumerate(frames, frames[0])}


def _is_renumbered(path: Path) -> bool:
    meta_path = (path.parent if path.name == "smpl" else path) / "meta.npz"
    meta = read_arrays(meta_path, optional=(SOURCE_FRAMES_KEY,)) if meta_path.is_file() else {}
    return SOURCE_FRAMES_KEY in meta and bool((np.diff(meta[SOURCE_FRAMES_KEY].ravel()) != 1).any())


def describe_renumbering(first: Path, second: Path) -> list[str]:
    """Return a warning if exactly one of two sequences, or their smpl/ directories, is a renumbered export.

    Their frames then correspond only if the other sequence was computed from that export, which no file records.
    """
    if _is_renumbered(first) == _is_renumbered(second):
        return []
    export, other = (first, second) if _is_renumbered(first) else (second, first)
    return [
        f"The frames of {export} were renumbered on export, and are paired with those of {other} by their new numbers. "
        f"If {other} has the original numbers, use the result that was exported instead."
    ]
