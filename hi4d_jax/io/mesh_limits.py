"""Size limits shared by the mesh readers."""

from pathlib import Path

from hi4d_jax.config import MAX_FACES, MAX_FILE_BYTES
from hi4d_jax.errors import InputError

MAX_PART_COUNT = 2_000  # glTF nodes or primitives, or STL solids: each costs about a millisecond
# Compression and instancing let a small file describe a huge mesh. Scans take about one byte per face or more.
MAX_FACES_PER_BYTE = 8
MIN_FACE_BUDGET = 500_000


def check_count(path: Path, count: int, limit: int, noun: str) -> None:
    """Raise InputError if the file has more than `limit` items, which the plural `noun` names."""
    if count > limit:
        raise InputError(f"{path} has {count:,} {noun}, and the limit is {limit:,}. Decimate the scans first.")


def check_file_size(path: Path) -> None:
    """Raise InputError if a file is larger than MAX_FILE_BYTES."""
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(
            f"{path} has {size / 1e6:.0f} MB, and the limit is {MAX_FILE_BYTES / 1e6:.0f} MB. Decimate the scans first."
        )


def compute_face_budget(byte_count: int) -> int:
    """Return the number of faces that `byte_count` bytes may expand to."""
    return min(MAX_FACES, max(MIN_FACE_BUDGET, MAX_FACES_PER_BYTE * byte_count))
