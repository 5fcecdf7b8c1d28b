"""OpenPose's JSON: a directory for each camera, with a file for each frame."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hi4d_jax.errors import InputError
from hi4d_jax.fitting.keypoints import LAYOUTS, MARKER_COUNT, UNUSED_KEYPOINT
from hi4d_jax.fitting.triangulation import Detection2D, TriangulatedPerson, find_people
from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.io.cameras import CAMERAS_PATH, list_calibration_files
from hi4d_jax.io.documents import read_json_document
from hi4d_jax.io.sequence import index_by_frame, list_visible_files

MAX_DETECTION_COUNT = 32  # in one image
CALIBRATION_PATTERNS = ("[!.]*.toml", "intri.yml", "calibration*.json")
NECK_AND_SHOULDERS = {"BODY_25": (1, 2, 5), "BODY_25B": (17, 5, 6)}
"""The indices of the neck and the two shoulders, in the layouts that have 25 keypoints."""


def _parse_person(values: Any) -> np.ndarray:
    person = np.array(values, object).astype(float)
    if not (person.shape[1:] == (3,) or (person.ndim == 1 and len(person) % 3 == 0)):
        raise ValueError("pose_keypoints_2d is not a list of x, y and confidence")
    if (count := person.size // 3) not in map(len, LAYOUTS.values()):
        raise ValueError(f"a person has {count} keypoints, which is none of {', '.join(LAYOUTS)}")
    person = person.reshape(-1, 3)
    return np.where((np.abs(person) < 1e6).all(1, keepdims=True), person, 0)  # Pose2Sim writes NaN for missing points


def read_detections(path: Path) -> list[np.ndarray]:
    """Read one OpenPose file as (keypoints, 3) for each person: column, row and confidence, or zeros if missing.

    Raises:
        InputError: The file is malformed or exceeds a limit, or its keypoint count is that of no layout.
    """
    try:
        document = read_json_document(path)
        if not isinstance(document, dict) or not isinstance(document["people"], list):
            raise ValueError("it has no list of 'people'")
        people = [values for person in document["people"] if person and (values := person["pose_keypoints_2d"])]
        if len(people) > MAX_DETECTION_COUNT:
            raise ValueError(f"it has {len(people)} people, and the limit is {MAX_DETECTION_COUNT}")
        return [_parse_person(values) for values in people]
    except (OSError, ValueError, KeyError, TypeError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"Cannot read the keypoints in {path}: {cause}. Pass OpenPose's JSON.") from error


def _match_camera(directory: Path, cameras: Sequence[Camera]) -> Camera:
    """Find the camera with the directory's name, or else with the same numbers in its name."""

    def extract_numbers(name: str) -> list[int]:
        return [int(digits) for digits in re.findall(r"\d+", name)]

    matches = [camera for camera in cameras if camera.name == directory.name.removesuffix("_json")]
    if not matches and (numbers := extract_numbers(directory.name)):
        matches = [camera for camera in cameras if extract_numbers(camera.name) == numbers]
    if len(matches) != 1:
        names = ", ".join(camera.name for camera in cameras)
        raise InputError(f"{directory} is not named for one of the cameras, which are {names}. Rename it.")
    return matches[0]


def find_calibration(directory: Path) -> Path:
    """Find the calibration in a keypoint directory, or else that of the enclosing sequence.

    Raises:
        InputError: There is none, or the first of `CALIBRATION_PATTERNS` that matches has several matches.
    """
    searches = [*map(directory.glob, CALIBRATION_PATTERNS), directory.absolute().parent.glob(CAMERAS_PATH)]
    paths = next((paths for paths in map(list, searches) if paths), [])
    if len(paths) != 1:
        raise InputError(f"Pass the calibration for the keypoints in {directory} with --cameras.")
    return paths[0]


def list_keypoint_sources(sequence_directory: Path, keypoints: Path | None, cameras: Path | None) -> list[Path]:
    """List the calibration and keypoint files of a run. Each argument that is None defaults to the sequence's own."""
    directory, calibration = keypoints or sequence_directory / "keypoints", cameras or sequence_directory / CAMERAS_PATH
    paths = {*directory.rglob("*"), *directory.glob("*/*")}  # rglob does not enter symbolic links to directories
    keypoint_files = sorted(path for path in paths if path.suffix.lower() in (".json", ".toml"))
    calibration_files = list_calibration_files(calibration)
    if not calibration.exists() and directory.is_dir():
        with suppress(InputError):  # reported when the keypoints are read
            calibration_files = [
                p for p in list_calibration_files(find_calibration(directory)) if p not in keypoint_files
            ]
    return [path for path in (*calibration_files, *keypoint_files) if path.is_file()]


def _compute_neck_error(people: Sequence[np.ndarray], neck_and_shoulders: tuple[int, ...]) -> float:
    """Compute the median distance from the neck to the midpoint of the shoulders, relative to a person's extent."""
    errors = []
    for person in people:
        if (points := person[list(neck_and_shoulders)])[:, 2].min() > 0:
            extent = np.ptp(person[person[:, 2] > 0, :2], axis=0).max() + 1
            errors.append(np.linalg.norm(points[0, :2] - points[1:, :2].mean(0)) / extent)
    return float(np.median(errors)) if errors else np.inf


class KeypointFiles:
    """The keypoint files of a multi-camera take, which are read on demand.

    Args:
        directory: Contains a directory of JSON files for each camera.
        cameras: The calibration, in metres.
        layout: A key of `LAYOUTS`, or "auto".
        camera_names: The cameras to use. By default, all that have a directory.

    Raises:
        InputError: A directory matches no camera, or fewer than two cameras remain.
    """

    def __init__(
        self, directory: Path, cameras: Sequence[Camera], layout: str, camera_names: Sequence[str] | None = None
    ) -> None:
        views = sorted(path for path in directory.glob("[!.]*") if path.is_dir() and list_visible_files(path, ".json"))
        self.files = [
            (_match_camera(view, cameras), index_by_frame(list_visible_files(view, ".json"))) for view in views
        ]
        if len(views) < 2 or len({camera.name for camera, _ in self.files}) < len(views):
            raise InputError(f"{directory} needs one directory of JSON files for each camera, and two cameras or more.")
        if camera_names is not None:
            self.files = [(camera, files) for camera, files in self.files if camera.name in camera_names]
            if not 2 <= len(self.files) == len(set(camera_names)):
                raise InputError(f"Pass --views two or more of {', '.join(camera.name for camera in cameras)}.")
        self.directory, self.requested_layout = directory, layout
        self.frames = sorted({frame for _, files in self.files for frame in files})

    @cached_property
    def layout(self) -> str:
        """The requested layout, or else the one detected from the keypoint count and, for 25, the neck's position."""
        if self.requested_layout != "auto":
            return self.requested_layout
        paths = [path for _, files in self.files for path in list(files.values())[:: len(files) // 8 + 1]]
        people = [person for path in paths for person in read_detections(path)]
        people = people or [p for _, files in self.files for path in files.values() for p in read_detections(path)]
        if not people:
            raise InputError(f"No file in {self.directory} contains a person. Check the detector's output.")
        count = Counter(map(len, people)).most_common(1)[0][0]
        if len(names := [name for name, markers in LAYOUTS.items() if len(markers) == count]) == 1:
            return names[0]
        people = [person for person in people if len(person) == count]
        neck_errors = {name: _compute_neck_error(people, NECK_AND_SHOULDERS[name]) for name in names}
        better, worse = sorted(neck_errors, key=lambda name: neck_errors[name])
        if not neck_errors[better] < min(0.1, neck_errors[worse] / 1.5):
            raise InputError(f"The keypoints in {self.directory} could be BODY_25 or BODY_25B. Set --keypoint_layout.")
        return better

    def triangulate_people(self, frame: int) -> list[TriangulatedPerson]:
        """Match and triangulate the detections of a frame number, as `find_people` does.

        Raises:
            InputError: A file is unreadable, or is in another layout.
        """
        order, detections = np.array(LAYOUTS[self.layout]), []
        for camera, files in self.files:
            for person in read_detections(files[frame]) if frame in files else []:
                if len(person) != len(order):
                    raise InputError(f"{files[frame]} is not in {self.layout}. Check --keypoint_layout.")
                markers = np.zeros((MARKER_COUNT, 3))
                markers[order[order != UNUSED_KEYPOINT]] = person[order != UNUSED_KEYPOINT]
                detections.append(Detection2D(camera, markers[:, :2], markers[:, 2].clip(0, 1)))
        return find_people(detections)
