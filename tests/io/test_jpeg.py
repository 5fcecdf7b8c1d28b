"""JPEG output."""

import pytest
from PIL import Image

from hi4d_jax.io.jpeg import write_jpeg
from tests.commands.resource_limits import limit_file_size


def test_write_jpeg_raises_if_the_last_byte_is_not_written(tmp_path):
    write_jpeg(path := tmp_path / "image.jpg", image := Image.linear_gradient("L"), 95)
    with pytest.raises(OSError, match="File too large"), limit_file_size(path.stat().st_size - 1):
        write_jpeg(path, image, 95)
