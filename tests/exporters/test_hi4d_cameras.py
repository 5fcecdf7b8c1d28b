"""Camera ids and undistorted images of a Hi4D export."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import center_of_mass

from hi4d_jax import InputError
from hi4d_jax.exporters.hi4d_cameras import make_hi4d_cameras, write_camera_images
from hi4d_jax.geometry.cameras import make_look_at_camera

CAMERA = make_look_at_camera("left", np.array([0.0, 1, 3]), np.array([0.0, 1, 0]), 150, (200, 160))


def export_images(directory, camera, images, frame_numbers):
    (directory / "clip/images/left").mkdir(parents=True)
    for name, image in images.items():
        image.save(directory / "clip/images/left" / name)
    (pinhole,) = make_hi4d_cameras([camera])
    return write_camera_images(directory / "out", directory / "clip", camera, pinhole, frame_numbers)


@pytest.mark.parametrize(
    ("names", "expected"),
    [("16 4", "16 4"), ("01 02", "1 2"), ("1 01", "0 1"), ("cam2 7", "0 1"), (f"{10**20} 7", "0 1")],
)
def test_make_hi4d_cameras_assigns_distinct_integer_ids(names, expected):
    cameras = make_hi4d_cameras([replace(CAMERA, name=name) for name in names.split()])
    assert [camera.name for camera in cameras] == expected.split()


def test_write_camera_images_moves_a_point_to_its_pinhole_projection(tmp_path):
    camera, point = replace(CAMERA, distortion=np.array([-0.3, 0.1, 0.01, -0.01, 0])), np.array([1.6, 2.1, 0])
    distorted, expected = camera.project_points(point)[0], CAMERA.project_points(point)[0]
    assert np.linalg.norm(distorted - expected) > 8
    offsets = np.stack(np.meshgrid(np.arange(200), np.arange(160)), axis=-1) - distorted
    spot = Image.fromarray((255 * np.exp(-(offsets**2).sum(-1) / 8)).astype(np.uint8))
    export_images(tmp_path, camera, {"5.png": spot}, {5: 5})
    image = np.asarray(Image.open(tmp_path / "out/images/0/000005.jpg").convert("L"))
    np.testing.assert_allclose(center_of_mass(image * (image > 20))[::-1], expected, atol=0.3)


def test_write_camera_images_copies_jpegs_and_fills_gaps_with_black(tmp_path):
    images = {f"{frame}.jpg": Image.new("RGB", CAMERA.size, (20 * frame, 0, 0)) for frame in (1, 2, 7)}
    assert export_images(tmp_path, CAMERA, images, {1: 1, 4: 2, 7: 3}) == 1
    paths = sorted((tmp_path / "out/images/0").iterdir())
    assert [path.name for path in paths] == ["000001.jpg", "000002.jpg", "000003.jpg"]
    assert not np.asarray(Image.open(paths[1])).any()
    assert paths[2].read_bytes() == (tmp_path / "clip/images/left/7.jpg").read_bytes()


def test_write_camera_images_refuses_an_image_of_another_size(tmp_path):
    with pytest.raises(InputError, match=r"1\.jpg is \(100, 80\) pixels.*\(200, 160\)"):
        export_images(tmp_path, CAMERA, {"1.jpg": Image.new("RGB", (100, 80))}, {1: 1})


def test_write_camera_images_leaves_pixels_outside_the_valid_field_black(tmp_path):
    camera = replace(CAMERA, distortion=np.array([-1.0, 0, 0, 0, 0]))  # monotonic up to 150 / sqrt(3) = 87 pixels
    export_images(tmp_path, camera, {"1.png": Image.new("RGB", CAMERA.size, "white")}, {1: 1})
    image = np.asarray(Image.open(tmp_path / "out/images/0/000001.jpg"))
    assert image[80, 180].min() > 240 and image[80, 195].max() < 15
