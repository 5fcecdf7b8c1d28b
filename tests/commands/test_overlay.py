"""`hi4d overlay`."""

import numpy as np
from PIL import Image

from hi4d_jax import overlay


def test_overlay_draws_each_person_on_their_mask(textured_take, tmp_path):
    overlay(textured_take.result, tmp_path, seq=textured_take.clip, every=1, show_progress=False)
    image, masks = np.asarray(Image.open(tmp_path / "2/000011.jpg"), int), textured_take.result / "seg/img_seg_mask/2"
    first, second = (np.asarray(Image.open(masks / f"{person}/000011.png")) > 0 for person in (0, 1))
    blue_minus_red = image[..., 2] - image[..., 0]
    assert blue_minus_red[first].mean() > 50 and blue_minus_red[second].mean() < -50
    assert image[~first & ~second].mean() > 254
