"""Parsers of the text calibration formats. Each raises ValueError, naming the camera and the key, for invalid content.

All of them use OpenCV's conventions: a pose maps world to camera coordinates, and a rotation vector is axis-angle.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.io.documents import read_bounded_bytes, read_json_document, read_toml_document
from hi4d_jax.io.yaml_files import parse_yaml

SUPPORTED_FORMATS = (
    "Hi4D's rgb_cameras.npz, the TOML of Pose2Sim, Anipose or Caliscope, EasyMocap's intri.yml and extri.yml, "
    "and CMU Panoptic's calibration JSON"
)
MAX_CAMERA_COUNT = 1000  # CMU Panoptic has about 520
MAX_PARAMETER_MAGNITUDE = 1e9
DISTORTION_COUNTS = (0, 1, 2, 4, 5, 8, 12, 14)  # the last of three coefficients could be either p1 or k3
PANOPTIC_UNIT = 0.01  # metres

type SizeLookup = Callable[[str, np.ndarray], tuple[int, int]]
"""Gives the image width and height from a camera's name and intrinsics, for a file that does not store them."""


class UnknownFormatError(ValueError):
    """The file is not in any of the `SUPPORTED_FORMATS`."""


def require_camera_count(count: int) -> None:
    """Raise ValueError unless `count` is from 1 to `MAX_CAMERA_COUNT`."""
    if not 0 < count <= MAX_CAMERA_COUNT:
        raise ValueError(f"it has {count:,} cameras, but 1 to {MAX_CAMERA_COUNT:,} are expected")


class _CameraFields:
    """Validated access to the values of one camera."""

    def __init__(self, name: Any, values: dict[str, Any]) -> None:
        if not isinstance(name, str | int):
            raise ValueError("a camera's name is missing or is not a string")
        self.name, self.values = str(name), values
        if values.get("fisheye"):
            raise ValueError(f"camera {name} is a fisheye camera, and only OpenCV's pinhole model is supported")

    def get_numbers(self, key: str, *counts: int) -> np.ndarray:
        if (value := self.values.get(key)) is None:
            raise ValueError(f"camera {self.name} has no {key}")
        try:
            numbers = np.array(value["data"] if isinstance(value, dict) else value, object).astype(float).ravel()
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise ValueError(f"{key} of camera {self.name} is not an array of numbers") from error
        if len(numbers) not in counts:
            expected = " or ".join(map(str, counts))
            raise ValueError(f"{key} of camera {self.name} has {len(numbers)} values instead of {expected}")
        if not (np.abs(numbers) < MAX_PARAMETER_MAGNITUDE).all():
            raise ValueError(f"{key} of camera {self.name} is not finite")
        return numbers

    def get_intrinsics(self, key: str) -> np.ndarray:
        return self.get_numbers(key, 9).reshape(3, 3)

    def get_pose(self, rotation_key: str, translation_key: str, unit: float = 1.0) -> np.ndarray:
        rotation = self.get_numbers(rotation_key, 3, 9)
        matrix = Rotation.from_rotvec(rotation).as_matrix() if len(rotation) == 3 else rotation.reshape(3, 3)
        return np.c_[matrix, unit * self.get_numbers(translation_key, 3)]

    def get_size(self, key: str) -> tuple[int, int]:
        width, height = self.get_numbers(key, 2)
        return int(width), int(height)

    def get_distortion(self, key: str) -> np.ndarray:
        coefficients = self.get_numbers(key, *DISTORTION_COUNTS)
        return np.pad(coefficients, (0, max(0, 5 - len(coefficients))))


def _is_camera_table(table: Any) -> bool:
    """Exclude settings such as Caliscope's [charuco], and the cameras that Caliscope ignores or has not located."""
    if not isinstance(table, dict) or not table.keys() & {"matrix", "distortions", "size"}:
        return False
    is_caliscope = "cam_id" in table or "port" in table
    return not (is_caliscope and (table.get("ignore") is True or table.get("rotation", "null") == "null"))


def read_toml_cameras(path: Path) -> list[Camera]:
    """Read Pose2Sim's, Anipose's or Caliscope's TOML: a table for each camera, at the top level or in [cameras]."""
    document, cameras = read_toml_document(path), []
    tables = document["cameras"] if isinstance(document.get("cameras"), dict) else document
    for key, table in tables.items():
        if key != "metadata" and _is_camera_table(table):
            fields = _CameraFields(table.get("name", key), table)
            intrinsics, pose = fields.get_intrinsics("matrix"), fields.get_pose("rotation", "translation")
            size, distortion = fields.get_size("size"), fields.get_distortion("distortions")
            cameras.append(Camera(fields.name, intrinsics, pose, size, distortion))
    if not cameras:
        raise UnknownFormatError("it has no table of a calibrated camera")
    return cameras


def read_panoptic_cameras(path: Path) -> list[Camera]:
    """Read the HD, VGA and Kinect colour cameras of CMU Panoptic's JSON, converting its centimetres to metres."""
    document, cameras = read_json_document(path), []
    entries = document.get("cameras") if isinstance(document, dict) else None
    if not isinstance(entries, list) or not any(isinstance(entry, dict) and "distCoef" in entry for entry in entries):
        raise UnknownFormatError("it has no list of cameras with distCoef")
    for entry in entries:
        if not isinstance(entry, dict):
            raise ValueError("an entry of cameras is not an object")
        fields = _CameraFields(entry.get("name"), entry)
        intrinsics, pose = fields.get_intrinsics("K"), fields.get_pose("R", "t", PANOPTIC_UNIT)
        size, distortion = fields.get_size("resolution"), fields.get_distortion("distCoef")
        cameras.append(Camera(fields.name, intrinsics, pose, size, distortion))
    return cameras


def _read_opencv_yaml(path: Path) -> dict[str, Any]:
    """Parse OpenCV's dialect, whose `%YAML:1.0` directive and matrix tag a YAML parser rejects."""
    text = read_bounded_bytes(path).decode("utf-8-sig")
    document = parse_yaml(re.sub(r"(?m)^%YAML[^\r\n]*|!!opencv-matrix", "", text), path)
    if not isinstance(document, dict):
        raise UnknownFormatError(f"{path.name} is not a YAML mapping")
    return document


def read_easymocap_cameras(intrinsics_path: Path, extrinsics_path: Path, get_size: SizeLookup) -> list[Camera]:
    """Read the cameras that `names` lists in EasyMocap's intri.yml, with their poses from its extri.yml."""
    intrinsic_values, cameras = _read_opencv_yaml(intrinsics_path), []
    if not isinstance(names := intrinsic_values.get("names"), list):
        raise UnknownFormatError(f"{intrinsics_path.name} has no list of names")
    require_camera_count(len(names))
    values = _read_opencv_yaml(extrinsics_path) | intrinsic_values
    for fields in (_CameraFields(name, values) for name in names if name != "none"):  # EasyMocap skips "none" too
        name = fields.name
        intrinsics = fields.get_intrinsics(f"K_{name}")
        pose = fields.get_pose(f"R_{name}" if f"R_{name}" in values else f"Rot_{name}", f"T_{name}")
        distortion = fields.get_distortion(f"D_{name}" if f"D_{name}" in values else f"dist_{name}")
        # The size is optional, and EasyMocap stores an unknown one as 0 or -1.
        width, height = (int(fields.get_numbers(k, 1)[0]) if k in values else 0 for k in (f"W_{name}", f"H_{name}"))
        size = (width, height) if min(width, height) > 0 else get_size(name, intrinsics)
        cameras.append(Camera(name, intrinsics, pose, size, distortion))
    return cameras
