"""Validated reading, and writing, of named arrays in npz and pickle files."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

from hi4d_jax.errors import InputError
from hi4d_jax.io.array_budget import ArrayBudget
from hi4d_jax.io.pickled_arrays import convert_to_array
from hi4d_jax.io.pickles import load_records

MAX_MAGNITUDE = 1e15  # a larger value indicates corruption, and would overflow in conversion to float32 or int
MAX_HEADER_BYTES = 16_384
MAX_STRING_COUNT = 10_000
MAX_REASON_LENGTH = 300  # a library's message can quote the file's content
UNPICKLING_OVERHEAD = 4  # bytes of memory for each byte of a pickle


def _reserve_member(archive: ZipFile, name: str, budget: ArrayBudget) -> int | None:
    """Deduct an npy member from the budget, reading only its header. Return the offset of its pickle, if it has one."""
    member = archive.getinfo(name)
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile expands the others without a bound
        raise ValueError("it uses a compression method other than that of np.savez_compressed")
    with archive.open(name) as file:
        header = BytesIO(file.read(MAX_HEADER_BYTES))
    is_version_1 = np.lib.format.read_magic(header) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(header)
    budget.reserve_array(shape, dtype)
    if not dtype.hasobject:
        return None
    budget.reserve_bytes(UNPICKLING_OVERHEAD * member.file_size)
    return header.tell()


def _iterate_npz_arrays(path: Path, keys: list[str], budget: ArrayBudget) -> Iterator[tuple[str, np.ndarray]]:
    with ZipFile(path) as archive:
        names = {key: f"{key}.npy" for key in keys if f"{key}.npy" in archive.namelist()}
        pickle_offsets = {key: _reserve_member(archive, name, budget) for key, name in names.items()}
        for key, name in names.items():
            with archive.open(name) as file:
                if (offset := pickle_offsets[key]) is None:
                    yield key, np.lib.format.read_array(file)
                else:
                    data = file.read(archive.getinfo(name).file_size)
                    yield key, convert_to_array(load_records(BytesIO(data[offset:])), budget)


def _iterate_pickled_arrays(path: Path, keys: list[str], budget: ArrayBudget) -> Iterator[tuple[str, np.ndarray]]:
    with path.open("rb") as file:
        content = load_records(file)
    if not isinstance(content, dict):
        raise ValueError("it is not a pickled dict")
    return ((key, convert_to_array(content[key], budget)) for key in keys if key in content)


def _convert_dtype(key: str, array: np.ndarray, is_text: bool) -> np.ndarray:
    if is_text and array.size > MAX_STRING_COUNT:
        raise ValueError(f"{key} has {array.size:,} strings, and the limit is {MAX_STRING_COUNT:,}")
    with np.errstate(invalid="ignore", over="ignore"):
        return array.astype(str if is_text else float, copy=not array.flags.writeable)


def read_arrays(
    path: Path, required: Sequence[str] = (), optional: Sequence[str] = (), string_keys: Sequence[str] = ()
) -> dict[str, np.ndarray]:
    """Read selected arrays from an npz file or a pickled dict.

    Args:
        path: An npz or pkl file.
        required: Keys that must be present. Their arrays are returned as finite float64.
        optional: Keys that are returned in the same way if present.
        string_keys: Optional keys whose arrays are returned as strings.

    Raises:
        InputError: The file is unreadable, expands beyond its `ArrayBudget`, lacks a required key, or contains a
            value that is not finite.
    """
    iterate_arrays = _iterate_pickled_arrays if path.suffix.lower() == ".pkl" else _iterate_npz_arrays
    try:
        items = iterate_arrays(path, [*required, *optional, *string_keys], ArrayBudget(path.stat().st_size))
        arrays = {key: _convert_dtype(key, array, key in string_keys) for key, array in items}
        if missing_keys := [key for key in required if key not in arrays]:
            raise ValueError(f"it has no {', '.join(missing_keys)}")
    except Exception as error:  # zipfile, zlib, pickle and NumPy each raise their own errors for a corrupt file
        reason = str(error)[:MAX_REASON_LENGTH].rstrip(".") or "it is truncated"
        raise InputError(f"Cannot read {path}: {reason}. Save or download it again.") from error
    for key, array in arrays.items():
        if key not in string_keys and not -MAX_MAGNITUDE < array.min(initial=0) <= array.max(initial=0) < MAX_MAGNITUDE:
            raise InputError(f"{key} in {path} is not finite. Correct it, or remove the file.")
    return arrays


def require_shapes(path: Path, arrays: dict[str, np.ndarray], **shapes: tuple[int | None, ...]) -> None:
    """Check the arrays read from `path` against the expected shape of each key, in which None matches any length.

    Raises:
        InputError: An array has another shape.
    """
    for key, expected in shapes.items():
        actual = arrays[key].shape
        if len(actual) != len(expected) or any(n not in (None, m) for n, m in zip(expected, actual, strict=True)):
            description = ", ".join("any" if length is None else str(length) for length in expected)
            raise InputError(f"{key} in {path} has the shape {actual}, but ({description}) is expected.")


def write_arrays(path: Path, **arrays: Any) -> None:
    """Write an uncompressed npz file, creating its parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays)
