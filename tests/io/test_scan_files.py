"""Checks that span several readers: formats, limits and corrupt files."""

import json
import pickle
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from hi4d_jax import Config, InputError, Result, open_clip
from hi4d_jax.io import meshes, sequence
from hi4d_jax.io.bodies import read_model
from hi4d_jax.io.cameras import CAMERAS_PATH, read_cameras, write_cameras
from hi4d_jax.io.keypoints import read_detections
from hi4d_jax.io.meshes import read_mesh, write_obj
from hi4d_jax.io.pins import read_pins
from hi4d_jax.io.sequence import find_clip
from hi4d_jax.io.textured import read_textured_mesh, write_textured_mesh
from hi4d_jax.mesh.texture import TexturedMesh
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.pipeline.reader import open_sequence
from hi4d_jax.progress import Progress
from hi4d_jax.results.parameters import read_body_params
from hi4d_jax.synthetic.capture import simulate_capture
from hi4d_jax.synthetic.clips import CAMERA_RIG
from hi4d_jax.synthetic.people import make_person
from hi4d_jax.synthetic.random_poses import sample_free_pose
from hi4d_jax.synthetic.scenes import ActorSpec
from tests.helpers import write_openpose
from tests.io.test_bodies import encode_legacy_model, make_small_model

RED = Image.new("RGB", (4, 4), (255, 0, 0))


def convert_trimesh(mesh, shift=(0, 0, 0)):
    return Mesh.from_arrays(mesh.vertices + shift, mesh.faces)


@pytest.fixture(scope="module")
def postures(body):
    person = make_person(body, ActorSpec({}, 1.7), rng := np.random.default_rng(0))
    return {
        "standing": simulate_capture([person.make_surface(sample_free_pose(person, rng, "standing"), 0)], 0.02, rng)[0]
    }


def read_first_scan(directory, config=None):
    reader = open_sequence(find_clip(directory), config or Config(), Progress(False))
    return reader, reader.scan(0)


@pytest.mark.parametrize("file_format", ["ply", "text ply", "stl", "glb", "textured glb", "textured obj", "off"])
def test_read_mesh_gives_same_scan_in_every_format(postures, tmp_path, file_format):
    clean, path = postures["standing"], tmp_path / f"prise é 1.{file_format.split()[-1]}"
    if file_format.startswith("textured"):
        seams = np.broadcast_to((clean.face_vectors[:, :2] > 0)[:, None], (len(clean.faces), 3, 2))
        write_textured_mesh(path, TexturedMesh(clean, 0.25 + 0.5 * seams, RED))
    else:
        trimesh.Trimesh(clean.vertices, clean.faces, process=False).export(
            path, **{"encoding": "ascii"} if file_format == "text ply" else {}
        )
    path = path.rename(path.with_suffix(path.suffix.upper()))
    scan, raw = read_first_scan(tmp_path)[1], read_mesh(path)
    assert scan.people.volume == pytest.approx(clean.volume, rel=1e-4) and not len(scan.people.find_boundary_edges())
    np.testing.assert_allclose(scan.mesh.vertices[scan.file_index], raw.vertices, atol=1e-5)
    if file_format.startswith("textured"):
        assert (read_textured_mesh(path, raw).compute_vertex_colors() == [255, 0, 0]).all()


def test_open_clip_rejects_mostly_corrupt_frames(postures, tmp_path):
    write_obj(tmp_path / "1.obj", postures["standing"])
    for frame in (2, 3):
        (tmp_path / f"{frame}.obj").write_text("v nan 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3")
    with pytest.raises(InputError, match=r"2\.obj: a vertex is not a finite number.*1 more"):
        _ = open_clip(tmp_path).reader


@pytest.mark.parametrize("name", ["../secret.png", "{root}/secret.png", "link.png", "missing.png"])
@pytest.mark.parametrize("referencing_format", ["mtl", "obj", "gltf"])
def test_read_textured_mesh_opens_no_file_outside_clip(tmp_path, name, referencing_format):
    textured = TexturedMesh(convert_trimesh(trimesh.creation.box()), np.full((12, 3, 2), 0.5), RED)
    write_textured_mesh(path := tmp_path / "clip/1.obj", textured)
    write_textured_mesh(tmp_path / "secret.obj", textured)
    (tmp_path / "clip/link.png").symlink_to(tmp_path / "secret.png")
    name = name.format(root=tmp_path)
    if referencing_format == "gltf":
        files = trimesh.load_scene(path).export(file_type="gltf")
        content = json.loads(files.pop("model.gltf")) | {"images": [{"uri": name}]}
        for file_name, data in (files | {"1.gltf": json.dumps(content).encode()}).items():
            (path := tmp_path / "clip" / file_name).write_bytes(data)
    else:
        changed = path.with_suffix(f".{referencing_format}")
        changed.write_text(changed.read_text().replace("1.png", name).replace("1.mtl", name.replace("png", "mtl")))
    mesh, stem = read_mesh(path), Path(name).stem
    with pytest.raises(InputError, match=rf"{stem}\.(png|mtl) is not in or under"):
        read_textured_mesh(path, mesh)


def test_readers_check_limits_before_parsing(tmp_path, monkeypatch):
    with (tmp_path / "1.obj").open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(InputError, match="10000 MB, and the limit is 600 MB"):
        open_clip(tmp_path).identity()
    monkeypatch.setattr(meshes, "MAX_FACES", 2)
    monkeypatch.setattr(sequence, "MAX_FRAMES", 1)
    (tmp_path / "2.obj").write_text(3 * "\nf not parsed")
    with pytest.raises(InputError, match="3 faces, and the limit is 2"):
        read_mesh(tmp_path / "2.obj")
    with pytest.raises(InputError, match="2 frames, and the limit is 1"):
        find_clip(tmp_path)
    with pytest.raises(InputError, match="at most 8"):
        replace(Config(), people=9)


@pytest.fixture(scope="module")
def small_files(tmp_path_factory):
    """A small file of each format, mapped to its reader."""
    directory, shape = tmp_path_factory.mktemp("small"), convert_trimesh(trimesh.creation.icosphere(0))
    for suffix in ("obj", "glb", "ply"):
        write_textured_mesh(directory / f"a.{suffix}", TexturedMesh(shape, np.full((20, 3, 2), 0.5), RED))
    for name, options in {"a.stl": {}, "a.off": {}, "b.ply": {"encoding": "ascii"}}.items():
        trimesh.creation.icosphere(0).export(directory / name, **options)
    write_cameras(directory / CAMERAS_PATH, CAMERA_RIG)
    write_openpose(directory, 1, CAMERA_RIG[:1], np.zeros((1, 33, 3)))
    (directory / "a.toml").write_text(
        "[a]\nsize=[9,9]\nmatrix=[[9,0,4],[0,9,4],[0,0,1]]\ndistortions=[0,0,0,0]\nrotation=[0,0,0]\ntranslation=[0,0,3]"
    )
    (directory / "pins.txt").write_text("frame,vertex,person\n12,7,1\n")
    (directory / "old.pkl").write_bytes(encode_legacy_model(make_small_model()))
    (directory / "new.pkl").write_bytes(pickle.dumps(make_small_model()))
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored/result-2.zip") as archive:
        archive.extract("report.json", directory)
    np.savez(directory / "meta.npz", num_persons=2, genders=["male", "female"])
    np.savez_compressed(directory / "1.npz", transl=np.zeros(3), global_orient=np.zeros(3), body_pose=np.zeros(69))

    def make_mesh_reader(name):
        return lambda _: read_textured_mesh(directory / name, read_mesh(directory / name))

    readers = {name: make_mesh_reader(name) for name in ("a.obj", "a.glb", "a.ply", "b.ply", "a.stl", "a.off")}
    readers |= {"a.mtl": make_mesh_reader("a.obj"), "a.png": make_mesh_reader("a.obj"), "pins.txt": read_pins}
    readers |= {CAMERAS_PATH: read_cameras, "a.toml": read_cameras, "old.pkl": read_model, "new.pkl": read_model}
    readers |= {"meta.npz": lambda _: find_clip(directory), "1.npz": lambda path: read_body_params(path, 24)}
    readers |= {"report.json": lambda _: Result(directory), next(directory.rglob("*keypoints.json")): read_detections}
    (directory / "frames").mkdir()
    (directory / "frames/1.obj").touch()
    return {directory / name: reader for name, reader in readers.items()}


def test_readers_raise_only_input_error_on_corrupt_files(small_files):
    rng = np.random.default_rng(0)
    for path, reader in small_files.items():
        original, rejection_count = path.read_bytes(), 0
        reader(path)
        for trial in range(60):
            data = np.frombuffer(original, np.uint8).copy()
            positions = rng.integers(min(len(data), 400) if trial % 2 else len(data), size=rng.integers(1, 5))
            data[positions] = rng.choice([*rng.integers(256, size=4), *b"09-e \n"], len(positions))
            path.write_bytes(data[: positions[0] if trial % 5 == 0 else None].tobytes())
            rejection_count += 1
            with suppress(InputError):
                reader(path)
                rejection_count -= 1
        path.write_bytes(original)
        assert rejection_count
