"""A limit on the memory that the arrays of one file may expand to."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

MIN_BUDGET_BYTES = 320_000_000  # the labels of a scan with MAX_FACES separate triangles take 280 MB as float64
MAX_EXPANSION_RATIO = 16  # an uncompressed int8 array expands 8 times as float64
MAX_DIMENSION_COUNT = 32
MAX_ITEM_BYTES = 4096


class ArrayBudget:
    """The bytes that may still be allocated for a file: a fixed allowance, or a multiple of its size if that is more.

    The compression ratio alone does not identify a decompression bomb: constant labels compress 1,000 times too.
    """

    def __init__(self, file_size: int) -> None:
        self.limit = self.remaining = max(MIN_BUDGET_BYTES, MAX_EXPANSION_RATIO * file_size)

    def reserve_bytes(self, byte_count: int) -> None:
        """Deduct `byte_count` before it is allocated, or raise ValueError if that exceeds the limit."""
        self.remaining -= byte_count
        if self.remaining < 0:
            raise ValueError(f"its arrays are too large: they expand to over {self.limit / 1e6:,.0f} MB")

    def reserve_array(self, shape: Sequence[Any], dtype: np.dtype) -> None:
        """Deduct an array that will be converted to float64, or raise ValueError if it is invalid or too large."""
        if len(shape) > MAX_DIMENSION_COUNT or not all(isinstance(n, int) and 0 <= n < 2**63 for n in shape):
            raise ValueError("it contains an array with an invalid shape")
        if dtype.kind not in "biufSUO":
            raise ValueError(f"it contains an array of {dtype.name}, but real numbers or strings are expected")
        if dtype.itemsize > MAX_ITEM_BYTES:
            raise ValueError(f"it contains a string of over {MAX_ITEM_BYTES:,} bytes")
        # An empty array counts by its other axes, because callers allocate by `len`.
        self.reserve_bytes(math.prod(max(1, length) for length in shape) * max(8, dtype.itemsize))
