"""The calibration and images of a Hi4D export, whose cameras have integer ids and no lens distortion."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import map_coordinates

from hi4d_jax.errors import InputError
from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.io.cameras import index_images
from hi4d_jax.io.jpeg import write_jpeg

MAX_ID_DIGITS = 15  # a longer id is not exact in float64, as which readers may load it
JPEG_QUALITY = 95


def make_hi4d_cameras(cameras: Sequence[Camera]) -> list[Camera]:
    """Return pinhole cameras with the same intrinsics, extrinsics and size, named by integer ids without padding.

    Names that are distinct integers become the ids. Otherwise the cameras are numbered from 0, in order.
    """
    ids = [int(camera.name) for camera in cameras if camera.name.isdecimal() and len(camera.name) <= MAX_ID_DIGITS]
    if len(set(ids)) < len(cameras):
        ids = list(range(len(cameras)))
    return [
        replace(camera, name=str(camera_id), distortion=np.zeros(5))
        for camera, camera_id in zip(cameras, ids, strict=True)
    ]


def _compute_undistortion_map(camera: Camera, pinhole: Camera) -> np.ndarray:
    """Return (2, height, width): for each pixel of `pinhole`, its row and column in the image of `camera`."""
    pixels = np.stack(np.meshgrid(*map(np.arange, pinhole.size)), axis=-1)
    points = camera.center + pinhole.compute_rays(pixels)
    # Outside its valid field, the lens model maps a ray to an unrelated pixel. -1 is outside the image.
    source_pixels = np.where(camera.is_in_valid_field(points)[..., None], camera.project_points(points)[0], -1)
    return np.stack([source_pixels[..., 1], source_pixels[..., 0]])


def _read_image(path: Path, camera: Camera) -> tuple[Image.Image, bool]:
    """Return an image in RGB, and whether its file is a JPEG."""
    try:
        with Image.open(path) as image:
            if image.size != camera.size:
                raise InputError(
                    f"{path} is {image.size} pixels, but camera {camera.name} is calibrated for {camera.size}. "
                    "Use the images at their calibrated size."
                )
            return image.convert("RGB"), image.format == "JPEG"
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read {path}: {error}. Replace or remove it.") from error


def write_camera_images(
    directory: Path, clip_directory: Path, camera: Camera, pinhole: Camera, frame_numbers: Mapping[int, int]
) -> int:
    """Write one camera's images as undistorted JPEG files, if the clip has any for the exported frames.

    Pixels outside the source image are black. So is a frame without an image, since loaders pair files by order.

    Args:
        directory: The exported sequence.
        clip_directory: The clip, with the images in images/<camera.name>/.
        camera: The camera of those images.
        pinhole: Its counterpart from `make_hi4d_cameras`.
        frame_numbers: The exported number of each source frame.

    Returns:
        The number of frames that were written as black images.

    Raises:
        InputError: An image is unreadable, or its size differs from the calibration.
    """
    paths = index_images(clip_directory, camera.name)
    if not paths.keys() & frame_numbers.keys():
        return 0
    undistortion_map = _compute_undistortion_map(camera, pinhole) if camera.distortion.any() else None
    (output_directory := directory / "images" / pinhole.name).mkdir(parents=True)
    for frame, number in frame_numbers.items():
        output_path = output_directory / f"{number:06d}.jpg"
        image, is_jpeg = _read_image(paths[frame], camera) if frame in paths else (Image.new("RGB", camera.size), False)
        if is_jpeg and undistortion_map is None:
            shutil.copyfile(paths[frame], output_path)  # avoids a second lossy encoding
            continue
        if undistortion_map is not None:
            channels = [map_coordinates(np.asarray(band), undistortion_map, order=1) for band in image.split()]
            image = Image.fromarray(np.dstack(channels))
        write_jpeg(output_path, image, JPEG_QUALITY)
    return len(frame_numbers.keys() - paths.keys())
