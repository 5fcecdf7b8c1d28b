import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

from hi4d_jax import InputError
from hi4d_jax.geometry.coordinates import CoordinateSystem
from hi4d_jax.io.cameras import CAMERAS_PATH, list_calibration_files, load_cameras, read_cameras, write_cameras
from hi4d_jax.synthetic.clips import CAMERA_RIG
from tests.io.calibration_files import write_caliscope, write_easymocap, write_panoptic, write_pose2sim

DISTORTION = np.array([-0.2, 0.05, 0.002, -0.001, 0.01])


def test_read_cameras_ignores_hi4d_distortion(tmp_path):
    write_cameras(tmp_path / CAMERAS_PATH, CAMERA_RIG)
    np.savez(
        tmp_path / CAMERAS_PATH, **dict(np.load(tmp_path / CAMERAS_PATH)) | {"dist_coeffs": np.tile(DISTORTION, (4, 1))}
    )
    point = np.array([0.8, 1.7, 0.3])
    np.testing.assert_allclose(
        read_cameras(tmp_path / CAMERAS_PATH)[2].project_points(point)[0], CAMERA_RIG[2].project_points(point)[0]
    )


WRITERS = {
    "pose2sim": write_pose2sim,
    "caliscope": write_caliscope,
    "caliscope config": partial(write_caliscope, prefix=""),
    "easymocap": write_easymocap,
    "panoptic": write_panoptic,
}


def make_rig(coefficient_count=5):
    return [replace(camera, distortion=np.linspace(-0.1, 2e-5, coefficient_count)) for camera in CAMERA_RIG]


def assert_same_cameras(actual, expected):
    assert [(camera.name, camera.size) for camera in actual] == [(camera.name, camera.size) for camera in expected]
    points = np.random.default_rng(0).uniform(0, 1, (10, 3))
    for first, second in zip(actual, expected, strict=True):
        np.testing.assert_allclose(np.c_[first.project_points(points)], np.c_[second.project_points(points)])


@pytest.mark.parametrize("coefficient_count", [4, 5, 8, 12, 14])
@pytest.mark.parametrize("writer", WRITERS)
def test_read_cameras_recovers_the_rig_in_metres(tmp_path, writer, coefficient_count):
    rig = make_rig(coefficient_count)
    path = WRITERS[writer](tmp_path, rig)
    assert_same_cameras(read_cameras(path), rig)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert_same_cameras(read_cameras(path), rig)


@pytest.mark.parametrize("name", ["intri.yml", "extri.yml", "."])
def test_read_cameras_finds_both_easymocap_files(tmp_path, name):
    write_easymocap(tmp_path, make_rig())
    assert list_calibration_files(tmp_path / name) == [tmp_path / "intri.yml", tmp_path / "extri.yml"]
    assert_same_cameras(read_cameras(tmp_path / name), make_rig())
    (tmp_path / "extri.yml").unlink()
    with pytest.raises(InputError, match=r"Cannot find .*extri\.yml"):
        read_cameras(tmp_path / name)


def test_load_cameras_takes_missing_sizes_from_the_option_or_the_images(tmp_path):
    path = write_easymocap(tmp_path, make_rig(), with_sizes=False)
    for directory, size in ((tmp_path / "images/0", (90, 60)), (tmp_path / "take/images/1", (80, 50))):
        directory.mkdir(parents=True)
        Image.new("RGB", size).save(directory / "000000.jpg")
    load = partial(load_cameras, tmp_path / "take", path, world=CoordinateSystem(), target=np.array([0, 1, 0]))
    assert [camera.size for camera in load(None)[:3]] == [(90, 60), (80, 50), (940, 1280)]
    assert {camera.size for camera in load([640, 480])} == {(640, 480)}


def test_load_cameras_keeps_panoptic_in_metres_for_scans_in_centimetres(tmp_path):
    # Shrunk to the origin by a wrong unit, this camera would still have the target at a plausible depth.
    camera = replace(CAMERA_RIG[0], camera_from_world=np.c_[np.eye(3), [0, 0, 2]])
    path, world = write_panoptic(tmp_path, [camera]), CoordinateSystem(0.01)
    np.testing.assert_allclose(load_cameras(tmp_path, path, None, world, np.array([0, 0, 1]))[0].center, [0, 0, -2])


@pytest.mark.parametrize(
    ("writer", "pattern", "replacement", "message"),
    [
        ("pose2sim", "fisheye = false", "fisheye = true", "camera 0 is a fisheye"),
        ("caliscope", "fisheye = false", "fisheye = true", "camera 0 is a fisheye"),
        ("pose2sim", "distortions = .*", "distortions = [0.1, 0.1, 0.1]", "distortions of camera 0 has 3 values"),
        ("pose2sim", "rotation = .*", "", "camera 0 has no rotation"),
        ("pose2sim", "matrix = .*", "", "camera 0 has no matrix"),
        ("pose2sim", "rotation = .*", "rotation = [[1, 0, 0], [0, 1, 0], [0, 0, -1]]", "not a rotation matrix"),
        ("pose2sim", "matrix = .*", "matrix = [[9, 0, 0], [0, 9, 0], [4, 4, 1]]", "intrinsics of camera 0"),
        ("pose2sim", "translation = .*", "translation = [0, nan, 0]", "translation of camera 0 is not finite"),
        ("pose2sim", 'name = "0"', 'name = "1"', "same name"),
        ("pose2sim", 'name = "0"', 'name = "../0"', "not a valid directory name"),
        ("easymocap", "dist_0", "other_0", "camera 0 has no dist_0"),
        ("panoptic", '"t":', '"T":', "camera 0 has no t"),
    ],
)
def test_read_cameras_names_the_invalid_value(tmp_path, writer, pattern, replacement, message):
    path = WRITERS[writer](tmp_path, make_rig())
    path.write_text(re.sub(pattern, replacement, path.read_text(), count=1))
    with pytest.raises(InputError, match=f"{path.name}.*{message}"):
        read_cameras(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.xml", "<a/>"), ("a.json", "[]"), ("a.toml", "[project]"), ("a.yml", "a: 1"), ("a.npz", None), (".", None)],
)
def test_read_cameras_lists_the_supported_formats(tmp_path, name, text):
    np.savez(tmp_path / "a.npz", K=np.eye(3))
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=r"Hi4D.*Pose2Sim.*Caliscope.*EasyMocap.*Panoptic"):
        read_cameras(tmp_path / name)


NESTED_ALIASES = "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{9 * f'*a{i},'}]\n" for i in range(12))
OVER_LIMIT_DOCUMENTS = {
    "toml arrays": ("a.toml", "a = " + 100_000 * "[", "nested too deeply"),
    "toml tables": ("a.toml", "a = " + 100_000 * "{a = ", "nested too deeply"),
    "toml key": ("a.toml", 100_000 * "a." + "a = 1", "nested too deeply"),
    "toml header": ("a.toml", "[" + 100_000 * "\"a,\" . 'b'." + "a]", "nested too deeply"),
    "json depth": ("a.json", 1_000_000 * "[", "nested too deeply"),
    "json size": ("a.json", 8_000_001 * " ", "limit of 8 MB"),
    "yaml depth": ("intri.yml", "names: " + 100_000 * "[", "nested too deeply"),
    "yaml aliases": ("intri.yml", NESTED_ALIASES, "aliases"),
    "yaml string aliases": ("intri.yml", f"a: &a {50_000 * 'x'}\nnames: [{500 * '*a,'}]", "aliases"),
    "yaml tag": ("intri.yml", "names: !!timestamp x", "does not match"),
    "yaml names": ("intri.yml", f"names: [{1001 * 'a,'}]", "1,001 cameras"),
}


@pytest.mark.parametrize("case", OVER_LIMIT_DOCUMENTS)
def test_read_cameras_rejects_documents_beyond_the_limits(tmp_path, case):
    name, text, message = OVER_LIMIT_DOCUMENTS[case]
    (tmp_path / "extri.yml").touch()
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_cameras(tmp_path / name)
