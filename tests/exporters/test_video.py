"""MP4 encoding."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from hi4d_jax.exporters.video import save_mp4

COLORS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]
IMAGES = [Image.new("RGB", (66, 34), color) for color in COLORS]


@pytest.mark.parametrize("name", ["-x/video.mp4", "take:1.mp4", "pipe:1.mp4", "100%d.mp4", "vidéo 1.MP4"])
def test_save_mp4_takes_any_file_name_literally(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := Path(name)).parent.mkdir(exist_ok=True)
    save_mp4(path, iter(IMAGES), 30)
    with path.open("rb") as file, av.open(file) as container:
        colors = [frame.to_ndarray(format="rgb24").mean((0, 1)) for frame in container.decode(video=0)]
    np.testing.assert_allclose(colors, COLORS, atol=5)


@pytest.mark.parametrize("rate", [Fraction(1, 100), Fraction(25, 2), Fraction(30000, 1001), Fraction(120)])
def test_save_mp4_keeps_the_frame_rate(rate, tmp_path):
    save_mp4(tmp_path / "video.mp4", IMAGES, float(rate))
    with av.open(tmp_path / "video.mp4") as container:
        assert [frame.pts * frame.time_base for frame in container.decode(video=0)] == [0, 1 / rate, 2 / rate]
