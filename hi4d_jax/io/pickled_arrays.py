"""Conversion of unpickled values and records to NumPy arrays, within a memory budget."""

import re
from typing import Any

import numpy as np

from hi4d_jax.io.array_budget import ArrayBudget
from hi4d_jax.io.pickles import Record

NODE_BYTES = 8192  # charged for each value visited, which bounds the time that shared references can take
LIST_ITEM_BYTES = 64


def _parse_dtype(record: Any) -> np.dtype:
    """Build a dtype from its type code and byte order alone, because NumPy trusts the flags in a pickled state."""
    match record:
        case Record(kind="dtype", arguments=(str(code), *_), state=(_, "<" | ">" | "|" | "=" as byte_order, *_)):
            if re.fullmatch(r"[biufSUO]\d{0,9}", code):
                return np.dtype(object if code[0] == "O" else byte_order + code)
    raise ValueError("it contains an array of something other than real numbers or strings")


def _decode_bytes(data: Any) -> bytes:
    match data:
        case bytes():
            return data
        case str(text) | Record(kind="encode", arguments=(str(text), _)):
            return text.encode("latin1")
        case Record(kind="bytes", arguments=()):
            return b""
    raise ValueError("it contains an array without data")


def _decode_array(data: Any, dtype_record: Any, shape: tuple, is_fortran: bool, budget: ArrayBudget) -> np.ndarray:
    dtype = _parse_dtype(dtype_record)
    budget.reserve_array(shape, dtype)
    if dtype.hasobject:  # the data is a list in C order, and one item is how `np.savez` wraps a sparse matrix
        return convert_to_array(data[0], budget) if len(data) == 1 else convert_to_array(data, budget).reshape(shape)
    return np.frombuffer(_decode_bytes(data), dtype).reshape(shape, order="F" if is_fortran else "C")


def _stack_items(items: list | tuple, budget: ArrayBudget) -> np.ndarray:
    budget.reserve_bytes(LIST_ITEM_BYTES * len(items))
    if set(map(type, items)) <= {int, float, bool}:
        return np.array(items)
    arrays = [convert_to_array(item, budget) for item in items]
    dtype = np.result_type(*{array.dtype for array in arrays})
    budget.reserve_array((len(arrays), *arrays[0].shape), dtype)
    return np.stack(arrays)


def _densify_matrix(state: dict, is_row_major: bool, budget: ArrayBudget) -> np.ndarray:
    """Expand a CSR or CSC matrix. SciPy's own routines do not check every index, and can write out of bounds."""
    values, indices, offsets = (convert_to_array(state[key], budget) for key in ("data", "indices", "indptr"))
    shape = state.get("_shape") or state["shape"]
    budget.reserve_array(shape, values.dtype)
    matrix = np.zeros(shape, values.dtype)
    lines = matrix if is_row_major else matrix.T
    is_in_range = offsets.min() >= 0 and offsets.max() <= len(values) and indices.min(initial=0) >= 0
    if not is_in_range or offsets.shape != (len(lines) + 1,) or values.ndim != 1 or indices.ndim != 1:
        raise ValueError("it contains a sparse matrix with invalid indices")
    line_indices = np.repeat(np.arange(len(lines)), np.diff(offsets.astype(np.int64)))
    np.add.at(lines, (line_indices, indices[: offsets[-1]]), values[: offsets[-1]])
    return matrix


def _select_elements(state: dict, budget: ArrayBudget) -> np.ndarray:
    """Evaluate Chumpy's `Select`: the flattened array `a` at the indices `idxs`."""
    source, indices = (convert_to_array(state[key], budget) for key in ("a", "idxs"))
    shape = state.get("preferred_shape") or (indices.size,)
    if not isinstance(shape, tuple | list) or not all(isinstance(length, int) for length in shape):
        raise ValueError("it contains an array with an invalid shape")
    budget.reserve_array(indices.shape, source.dtype)
    return source.ravel()[indices].reshape(shape)


def convert_to_array(value: Any, budget: ArrayBudget) -> np.ndarray:
    """Convert a value from `load_records` to an array, which may be read-only.

    Raises:
        ValueError: The value is not an array, or exceeds the budget. A corrupt value may raise any exception.
    """
    budget.reserve_bytes(NODE_BYTES)
    match value:
        case None | int() | float():
            return np.asarray(value)
        case str() | bytes() | Record(kind="encode"):
            text = _decode_bytes(value) if isinstance(value, Record) else value
            budget.reserve_array((), np.dtype((str, len(text))))
            return np.asarray(text)
        case list() | tuple():
            return _stack_items(value, budget)
        case Record(kind="_reconstruct", state=(_, tuple(shape), dtype, is_fortran, data)):
            return _decode_array(data, dtype, shape, bool(is_fortran), budget)
        case Record(kind="_frombuffer", arguments=(data, dtype, tuple(shape), "C" | "F" as order, *_)):
            return _decode_array(data, dtype, shape, order == "F", budget)
        case Record(kind="_frombuffer", arguments=(data, dtype, tuple(shape), "K", tuple(axes))):
            return _decode_array(data, dtype, shape, False, budget).transpose(axes)
        case Record(kind="scalar", arguments=(dtype, data)):
            return _decode_array(data, dtype, (), False, budget)
        case Record(kind="Ch", state={"x": array}):
            return convert_to_array(array, budget)
        case Record(kind="Select", state=dict(state)):
            return _select_elements(state, budget)
        case Record(kind="csr" | "csc" as kind, state=dict(state)):
            return _densify_matrix(state, kind == "csr", budget)
    raise ValueError("it contains an object that is not an array")
