"""Encoding label images, such as masks, as PNG.

Image libraries try each of PNG's row filters, which gains nothing on flat colours and takes ten times as long.
"""

import struct

import numpy as np
from isal import isal_zlib

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOR_TYPES = {1: 0, 3: 2}  # by channel count


def _encode_chunk(chunk_type: bytes, content: bytes) -> bytes:
    return (
        struct.pack(">I", len(content))
        + chunk_type
        + content
        + struct.pack(">I", isal_zlib.crc32(chunk_type + content))
    )


def encode_label_png(labels: np.ndarray, colors: np.ndarray) -> bytes:
    """Encode a label image as an 8-bit PNG.

    Args:
        labels: (H, W) row indices into `colors`. Label -1 is black.
        colors: (L, 1) grey levels or (L, 3) RGB values, from 0 to 255.
    """
    (height, width), channels = labels.shape, colors.shape[1]
    rows = np.zeros((height, 1 + width * channels), np.uint8)  # each row starts with filter type 0 (none)
    if (foreground := labels >= 0).any():
        (top, bottom), (left, right) = (np.flatnonzero(foreground.any(axis))[[0, -1]] + [0, 1] for axis in (1, 0))
        pixels = np.pad(colors.astype(np.uint8), ((0, 1), (0, 0))).take(labels[top:bottom, left:right], axis=0)
        rows[top:bottom, 1 + left * channels : 1 + right * channels] = pixels.reshape(bottom - top, -1)
    header = struct.pack(">IIBBBBB", width, height, 8, COLOR_TYPES[channels], 0, 0, 0)
    return (
        SIGNATURE
        + _encode_chunk(b"IHDR", header)
        + _encode_chunk(b"IDAT", isal_zlib.compress(rows.data, 1))
        + _encode_chunk(b"IEND", b"")
    )
