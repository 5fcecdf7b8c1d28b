from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.synthetic.clips import CAMERA_RIG

DISTORTION = np.array([-0.2, 0.05, 0.002, -0.001, 0.01])


@given(st.floats(0, 939), st.floats(0, 1279), st.floats(0.5, 9))
def test_compute_rays_inverts_project_points(column, row, depth):
    camera = replace(CAMERA_RIG[1], distortion=DISTORTION)
    pixel, actual_depth = camera.project_points(camera.center + depth * camera.compute_rays(np.array([column, row])))
    np.testing.assert_allclose([*pixel, actual_depth], [column, row, depth], atol=0.01)


def test_project_points_follows_opencv_formula():
    camera = replace(
        CAMERA_RIG[0], camera_from_world=np.eye(3, 4), intrinsics=np.eye(3), distortion=np.array([1, 0, 0.1, 0.2, 0])
    )
    # r2 = 0.05, so the radial factor is 1.05. x adds 2 p1 x y + p2 (r2 + 2 x2), and y adds p1 (r2 + 2 y2) + 2 p2 x y.
    np.testing.assert_allclose(
        camera.project_points(np.array([0.1, 0.2, 1]))[0], [0.105 + 0.004 + 0.014, 0.21 + 0.013 + 0.008]
    )


COEFFICIENTS = np.array([-280, 110, 2, -3, -20, 50, 10, 4, 3, -1, 2, 0.5, 20, -30]) / 1000


def make_camera(distortion):
    intrinsics = np.array([[900.0, 0, 960], [0, 910, 540], [0, 0, 1]])
    return Camera("0", intrinsics, np.eye(3, 4), (1920, 1080), np.array(distortion, float))


def make_directions(degrees, azimuths=0.0):
    radii = np.tan(np.radians(degrees))
    return np.c_[radii * np.cos(azimuths), radii * np.sin(azimuths), np.ones(len(radii))]


@pytest.mark.parametrize(
    ("count", "expected"),
    [  # from cv2.projectPoints in OpenCV 5.1
        (4, [1433.22576, 221.010784]),
        (5, [1431.707194, 222.03441]),
        (8, [1418.174782, 231.156258]),
        (12, [1419.335422, 232.22569]),
        (14, [1423.506884, 229.789472]),
    ],
)
def test_project_points_matches_opencv(count, expected):
    pixel = make_camera(COEFFICIENTS[:count]).project_points(np.array([0.6, -0.4, 1]))[0]
    np.testing.assert_allclose(pixel, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("count", [4, 5, 8, 12, 14])
def test_compute_rays_recovers_the_directions_of_the_valid_field(count):
    rng = np.random.default_rng(count)
    for _ in range(20):
        camera = make_camera(COEFFICIENTS[:count] * rng.normal(size=count))
        directions = make_directions(rng.uniform(0, 70, 200), rng.uniform(0, 2 * np.pi, 200))
        directions = directions[camera.is_in_valid_field(directions * [1.03, 1.03, 1])]
        pixels = camera.project_points(directions)[0]
        is_near_image = np.abs(pixels).max(1) < 4000
        assert is_near_image.sum() > 50
        np.testing.assert_allclose(camera.compute_rays(pixels[is_near_image]), directions[is_near_image], atol=1e-6)


def test_compute_rays_clamps_unreachable_pixels_to_the_valid_field():
    # r (1 - r^2 / 3) has its maximum, 2/3, at r = 1.
    rays = make_camera([-1 / 3, 0, 0, 0, 0]).compute_rays(np.array([[1900.0, 540], [960, -1e6], [960, 540]]))
    np.testing.assert_allclose(rays, [[1, 0, 1], [0, -1, 1], [0, 0, 1]], atol=0.01)


@pytest.mark.parametrize(
    ("distortion", "max_degrees"),
    [
        ([-1 / 3, 0, 0, 0, 0], 45),
        ([0, 0, 0, 0, 0, 3, 0, 0], 30),  # r / (1 + 3 r^2) has its maximum at r^2 = 1/3
        ([0, 0, 0, 0, 0, -1 / 3, 0, 0], 60),  # a pole at r^2 = 3
        ([-0.500001, 0, 0, 0, 0, -0.5, 0, 0], 89),  # a pole that a zero cancels
        ([0.1, 0, 0, 0, 0], 89),
    ],
)
def test_is_in_valid_field_ends_where_the_model_stops_increasing(distortion, max_degrees):
    directions = make_directions([0, max_degrees - 0.5, max_degrees + 0.5])
    assert make_camera(distortion).is_in_valid_field(directions).tolist() == [True, True, False]
    assert not make_camera(distortion).is_in_valid_field(-directions).any()
