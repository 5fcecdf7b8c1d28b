"""Textures and vertex colours, as tools save them."""

import DracoPy
import numpy as np
import pytest
import trimesh
from PIL import Image

from hi4d_jax import InputError
from hi4d_jax.io.meshes import read_mesh
from hi4d_jax.io.textured import read_textured_mesh
from hi4d_jax.mesh.texture import HIDDEN_COLOR
from tests.io.textured_files import (
    FACE_COLORS,
    FACES,
    PIXELS,
    UVS,
    VERTICES,
    encode_png,
    export_face_colors,
    format_obj,
    format_ply,
    make_gltf,
    write_files,
)

PNG, OTHER_PNG = encode_png(), encode_png(255 - PIXELS)
CLEAN = {"a.obj": format_obj(), "a.mtl": "newmtl skin\nmap_Kd a.png\n", "a.png": PNG}
GLTF_UVS = UVS.reshape(-1, 2) * [1, -1] + [0, 1]
CORNER_COLORS = np.repeat(FACE_COLORS, 3, axis=0)
TILE_OFFSETS = np.array([[[0, 0]], [[1, 1]]] * 4)
# Each tile has the right colours only at the faces that lie in it.
TILES = [
    encode_png(np.where((PIXELS[:, :, None] == FACE_COLORS[k::2]).all(3).any(2, keepdims=True), PIXELS, 0))
    for k in (0, 1)
]
TILED = {"a.obj": format_obj(uvs=UVS + TILE_OFFSETS), "a.1001.png": TILES[0], "a.1012.png": TILES[1]}


def make_textured_gltf(uvs, transform=None, wrap_mode=10497):
    info = {"index": 0, "extensions": {"KHR_texture_transform": transform or {}}}
    document = make_gltf(info, TEXCOORD_0=uvs, TEXCOORD_1=GLTF_UVS)
    document |= {"textures": [{"source": 0, "sampler": 0}], "samplers": [{"wrapS": wrap_mode}]}
    return {"a.gltf": document, "a b.png": PNG}


def encode_draco_glb():
    visual = trimesh.visual.TextureVisuals(UVS.reshape(-1, 2), image=Image.fromarray(PIXELS))
    mesh = trimesh.Trimesh(VERTICES[FACES.ravel()], np.arange(24).reshape(-1, 3), visual=visual, process=False)
    data = mesh.export(file_type="glb", extension_draco=True)
    assert b"KHR_draco_mesh_compression" in data
    return data


CASES = {
    "clean": CLEAN,
    "repeat": CLEAN | {"a.obj": format_obj(uvs=UVS + np.array([3, -2]))},
    "faces across the border": CLEAN
    | {"a.obj": format_obj(uvs=UVS + 0.25), "a.png": encode_png(np.roll(PIXELS, (-2, 2), (0, 1)))},
    "udim token": TILED | {"a.mtl": "newmtl skin\nmap_Kd a.<UDIM>.png"},
    "udim first tile": TILED | {"a.mtl": "newmtl skin\nmap_Kd a.1001.png"},
    "frame 1001": {
        "a.1001.obj": TILED["a.obj"],
        "a.mtl": "newmtl skin\nmap_Kd a.1001.png",
        "a.1001.png": PNG,
        "a.1012.png": OTHER_PNG,
    },
    "map options": CLEAN
    | {"a.obj": format_obj(uvs=(UVS - 0.25) / 2), "a.mtl": "newmtl skin\nmap_Kd -s 2 2 1 -o .25 .25 -imfchan r a.png"},
    "hash in name": CLEAN
    | {
        "a.obj": format_obj(materials=["Material #25"]),
        "a.mtl": "newmtl Material #25\nmap_Kd a #1.png\nnewmtl Material #26\nmap_Kd a.png",
        "a #1.png": PNG,
        "a.png": OTHER_PNG,
    },
    "comments": CLEAN
    | {
        "a.obj": format_obj("mtllib a.mtl # library", ["Skin # material"]),
        "a.mtl": "# Bühne\r\nnewmtl skin # a\r\n\tmap_kd a.png # b\r\nnewmtl unused\r\nmap_Kd gone.png".encode(
            "latin1"
        ),
    },
    "two libraries": CLEAN
    | {"a.obj": format_obj("mtllib the stage.mtl gone.mtl a.mtl"), "the stage.mtl": "newmtl floor"},
    "two materials": TILED
    | {"a.obj": format_obj(materials="xy"), "a.mtl": "newmtl y\nmap_Kd a.1012.png\nnewmtl x\nmap_Kd a.1001.png"},
    "letter case": {
        "a.obj": format_obj("mtllib A.MTL"),
        "a.mtl": "newmtl skin\nmap_Kd Tex\\É.PNG",
        "tex/e\u0301.png": PNG,
    },
    "foreign path": {"a.obj": format_obj(), "a.mtl": "newmtl skin\nmap_Kd D:\\take\\tex\\a.png", "tex/a.png": PNG},
    "library in subdirectory": {"a.obj": format_obj("mtllib m/a.mtl"), "m/a.mtl": CLEAN["a.mtl"], "m/a.png": PNG},
    "ply corner uvs": {"a.ply": format_ply(), "a.png": PNG},
    "ply texnumber": {"a.ply": format_ply(["b.png", "a b.png"]), "a b.png": PNG, "b.png": OTHER_PNG},
    "gltf": make_textured_gltf(GLTF_UVS),
    "gltf integer uvs": make_textured_gltf(np.rint(65535 * GLTF_UVS).astype(np.uint16)),
    "gltf mirror": make_textured_gltf(GLTF_UVS * [-1, 1], wrap_mode=33648),
    "gltf uv set": make_textured_gltf(0 * GLTF_UVS, {"texCoord": 1}),
    # A quarter turn maps (u, v) to (v, -u).
    "gltf transform": make_textured_gltf(
        np.c_[0.75 - GLTF_UVS[:, 1], GLTF_UVS[:, 0]] / [2, 4],
        {"offset": [0, 0.75], "rotation": np.pi / 2, "scale": [2, 4]},
    ),
    "gltf colors and material": {"a.gltf": make_gltf(COLOR_0=CORNER_COLORS / 255)},
    "gltf 16-bit colors": {"a.gltf": make_gltf(COLOR_0=257 * CORNER_COLORS.astype(np.uint16))},
    "gltf colors and white texture": {
        "a.gltf": make_gltf({"index": 0}, COLOR_0=CORNER_COLORS, TEXCOORD_0=GLTF_UVS),
        "a b.png": encode_png(0 * PIXELS + 255),
    },
    "draco glb": {"a.glb": encode_draco_glb()},
    "draco": {
        "a.drc": DracoPy.encode(
            VERTICES[FACES.ravel()], np.arange(24).reshape(-1, 3), preserve_order=True, tex_coord=UVS.reshape(-1, 2)
        ),
        "a.png": PNG,
    },
}


@pytest.mark.parametrize("case", CASES)
def test_read_textured_mesh_gives_clean_colors(tmp_path, case):
    np.testing.assert_array_equal(export_face_colors(write_files(tmp_path, CASES[case])), FACE_COLORS)


def test_read_textured_mesh_leaves_untextured_material_gray(tmp_path):
    files = CLEAN | {"a.obj": format_obj(materials=["skin", "floor"]), "a.mtl": CLEAN["a.mtl"] + "newmtl floor"}
    colors = export_face_colors(write_files(tmp_path, files))
    assert (colors[::2] == FACE_COLORS[::2]).all() and (colors[1::2] == HIDDEN_COLOR).all()


def test_read_textured_mesh_combines_textured_and_vertex_colored_primitives(tmp_path):
    document = make_gltf({"index": 0}, TEXCOORD_0=GLTF_UVS, COLOR_0=255 - CORNER_COLORS)
    document["meshes"].append({"primitives": [{"attributes": {"POSITION": 0, "COLOR_0": 2}}]})
    document |= {"nodes": [{"mesh": 0}, {"mesh": 1, "translation": [5, 0, 0]}], "scenes": [{"nodes": [0, 1]}]}
    mesh = read_mesh(path := write_files(tmp_path, {"a.gltf": document, "a b.png": PNG}))
    colors, is_second = export_face_colors(path), mesh.vertices[mesh.faces[:, 0], 0] > 4
    assert (colors[~is_second] == FACE_COLORS).all() and (colors[is_second] == 255 - FACE_COLORS).all()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.obj": format_obj(), "a.mtl": CLEAN["a.mtl"]}, r"a\.png is not in"),
        ({"a.obj": format_obj()}, r"a\.mtl is not in"),
        (CLEAN | {"a.png": PNG[:99]}, r"a\.png cannot be decoded"),
        (CLEAN | {"a.png": ""}, r"a\.png cannot be decoded"),
        (CLEAN | {"a.obj": format_obj(materials=["skin", "hair"])}, "material 'hair'"),
        ({"a.obj": TILED["a.obj"], "a.mtl": "newmtl skin\nmap_Kd a.<UDIM>.png", "a.1001.png": PNG}, r"a\.1012\.png"),
        (CLEAN | {"a.obj": format_obj().replace("f 1/1", "f 1 /1")}, "coordinates for 9 triangles"),
        ({"a.ply": format_ply()}, r"a\.png is not in"),
        ({"a.gltf": CASES["gltf"]["a.gltf"]}, r"a b\.png is not in"),
        ({"a.drc": CASES["draco"]["a.drc"]}, r"a\.png is not in"),
    ],
)
def test_read_textured_mesh_names_unusable_image(tmp_path, files, message):
    mesh = read_mesh(path := write_files(tmp_path, files))
    with pytest.raises(InputError, match=message):
        read_textured_mesh(path, mesh)
