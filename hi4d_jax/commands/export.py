"""`hi4d export`: convert a result to the formats of other tools."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from hi4d_jax.errors import InputError
from hi4d_jax.exporters import hi4d
from hi4d_jax.exporters.gltf import write_animation
from hi4d_jax.formatting import format_count
from hi4d_jax.io import digests
from hi4d_jax.io.paths import PathLike, expand_path
from hi4d_jax.io.textured import read_textured_mesh, write_textured_mesh
from hi4d_jax.mesh.texture import transfer_texture
from hi4d_jax.progress import Progress
from hi4d_jax.results.avatars import load_avatars
from hi4d_jax.results.layout import format_mesh_stem
from hi4d_jax.results.parameters import read_body_params
from hi4d_jax.results.result import Result
from hi4d_jax.results.staging import stage_output
from hi4d_jax.tracking.tracker import stack_trees

FORMATS = ("hi4d", "ply", "obj", "glb", "animation")


def _write_textured_instances(directory: Path, result: Result, frame: int, suffix: str) -> None:
    scan = read_textured_mesh(result.clip.files[frame], result.world.mesh_to_internal(result.scan(frame)))
    for person, mesh in enumerate(result.instances(frame)):
        textured = transfer_texture(result.world.mesh_to_internal(mesh), scan)
        write_textured_mesh(directory / f"{person}/{format_mesh_stem(frame)}.{suffix}", replace(textured, mesh=mesh))


def _write_avatars(directory: Path, result: Result, body: PathLike | None, fps: float) -> None:
    avatars = load_avatars(result.directory, result.load_body_models(body))
    frame_params = [read_body_params(path, len(avatars[0].body.parents)) for path in result.body_files.values()]
    motions = [
        stack_trees([params.to_body_params(person, avatar.body, result.world).pose for params in frame_params])
        for person, avatar in enumerate(avatars)
    ]
    frames = np.array(list(result.body_files))
    write_animation(directory / "animation.glb", avatars, motions, (frames - frames[0]) / fps)


def export(
    result: PathLike,
    out: PathLike | None = None,
    *,
    format: Literal["hi4d", "ply", "obj", "glb", "animation"] = "hi4d",
    seq: PathLike | None = None,
    body: PathLike | None = None,
    fps: float = 30.0,
    overwrite: bool = False,
    show_progress: bool = True,
) -> str:
    """Export a result as a Hi4D sequence, as textured meshes, or as animated avatars.

    Args:
        result: A result directory.
        out: The output directory. By default, RESULT-FORMAT beside the result.
        format: `hi4d` writes a complete Hi4D sequence; `ply`, `obj` and `glb` a textured mesh per person and frame; and
            `animation` the avatars as one skinned GLB.
        seq: The clip that was tracked, if it has moved since.
        body: The body model, if it has moved since.
        fps: The frame rate of the clip, for `animation`.
        overwrite: Replace a different export in the output directory.
        show_progress: Show a progress bar on standard error.

    Returns:
        A one-line summary of the output.

    Raises:
        InputError: An argument is not valid, the result or its scans cannot be read, or the output directory cannot be
            used.
    """
    source = Result(result, seq)
    if format not in FORMATS or not fps > 0:
        raise InputError(
            f"--format must be one of {', '.join(FORMATS)} and --fps positive, but they are {format} and {fps}."
        )
    out = (
        expand_path(out) if out else source.directory.resolve().with_name(f"{source.directory.resolve().name}-{format}")
    )
    entries = {"hi4d": hi4d.ENTRIES, "animation": ("animation.glb",)}.get(format, [*map(str, range(source.people))])
    sources = [source.directory, *([] if format == "animation" else [source.clip.directory])]
    frames, notes = source.frames, list[str]()
    fingerprint = {"result": digests.hash_files(source.body_files.values()), "format": format, "fps": fps}
    with stage_output(out, "export", entries, fingerprint, overwrite, sources=sources) as staging:
        if format == "animation":
            _write_avatars(staging.files, source, body, fps)
        elif format == "hi4d":
            notes = hi4d.write_sequence(staging.files, source, Progress(show_progress))
        else:
            for frame in Progress(show_progress).iterate_stage(frames, "exporting", "frames"):
                _write_textured_instances(staging.files, source, frame, format)
    return " ".join([f"Wrote {format_count(len(frames), 'frame')} to {out}.", *notes])
