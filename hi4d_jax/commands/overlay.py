"""`hi4d overlay`: draw a result on the camera images."""

import numpy as np
from PIL import Image
from skimage.segmentation import find_boundaries

from hi4d_jax.annotate.masks import render_face_indices, render_label_images
from hi4d_jax.annotate.palette import PERSON_COLORS
from hi4d_jax.errors import InputError
from hi4d_jax.formatting import format_count
from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.io import digests
from hi4d_jax.io.cameras import index_images
from hi4d_jax.io.jpeg import write_jpeg
from hi4d_jax.io.paths import PathLike, expand_optional_path, expand_path
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes, normalize_vectors
from hi4d_jax.progress import Progress
from hi4d_jax.results.result import Result
from hi4d_jax.results.staging import stage_output

BODY_OPACITY = 0.6


def draw_overlay(image: np.ndarray, camera: Camera, bodies: list[Mesh], instances: list[Mesh]) -> np.ndarray:
    """Draw shaded bodies, and the outline of each instance's mask, on a copy of an image.

    Args:
        image: (height, width, 3) uint8.
        camera: The camera of the image, in the coordinate system of the meshes.
        bodies: Each person's posed body model. All have the same topology.
        instances: Each person's instance mesh.
    """
    all_bodies, image = concatenate_meshes(bodies), image.copy()
    face_indices = render_face_indices(all_bodies, camera)
    is_covered = face_indices >= 0
    visible_faces = face_indices[is_covered]
    normals = normalize_vectors(all_bodies.face_vectors[visible_faces])
    view_direction = camera.camera_from_world[2, :3]
    shading = 0.4 + 0.6 * np.abs(normals @ view_direction)
    colors = shading[:, None] * PERSON_COLORS[visible_faces // len(bodies[0].faces)]
    image[is_covered] = BODY_OPACITY * colors + (1 - BODY_OPACITY) * image[is_covered]
    labels = render_label_images(instances, [camera])[0]
    outline = find_boundaries(labels, connectivity=2, mode="inner", background=-1)
    image[outline] = PERSON_COLORS[labels[outline]]
    return image


def overlay(
    result: PathLike,
    out: PathLike,
    *,
    seq: PathLike | None = None,
    cameras: PathLike | None = None,
    body: PathLike | None = None,
    every: int = 10,
    overwrite: bool = False,
    show_progress: bool = True,
) -> str:
    """Draw bodies and mask outlines on a clip's images, to check its calibration.

    Args:
        result: A result directory, or a Hi4D sequence.
        out: The output directory. It gets one subdirectory of images per camera.
        seq: The clip with images/, if it has moved since it was tracked.
        cameras: A calibration file to use in place of the result's cameras.
        body: The body model, if it has moved or the sequence was not written by hi4d.
        every: Draw every Nth frame.
        overwrite: Replace different overlays in the output directory.
        show_progress: Show a progress bar on standard error.

    Returns:
        A one-line summary of the output.

    Raises:
        InputError: The clip has no cameras or images, an image's size differs from its calibration, or the output
            directory cannot be used.
    """
    source, out = Result(result, seq), expand_path(out)
    rig, clip_directory = source.load_cameras(expand_optional_path(cameras)), source.clip.directory
    images = {camera.name: index_images(clip_directory, camera.name) for camera in rig}
    frames = [frame for frame in source.frames if any(frame in paths for paths in images.values())][:: max(every, 1)]
    if not frames:
        raise InputError(f"{clip_directory} needs cameras, and images/<camera>/ with images numbered like the scans.")
    fingerprint = {"result": digests.hash_files(source.body_files.values()), "frames": frames, "cameras": repr(rig)}
    with stage_output(out, "overlay", list(images), fingerprint, overwrite, sources=[clip_directory]) as staging:
        model = source.load_body_models(body)[0]
        for frame in Progress(show_progress).iterate_stage(frames, "drawing", "frames"):
            bodies, instances = (
                [source.world.mesh_to_internal(mesh) for mesh in meshes]
                for meshes in (source.load_body_meshes(frame, model), source.instances(frame))
            )
            for camera in (camera for camera in rig if frame in images[camera.name]):
                image = Image.open(path := images[camera.name][frame]).convert("RGB")
                if image.size != camera.size:
                    raise InputError(f"{path} is {image.size} pixels, but its camera is calibrated for {camera.size}.")
                (staging.files / camera.name).mkdir(exist_ok=True)
                composite = Image.fromarray(draw_overlay(np.asarray(image), camera, bodies, instances))
                write_jpeg(staging.files / camera.name / f"{frame:06d}.jpg", composite, quality=92)
    return f"Drew {format_count(len(frames), 'frame')} in {out}."
