"""Encoding label images."""

import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hi4d_jax.io.png import encode_label_png


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 3]), st.sampled_from([0, 0.02, 1]))
def test_encode_label_png_round_trips(seed, channels, coverage):
    rng = np.random.default_rng(seed)
    size, colors = rng.integers(1, 30, 2), rng.integers(256, size=(4, channels))
    labels = np.where(rng.random(size) < coverage, rng.integers(4, size=size), -1).astype(np.int8)
    Image.open(io.BytesIO(data := encode_label_png(labels, colors))).verify()
    actual = np.asarray(Image.open(io.BytesIO(data))).reshape(*size, channels)
    np.testing.assert_array_equal(actual, np.where(labels[..., None] < 0, 0, colors[labels]))
