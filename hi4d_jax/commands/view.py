"""`hi4d view`: inspect a result in the browser."""

import shlex
import sys
import time
import webbrowser
from contextlib import suppress

from hi4d_jax.errors import InputError, require_extra
from hi4d_jax.io.paths import PathLike, expand_path
from hi4d_jax.io.pins import PinsFile
from hi4d_jax.results.output_file import stage_file
from hi4d_jax.results.result import Result

FRAME_INTERVAL = 0.1  # seconds between frames during playback


def open_viewer(
    result: PathLike,
    *,
    seq: PathLike | None = None,
    body: PathLike | None = None,
    pins: PathLike | None = None,
    port: int = 8080,
    save: PathLike | None = None,
    overwrite: bool = False,
) -> str:
    """View a result in the browser, and pin corrections to its labels.

    The server listens on 127.0.0.1 until it is interrupted. This requires the extra `view`.

    Args:
        result: A result directory.
        seq: The clip that was tracked, if it has moved since.
        body: The body model, if it has moved or the sequence was not written by hi4d.
        pins: The file that pins are appended to. By default, pins.txt in the result.
        port: The port on 127.0.0.1. If it is in use, the next free port is taken.
        save: Write one HTML file that plays offline, and start no server.
        overwrite: Replace that HTML file if it exists.

    Returns:
        A summary of the saved file, or the command that applies the pins.

    Raises:
        InputError: The extra is not installed, the result cannot be read, the port is out of range, or the HTML file
            exists.
    """
    viewer_module, source = require_extra("hi4d_jax.viewer.server", "view"), Result(result, seq)
    if not source.frames or not 0 <= port < 65536:
        raise InputError(f"--port {port} is out of range. Pass a port from 1024 to 65535.")
    model = source.load_body_models(body)[0]
    if save:
        if (page_path := expand_path(save)).exists() and page_path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{page_path} exists, and is not an HTML file. Choose another name.")
        with stage_file(page_path, "view", overwrite) as temporary_path:
            temporary_path.write_text(viewer_module.make_offline_page(source, model), encoding="utf-8")
        return f"Wrote {page_path}, {page_path.stat().st_size / 1e6:.0f} MB."

    pins_file = PinsFile(expand_path(pins) if pins else source.directory / "pins.txt")
    clip_directory = source.clip.directory
    viewer = viewer_module.Viewer(source, model, pins_file, port)
    print(f"The viewer is at {viewer.url}. Stop it with Ctrl-C.", file=sys.stderr, flush=True)
    if sys.stderr.isatty():
        webbrowser.open(viewer.url)
    with suppress(KeyboardInterrupt):
        while True:
            viewer.advance_playback()
            time.sleep(FRAME_INTERVAL)
    viewer.server.stop()
    if not pins_file.read():
        return "No pins were set."
    directory = source.directory
    command = ["hi4d", "track", clip_directory, "--out", directory, "--config", directory / "config.yaml"]
    command += ["--avatars", directory, "--pins", pins_file.path]
    return f"To apply the pins, run:\n{shlex.join(map(str, command))}"
