"""Writers of calibrations in the formats of other programs."""

import json

import numpy as np
from scipy.spatial.transform import Rotation


def get_rotation_vector(camera):
    return Rotation.from_matrix(camera.camera_from_world[:, :3]).as_rotvec()


def format_toml_fields(camera):
    return (
        f"size = {list(camera.size)}\nmatrix = {camera.intrinsics.tolist()}\n"
        f"distortions = {camera.distortion.tolist()}\nrotation = {get_rotation_vector(camera).tolist()}\n"
        f"translation = {camera.camera_from_world[:, 3].tolist()}\nfisheye = false\n"
    )


def write_pose2sim(directory, cameras):
    tables = [f'[cam_{i}]\nname = "{camera.name}"\n{format_toml_fields(camera)}' for i, camera in enumerate(cameras)]
    (path := directory / "Calib.toml").write_text("\n".join([*tables, "[metadata]\nerror = 0.0\n"]))
    return path


def write_caliscope(directory, cameras, prefix="cameras."):
    """Write camera_array.toml or, with no prefix, config.toml, among tables that are not usable cameras."""
    tables = [
        "camera_count = 7\ncreation_date = 2025-05-16T09:47:38\n[charuco]\ncolumns = 4\nrows = 5\n",
        "[stereo_0_1]\nrotation = [0, 0, 1]\ntranslation = [1, 0, 0]\n",
        *(f"[{prefix}{camera.name}]\ncam_id = {i}\n{format_toml_fields(camera)}" for i, camera in enumerate(cameras)),
        f"[{prefix}97]\ncam_id = 97\nignore = true\n{format_toml_fields(cameras[0])}",
        f"[{prefix}98]\ncam_id = 98\nsize = [1280, 720]\n",
        f'[{prefix}99]\nport = 99\nsize = [1280, 720]\nrotation = "null"\ntranslation = "null"\n',
    ]
    (path := directory / "camera_array.toml").write_text("\n".join(tables))
    return path


def format_opencv_matrix(key, matrix):
    rows, columns = np.atleast_2d(matrix).shape
    data = ",\n       ".join(map(str, np.ravel(matrix)))
    return f"{key}: !!opencv-matrix\n   rows: {rows}\n   cols: {columns}\n   dt: d\n   data: [ {data} ]\n"


def write_easymocap(directory, cameras, with_sizes=True):
    intrinsics = extrinsics = "%YAML:1.0\n---\nnames:\n" + "".join(f'  - "{camera.name}"\n' for camera in cameras)
    for camera in cameras:
        name, pose = camera.name, camera.camera_from_world
        intrinsics += format_opencv_matrix(f"K_{name}", camera.intrinsics)
        intrinsics += format_opencv_matrix(f"dist_{name}", camera.distortion)
        intrinsics += f"H_{name}: {camera.size[1]}\nW_{name}: {camera.size[0]}\n" * with_sizes
        extrinsics += format_opencv_matrix(f"R_{name}", get_rotation_vector(camera)[:, None])
        extrinsics += format_opencv_matrix(f"Rot_{name}", pose[:, :3]) + format_opencv_matrix(f"T_{name}", pose[:, 3:])
    (directory / "intri.yml").write_text(intrinsics, newline="\r\n")
    (directory / "extri.yml").write_text(extrinsics, newline="\r\n")
    return directory / "intri.yml"


def write_panoptic(directory, cameras):
    entries = [
        {
            "name": camera.name,
            "type": ("vga", "hd", "kinect-color")[index % 3],
            "resolution": camera.size,
            "K": camera.intrinsics.tolist(),
            "distCoef": camera.distortion.tolist(),
            "R": camera.camera_from_world[:, :3].tolist(),
            "t": (100 * camera.camera_from_world[:, 3:]).tolist(),
        }
        for index, camera in enumerate(cameras)
    ]
    (path := directory / "calibration_take.json").write_text(json.dumps({"calibDataSource": "", "cameras": entries}))
    return path
