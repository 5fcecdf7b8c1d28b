"""Reading calibrations in any supported format, and writing Hi4D's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from zipfile import is_zipfile

import numpy as np
from PIL import Image

from hi4d_jax.config import MAX_IMAGE_SIDE
from hi4d_jax.errors import InputError
from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.geometry.coordinates import UNIT_NAMES, CoordinateSystem
from hi4d_jax.io.arrays import read_arrays, require_shapes, write_arrays
from hi4d_jax.io.calibration_formats import (
    MAX_PARAMETER_MAGNITUDE,
    SUPPORTED_FORMATS,
    SizeLookup,
    UnknownFormatError,
    read_easymocap_cameras,
    read_panoptic_cameras,
    read_toml_cameras,
    require_camera_count,
)
from hi4d_jax.io.sequence import index_by_frame

CAMERAS_PATH = "cameras/rgb_cameras.npz"
HI4D_SIZE = (940, 1280)
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
MAX_NAME_BYTES = 255
CAMERA_DISTANCE_RANGE = (0.7, 30.0)  # metres from the people


def list_images(directory: Path, camera: str) -> list[Path]:
    """List the images of the named camera in a sequence directory, sorted by name."""
    found = (directory / "images" / camera).glob("[!.]*")
    return sorted(path for path in found if path.suffix.lower() in IMAGE_SUFFIXES)


def index_images(directory: Path, camera: str) -> dict[int, Path]:
    """Map frame numbers to the images of the named camera in a sequence directory."""
    return index_by_frame(paths) if (paths := list_images(directory, camera)) else {}


def list_calibration_files(path: Path) -> list[Path]:
    """List the files of the calibration at `path`, whether or not they exist.

    That is `path` itself, except for EasyMocap: its intri.yml, its extri.yml and their directory each give both files.
    """
    if path.is_dir():
        return [path / "intri.yml", path / "extri.yml"]
    if path.suffix.lower() in (".yml", ".yaml") and ("intri" in path.name or "extri" in path.name):
        return [path.with_name(path.name.replace(*pair)) for pair in (("extri", "intri"), ("intri", "extri"))]
    return [path]


def _validate_name(name: str) -> None:
    if not name.strip(".") or not name.isprintable() or set(name) & set("/\\") or len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"the camera name {name[:MAX_NAME_BYTES]!r} is not a valid directory name")


def _validate_camera(camera: Camera) -> None:
    _validate_name(camera.name)
    rotation, intrinsics = camera.camera_from_world[:, :3], camera.intrinsics
    if not all((np.abs(array) < MAX_PARAMETER_MAGNITUDE).all() for array in (intrinsics, camera.camera_from_world)):
        raise ValueError(f"camera {camera.name} has a parameter that is not finite")
    is_orthogonal = rotation.shape == (3, 3) and np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01)
    if not is_orthogonal or np.linalg.det(rotation) < 0:
        raise ValueError(f"the rotation of camera {camera.name} is not a rotation matrix")
    is_triangular = np.allclose([intrinsics[1, 0], *intrinsics[2]], [0, 0, 0, 1], atol=1e-4)
    if not is_triangular or np.diag(intrinsics).min() < 1e-3:
        raise ValueError(f"the intrinsics of camera {camera.name} are not [[fx, s, cx], [0, fy, cy], [0, 0, 1]]")
    if not 0 < min(camera.size) <= max(camera.size) <= MAX_IMAGE_SIDE:
        raise ValueError(f"the image size {camera.size} of camera {camera.name} is outside 1 to {MAX_IMAGE_SIDE}")


def _infer_image_size(directories: Sequence[Path], name: str, intrinsics: np.ndarray) -> tuple[int, int]:
    """Read the size of an image or mask of the camera in `directories`, or estimate it from the principal point."""
    _validate_name(name)
    for directory in directories:
        masks = (directory / "seg/img_seg_mask" / name).glob("all/[!.]*.png")
        for path in [*list_images(directory, name), *masks][:1]:
            try:
                with Image.open(path) as image:
                    return image.size
            except (OSError, Image.DecompressionBombError) as error:
                raise InputError(f"Cannot read {path}. Replace it, or pass --image_size.") from error
    width, height = 2 * intrinsics[:2, 2]
    return HI4D_SIZE if np.allclose((width, height), HI4D_SIZE, rtol=0.12) else (round(width), round(height))


def _read_hi4d_cameras(path: Path, get_size: SizeLookup) -> list[Camera]:
    """Read Hi4D's npz. Its `dist_coeffs` describe the lenses but are ignored, as its images are already undistorted."""
    if not (arrays := read_arrays(path, optional=("ids", "intrinsics", "extrinsics"))):
        raise UnknownFormatError("it has no ids, intrinsics or extrinsics")
    if missing_keys := sorted({"ids", "intrinsics", "extrinsics"} - arrays.keys()):
        raise ValueError(f"it has no {', '.join(missing_keys)}")
    require_camera_count(count := arrays["ids"].size)
    require_shapes(path, arrays, intrinsics=(count, 3, 3), extrinsics=(count, None, 4))
    names = [f"{number:.0f}" for number in arrays["ids"].ravel()]
    rows = zip(names, arrays["intrinsics"], arrays["extrinsics"], strict=True)
    return [Camera(name, intrinsics, pose[:3], get_size(name, intrinsics)) for name, intrinsics, pose in rows]


def _parse_calibration(path: Path, size: Sequence[int] | None, image_directories: Sequence[Path]) -> list[Camera]:
    files, suffix = list_calibration_files(path), path.suffix.lower()
    if path.is_dir() and not any(file.exists() for file in files):
        raise UnknownFormatError("it is a directory without intri.yml and extri.yml")
    if missing_files := [file for file in files if not file.is_file()]:
        raise InputError(f"Cannot find the calibration file {missing_files[0]}. Check --cameras.")
    # images/ is beside EasyMocap's files, and beside the directory of Hi4D's.
    parent = files[0].absolute().parent
    directories = [parent if len(files) == 2 else parent.parent, *image_directories]

    def get_size(name: str, intrinsics: np.ndarray) -> tuple[int, int]:
        return (size[0], size[1]) if size else _infer_image_size(directories, name, intrinsics)

    if len(files) == 2:
        return read_easymocap_cameras(files[0], files[1], get_size)
    if suffix == ".toml":
        return read_toml_cameras(path)
    if suffix == ".json":
        return read_panoptic_cameras(path)
    if suffix in (".npz", ".pkl") or is_zipfile(path):
        return _read_hi4d_cameras(path, get_size)
    raise UnknownFormatError("its name is not that of a supported format")


def read_cameras(
    path: Path, size: Sequence[int] | None = None, *, image_directories: Sequence[Path] = ()
) -> list[Camera]:
    """Read a calibration in one of the `SUPPORTED_FORMATS`, in its own axes and unit (metres for CMU Panoptic).

    Args:
        path: The file. For EasyMocap, either file or their directory.
        size: The image width and height, for cameras whose file does not store them. By default, those of an image
            near the calibration or in `image_directories`, or else twice the principal point.
        image_directories: Sequence directories that may contain images/<camera>/.

    Raises:
        InputError: The format is unknown, a camera is invalid or a fisheye, or a limit is exceeded.
    """
    try:
        cameras = _parse_calibration(path, size, image_directories)
        require_camera_count(len(cameras))
        if len({camera.name for camera in cameras}) < len(cameras):
            raise ValueError("two cameras have the same name")
        for camera in cameras:
            _validate_camera(camera)
    except UnknownFormatError as error:
        raise InputError(
            f"Cannot read the cameras in {path}: {error}. The supported formats are {SUPPORTED_FORMATS}."
        ) from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the cameras in {path}: {error}. Correct the file.") from error
    return cameras


def rescale_cameras_to_internal(
    path: Path, cameras: Sequence[Camera], world: CoordinateSystem, target: np.ndarray
) -> list[Camera]:
    """Convert cameras to the internal coordinate system, detecting the calibration's length unit.

    Args:
        path: The calibration, for the error message.
        cameras: Cameras in the scans' axes. Their unit may differ from that of the scans.
        world: The scans' coordinate system.
        target: (3,): the position of the people, in internal coordinates.

    Raises:
        InputError: In no unit is the median depth of `target` within `CAMERA_DISTANCE_RANGE`.
    """
    likely_unit = 1.0 if path.suffix.lower() == ".json" else world.unit  # CMU Panoptic is read in metres
    for unit in (likely_unit, *UNIT_NAMES):
        converted = [replace(world, unit=unit).camera_to_internal(camera) for camera in cameras]
        depths = np.array([camera.project_points(target)[1] for camera in converted])
        if CAMERA_DISTANCE_RANGE[0] < np.median(depths) < CAMERA_DISTANCE_RANGE[1]:
            return converted
    raise InputError(
        f"The cameras in {path} do not face the scans. They must map the scans' own axes to OpenCV's camera axes. "
        "Correct them, or pass --masks false."
    )


def load_cameras(
    directory: Path, path: Path | None, size: Sequence[int] | None, world: CoordinateSystem, target: np.ndarray
) -> list[Camera]:
    """Read and convert the calibration at `path`, or else the sequence's own. Without either, return no cameras."""
    if not (path or (directory / CAMERAS_PATH).exists()):
        return []
    path = path or directory / CAMERAS_PATH
    return rescale_cameras_to_internal(path, read_cameras(path, size, image_directories=[directory]), world, target)


def write_cameras(path: Path, cameras: Sequence[Camera]) -> None:
    """Write Hi4D's npz, for undistorted images. Cameras are numbered from 0 unless their names are numbers."""
    names = [camera.name for camera in cameras]
    write_arrays(
        path,
        ids=np.array(names, int) if all(map(str.isdecimal, names)) else np.arange(len(names)),
        intrinsics=[camera.intrinsics for camera in cameras],
        extrinsics=[camera.camera_from_world for camera in cameras],
        dist_coeffs=np.zeros((len(cameras), 5)),
    )
