"""The viewer and the offline page, in headless Chromium."""

import io
import os
import shutil
import time

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from hi4d_jax import Result, open_viewer, track
from hi4d_jax.io.pins import PinsFile, read_pins
from hi4d_jax.viewer.server import Viewer
from tests.helpers import copy_frames, load_labels

CHROMIUM_FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-background-networking",
    "--disable-quic",
]
SCENE_REGION = np.s_[190:520, :560]  # excludes the controls and the notice about software rendering


@pytest.fixture
def page():
    executable = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("needs chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS).new_page(
            viewport={"width": 900, "height": 600}
        )


def wait_until(predicate, attempt_count=60):
    for _ in range(attempt_count):
        if value := predicate():
            return value
        time.sleep(0.25)
    raise AssertionError(f"The predicate was still false after {attempt_count} attempts.")


def find_person_pixels(page, min_pixel_count=500):
    """Return the (x, y) pixels of the blue and of the orange person, or None if either has too few."""
    image = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)
    scene = np.zeros_like(image)
    scene[SCENE_REGION] = image[SCENE_REGION]
    red, _, blue = scene.T
    pixels = np.argwhere(blue - red > 70), np.argwhere(red - blue > 70)
    return pixels if min(map(len, pixels)) >= min_pixel_count else None


def select_option(page, label, option):
    page.get_by_label(label).first.click()
    page.get_by_role("option", name=option).click()


def test_viewer_click_pins_a_vertex_and_changes_its_label(page, hug, result, config, body, tmp_path):
    sequence = copy_frames(hug, tmp_path / "sequence", {1: 11, 2: 15})
    output_directory, pins = tmp_path / "output_directory", tmp_path / "pins.txt"
    track(sequence, output_directory, config, avatars=result[0], show_progress=False)
    viewer = Viewer(Result(output_directory), body, PinsFile(pins), port=0)
    try:
        assert viewer.server.get_host() == "127.0.0.1"
        page.goto(viewer.url)
        wait_until(lambda: find_person_pixels(page))
        page.get_by_role("slider").first.press("ArrowRight")
        page.get_by_text("Frame 2").wait_for()
        blue, orange = wait_until(lambda: find_person_pixels(page))

        page.get_by_role("slider").last.press("End")
        wait_until(lambda: find_person_pixels(page, min_pixel_count=0)[0][:, 0].max(initial=0) < blue[:, 0].min())
        assert viewer.layer_dropdown.value == "instances"
        page.get_by_role("slider").last.press("Home")
        select_option(page, "Click pins to", "person 1")
        wait_until(lambda: viewer.layer_dropdown.value == "labels" and find_person_pixels(page))
        pixel = blue[np.linalg.norm(blue - np.median(blue, axis=0), axis=1).argmin()]
        page.mouse.click(*pixel.tolist())
        wait_until(pins.exists)
        page.screenshot(path=tmp_path / "viewer.png")
        assert blue[:, 0].mean() < orange[:, 0].mean()
    finally:
        viewer.server.stop()

    [(vertex, person)] = read_pins(pins)[2].items()
    assert (load_labels(output_directory, 2)["vertices_mask"][vertex], person) == (0, 1)
    options = {"avatars": output_directory, "pins": pins, "show_progress": False}
    report = track(sequence, output_directory, config, **options)
    assert track(sequence, output_directory, config, **options) == report  # a second run would have other `seconds`
    assert load_labels(output_directory, 2)["vertices_mask"][vertex] == 1


def test_offline_page_plays_without_a_network(page, result, tmp_path):
    open_viewer(result[0], save=tmp_path / "a.html")
    assert (tmp_path / "a.html").stat().st_size < 30e6 * 8 / 50
    page.context.set_offline(True)
    page.goto((tmp_path / "a.html").as_uri())
    first_pixel_count = len(wait_until(lambda: find_person_pixels(page))[0])
    wait_until(lambda: (pixels := find_person_pixels(page)) and abs(len(pixels[0]) - first_pixel_count) > 50)
    page.screenshot(path=tmp_path / "page.png")
