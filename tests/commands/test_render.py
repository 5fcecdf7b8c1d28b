"""`hi4d render`."""

import av
import pytest
from PIL import Image

from hi4d_jax import InputError, render
from tests.commands.resource_limits import limit_file_size


def render_take(take, out, **options):
    return render(take.result, out, seq=take.clip, height=121, show_progress=False, **options)


def test_render_writes_gif_and_mp4(textured_take, tmp_path):
    for name in ("a.gif", "a.mp4"):
        render_take(textured_take, tmp_path / name)
    assert Image.open(tmp_path / "a.gif").n_frames == 2 and b"avc1" in (tmp_path / "a.mp4").read_bytes()
    with av.open(tmp_path / "a.mp4") as container:
        assert [frame.height for frame in container.decode(video=0)] == [122, 122]
    with pytest.raises(InputError, match="--overwrite"):
        render(textured_take.result, tmp_path / "a.gif")


@pytest.mark.parametrize("name", ["video.mp4", "video.gif"])
def test_render_keeps_the_old_file_when_a_write_fails(textured_take, tmp_path, name):
    render_take(textured_take, path := tmp_path / name)
    size = path.stat().st_size
    path.write_bytes(b"the old video")
    for limit in (size // 2, size - 1):
        with pytest.raises(OSError, match="File too large"), limit_file_size(limit):
            render_take(textured_take, path, overwrite=True)
        assert path.read_bytes() == b"the old video" and set(tmp_path.iterdir()) == {
            path,
            path.with_name(f".{path.name}.hi4d"),
        }
