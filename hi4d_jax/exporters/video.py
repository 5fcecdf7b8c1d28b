"""H.264 video encoding, which requires the extra `view`."""

from collections.abc import Iterable
from fractions import Fraction
from io import BytesIO
from itertools import chain
from pathlib import Path

from PIL import Image

from hi4d_jax.errors import require_extra

MAX_RATE_DENOMINATOR = 1001  # represents the NTSC rates, such as 30000/1001, exactly


def save_mp4(path: Path, images: Iterable[Image.Image], fps: float) -> None:
    """Encode images as an H.264 MP4 file.

    The file is muxed in memory and written by Python. FFmpeg thus never parses `path` as a URL or a pattern, and
    cannot discard a write error.

    Args:
        path: The output file.
        images: One or more frames of the same size, with an even width and height.
        fps: The frame rate.

    Raises:
        InputError: The extra `view` is not installed.
        OSError: The file cannot be written completely.
    """
    av, buffer, images = require_extra("av", "view"), BytesIO(), iter(images)
    first, rate = next(images), Fraction(fps).limit_denominator(MAX_RATE_DENOMINATOR)
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate, width=first.width, height=first.height, pix_fmt="yuv420p")
        for image in chain([first], images):
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())  # flushes the frames that the encoder has buffered
    path.write_bytes(buffer.getbuffer())
