"""`hi4d render`: a video of a result."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from hi4d_jax.errors import InputError
from hi4d_jax.exporters.video import save_mp4
from hi4d_jax.formatting import format_count
from hi4d_jax.io.paths import PathLike, expand_path
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.progress import Progress
from hi4d_jax.rendering.preview import PreviewRenderer, save_gif
from hi4d_jax.rendering.shading import add_caption
from hi4d_jax.results.output_file import stage_file
from hi4d_jax.results.result import Result

MAX_GIF_FRAMES = 1000  # a GIF is assembled in memory


def _render_frames(source: Result, height: int, progress: Progress) -> Iterator[Image.Image]:
    """Yield one captioned image per frame. The height is rounded up to an even number, which H.264 requires."""

    def load_instances(frame: int) -> list[Mesh]:
        return [source.world.mesh_to_internal(mesh) for mesh in source.instances(frame)]

    frame_vertices = (concatenate_meshes(load_instances(frame)).vertices for frame in source.frames)
    bounds = np.array([(vertices.min(0), vertices.max(0)) for vertices in frame_vertices])
    centers = np.array([mesh.center for mesh in load_instances(source.frames[0])])
    renderer = PreviewRenderer(bounds, centers, height + height % 2)
    for frame in progress.iterate_stage(source.frames, "rendering", "frames"):
        scan = source.world.mesh_to_internal(source.scan(frame))
        yield add_caption(renderer.render_frame(scan, load_instances(frame)), f"frame {frame}")


def render(
    result: PathLike,
    out: PathLike,
    *,
    seq: PathLike | None = None,
    fps: float = 30.0,
    height: int = 540,
    overwrite: bool = False,
    show_progress: bool = True,
) -> str:
    """Render a video of a result: the scan beside an exploded view of its people.

    Args:
        result: A result directory.
        out: The output file: .gif, or .mp4, which requires the extra `view`.
        seq: The clip that was tracked, if it has moved since.
        fps: The frame rate of the video, from 0.01 to 120.
        height: The image height in pixels, from 64 to 4096.
        overwrite: Replace the output file if it exists.
        show_progress: Show a progress bar on standard error.

    Returns:
        A one-line summary of the output.

    Raises:
        InputError: An argument is out of range, the result cannot be read, or the output file exists.
        OSError: The video cannot be written completely. An existing output file is then unchanged.
    """
    source, out = Result(result, seq), expand_path(out)
    if out.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"--out must be a .gif or .mp4 file, but is {out}.")
    if not (0.01 <= fps <= 120 and 64 <= height <= 4096):
        raise InputError(f"--fps must be 0.01 to 120 and --height 64 to 4096, but they are {fps:g} and {height}.")
    if out.suffix.lower() == ".gif" and len(source.frames) > MAX_GIF_FRAMES:
        raise InputError(
            f"The result has {len(source.frames)} frames, and a GIF is limited to {MAX_GIF_FRAMES}. Write an .mp4 file."
        )
    with stage_file(out, "render", overwrite) as temporary_path:
        images = _render_frames(source, height, Progress(show_progress))
        (save_gif if out.suffix.lower() == ".gif" else save_mp4)(temporary_path, images, fps)
    return f"Wrote {format_count(len(source.frames), 'frame')} to {out}."
