"""Export of a result and its scans as a complete Hi4D sequence: in metres, with +Y up, and without background."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hi4d_jax.annotate.frame import compute_face_labels
from hi4d_jax.annotate.labels import BACKGROUND_LABEL
from hi4d_jax.annotate.masks import render_label_images
from hi4d_jax.exporters.frame_numbers import SOURCE_FRAMES_KEY, number_contiguously
from hi4d_jax.exporters.hi4d_cameras import make_hi4d_cameras, write_camera_images
from hi4d_jax.formatting import format_count
from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.geometry.coordinates import CoordinateSystem
from hi4d_jax.io.arrays import read_arrays, write_arrays
from hi4d_jax.io.cameras import CAMERAS_PATH, write_cameras
from hi4d_jax.io.textured import read_textured_mesh, write_textured_mesh
from hi4d_jax.mesh.texture import TexturedMesh, make_placeholder_texture
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.progress import Progress
from hi4d_jax.results.layout import format_mesh_stem, write_instance, write_labels, write_masks
from hi4d_jax.results.parameters import POSE_KEYS
from hi4d_jax.results.result import BODY_KEYS, Result

ATLAS_SIZE = (1024, 1024)
ENTRIES = ("frames", "frames_vis", "seg", "smpl", "cameras", "images", "meta.npz")


class _PortablePickler(pickle.Pickler):
    """Pickles arrays as calls of `numpy.ndarray`, which every NumPy version has.

    NumPy 2's own pickles refer to `numpy._core`, and do not load in NumPy 1.23, which the Hi4D viewer requires.
    """

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return NotImplemented
        return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))  # a bytearray keeps it writable


def _write_viewer_files(directory: Path, number: int, mesh: Mesh, uvs: np.ndarray, texture: Image.Image) -> None:
    arrays = {"vertices": mesh.vertices, "normals": mesh.vertex_normals, "uvs": uvs}
    arrays = {key: array.astype(np.float32) for key, array in arrays.items()} | {"faces": mesh.faces.astype(np.int32)}
    atlas = np.asarray(texture.resize(ATLAS_SIZE).transpose(Image.Transpose.FLIP_TOP_BOTTOM))
    (directory / "frames_vis").mkdir(exist_ok=True)
    for name, content in ((format_mesh_stem(number), arrays), (f"atlas-f{number:05d}", atlas)):
        with (directory / f"frames_vis/{name}.pkl").open("wb") as file:
            _PortablePickler(file, protocol=4).dump(content)


def _write_scan(directory: Path, result: Result, frame: int, number: int) -> None:
    """Write a scan to frames/ and frames_vis/, with the labels that both share.

    Hi4D has no background label and one UV per vertex, so the background is removed and UV seams are split.
    """
    scan = read_textured_mesh(result.clip.files[frame], result.world.mesh_to_internal(result.scan(frame)))
    stored = result.labels(frame)
    is_person = (stored["vertices_mask"][scan.mesh.faces] != BACKGROUND_LABEL).all(1)
    corner_uvs = np.full((len(is_person), 3, 2), 0.5) if scan.uvs is None else scan.uvs
    people = TexturedMesh(Mesh(scan.mesh.vertices, scan.mesh.faces[is_person]), corner_uvs[is_person])
    mesh, uvs, source_indices = people.split_at_seams()
    assert uvs is not None
    labels = stored["vertices_mask"][source_indices].astype(np.int8)
    masks = {"vertices_mask": labels, "faces_mask": compute_face_labels(labels, mesh.faces)}
    if "confidence" in stored:
        masks["confidence"] = stored["confidence"][source_indices].astype(np.float16)
    write_labels(directory, number, **masks)
    texture = scan.texture or make_placeholder_texture()
    write_textured_mesh(
        directory / f"frames/{format_mesh_stem(number)}.obj",
        TexturedMesh(mesh, uvs[mesh.faces], texture, None if scan.colors is None else scan.colors[source_indices]),
        f"MatLib-F{number:05d}.mtl",
        f"Atlas-F{number:05d}.png",
    )
    _write_viewer_files(directory, number, mesh, uvs, texture)


def _write_bodies(directory: Path, result: Result, frame: int, number: int) -> None:
    """`contact` stays 1-based: loaders test `contact > 0`, so base 0 would lose each contact with vertex 0."""
    arrays, world = result.bodies(frame, (*BODY_KEYS, *POSE_KEYS[55])), result.world
    pelvises = world.unit * arrays["joints_3d"][:, 0] - arrays["transl"]
    root = world.root_to_internal(arrays["global_orient"], arrays["transl"], pelvises)
    arrays["global_orient"], arrays["transl"] = root
    arrays |= {key: world.to_internal(arrays[key]) for key in ("verts", "joints_3d")}
    compact = {key: array.astype(np.int32 if array.dtype == int else np.float32) for key, array in arrays.items()}
    write_arrays(directory / f"smpl/{number:06d}.npz", **compact)


def _write_instances(directory: Path, result: Result, frame: int, number: int, cameras: Sequence[Camera]) -> None:
    """Write each person's mesh, and render their masks for `cameras`."""
    instances = [result.world.mesh_to_internal(mesh) for mesh in result.instances(frame)]
    for person, (mesh, contact) in enumerate(zip(instances, result.instance_contact(frame), strict=True)):
        compact = {key: array.astype(np.int32) for key, array in contact.items()}
        write_instance(directory, number, person, mesh, CoordinateSystem(), **compact)
    for camera, labels in zip(cameras, render_label_images(instances, cameras), strict=True):
        write_masks(directory, number, camera.name, labels, len(instances))


def _write_meta(directory: Path, result: Result, numbers: Mapping[int, int], camera_ids: Mapping[str, int]) -> None:
    """`numbers` and `camera_ids` map source frames and camera names to the exported ones."""
    stored = read_arrays(
        result.directory / "meta.npz", ("betas",), ("contact_ids", "mono_cam"), string_keys=("genders",)
    )
    contact_frames = stored.get("contact_ids", np.zeros(0)).ravel().astype(int).tolist()
    meta: dict[str, Any] = {key: stored[key] for key in ("betas", "genders") if key in stored} | {
        "start": min(numbers.values()),
        "end": max(numbers.values()),
        "num_persons": result.people,
        "contact_ids": np.array([numbers[frame] for frame in contact_frames if frame in numbers], int),
        SOURCE_FRAMES_KEY: list(numbers),
    }
    if "mono_cam" in stored:
        meta["mono_cam"] = int(stored["mono_cam"].item())
    if camera_ids:
        ids_by_number = {int(name): camera_id for name, camera_id in camera_ids.items() if name.isdecimal()}
        meta["mono_cam"] = ids_by_number.get(meta.get("mono_cam", -1), next(iter(camera_ids.values())))
        meta["source_cameras"] = list(camera_ids)
    write_arrays(directory / "meta.npz", **meta)


def write_sequence(directory: Path, result: Result, progress: Progress) -> list[str]:
    """Write a result, its scans and its images as a Hi4D sequence.

    Frames are numbered contiguously from the first, and cameras get integer ids. meta.npz lists the original numbers
    as `source_frames`, and the original names, in the order of the calibration, as `source_cameras`.

    Returns:
        One sentence for each difference from the source that the user should know of.

    Raises:
        InputError: A scan, an image or a file of the result cannot be used.
    """
    numbers, source_cameras = number_contiguously(result.frames), result.load_cameras()
    cameras, missing_image_count = make_hi4d_cameras(source_cameras), 0
    camera_pairs = list(zip(source_cameras, cameras, strict=True))
    _write_meta(directory, result, numbers, {source.name: int(camera.name) for source, camera in camera_pairs})
    if cameras:
        write_cameras(directory / CAMERAS_PATH, cameras)
        for source, camera in progress.iterate_stage(camera_pairs, "exporting images", "cameras"):
            missing_image_count += write_camera_images(directory, result.clip.directory, source, camera, numbers)
    for frame, number in progress.iterate_stage(list(numbers.items()), "exporting", "frames"):
        _write_scan(directory, result, frame, number)
        _write_bodies(directory, result, frame, number)
        _write_instances(directory, result, frame, number, cameras)

    notes = []
    if any(frame != number for frame, number in numbers.items()):
        notes.append(f"Frames were renumbered to close gaps; meta.npz has the original numbers as {SOURCE_FRAMES_KEY}.")
    if any(source.name != camera.name for source, camera in camera_pairs):
        notes.append("Cameras were given integer ids; meta.npz has the original names as source_cameras.")
    if missing_image_count:
        notes.append(f"Wrote {format_count(missing_image_count, 'black image')} in place of missing ones.")
    return notes
