"""Fixtures that the tests of several commands share."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import trimesh
from PIL import Image

from hi4d_jax import learn_avatar
from hi4d_jax.io.meshes import read_mesh, write_obj
from tests.helpers import load_instance


class TexturedTake(NamedTuple):
    result: Path
    clip: Path


@pytest.fixture(scope="session")
def solo_scans(hug, tmp_path_factory):
    """A directory with four scans of one person, and one of a box."""
    directory = tmp_path_factory.mktemp("solo_scans")
    for frame in (3, 4, 5, 6):
        write_obj(directory / f"{frame}.obj", load_instance(hug / "truth", 0, frame))
    trimesh.creation.box((0.5, 1.4, 0.5)).subdivide().subdivide().export(directory / "9.obj")
    return directory


@pytest.fixture(scope="session")
def trained_avatar(solo_scans, config, tmp_path_factory):
    """An avatar's directory and its training table. Four training scans are the fewest from which one is held out."""
    directory = tmp_path_factory.mktemp("avatars") / "ann"
    config = replace(config, solo_avatar=replace(config.solo_avatar, frames=4))
    return directory, learn_avatar(solo_scans, directory, config, show_progress=False)


@pytest.fixture(scope="session")
def textured_take(hug, result, tmp_path_factory):
    """Frames 11 and 21 of the result. Their scans are red above y = 1 and blue below, and camera 2 has white images."""
    directory = tmp_path_factory.mktemp("textured_take")
    take = TexturedTake(directory / "=result", directory / "seq")
    dropped_frames = shutil.ignore_patterns(*(f"*{frame:02d}.npz" for frame in (7, 9, 15, 17, 19, 23)))
    shutil.copytree(result[0], take.result, ignore=dropped_frames)
    shutil.copytree(hug / "input/cameras", take.clip / "cameras")
    (take.clip / "images/2").mkdir(parents=True)
    texture = np.repeat(np.array([[[255, 0, 0]] * 8, [[0, 0, 255]] * 8], np.uint8), 4, 0)
    Image.fromarray(texture).save(take.clip / "t.png")
    (take.clip / "a b.mtl").write_text("newmtl m\nmap_Kd -s 1 1 1 C:\\captures\\t.png\n")
    for frame in (11, 21):
        scan = read_mesh(hug / f"input/frames/mesh-f{frame:05d}.obj")
        uv_indices = 1 + (scan.vertices[scan.faces[:, 0], 1] < 1)
        faces = "".join(
            f"f {a}/{uv} {b}/{uv} {c}/{uv}\n" for (a, b, c), uv in zip(scan.faces + 1, uv_indices, strict=True)
        )
        vertices = "".join(f"v {x} {y} {z}\n" for x, y, z in scan.vertices)
        (take.clip / f"f{frame}.obj").write_text(f"mtllib a b.mtl\n{vertices}vt 0.5 0.9\nvt 0.5 0.1\nusemtl m\n{faces}")
        Image.new("RGB", (940, 1280), "white").save(take.clip / f"images/2/{frame:06d}.jpg")
    return take
