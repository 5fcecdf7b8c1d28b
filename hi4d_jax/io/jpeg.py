"""JPEG output."""

from io import BytesIO
from pathlib import Path

from PIL import Image


def write_jpeg(path: Path, image: Image.Image, quality: int) -> None:
    """Write an image as a JPEG file, or raise OSError if it cannot be written completely."""
    # Pillow's encoder ignores a short write to a file descriptor, which would truncate the file without an error.
    image.save(buffer := BytesIO(), "JPEG", quality=quality)
    path.write_bytes(buffer.getbuffer())
