"""Small files that claim, or expand to, a huge mesh or image."""

import struct
import time
import tracemalloc
import zlib

import numpy as np
import pytest

from hi4d_jax import InputError
from hi4d_jax.io.meshes import read_mesh
from hi4d_jax.io.textured import read_textured_mesh
from tests.io.textured_files import UVS, encode_png, format_obj, format_ply, make_gltf, write_files

GLTF = make_gltf()
LARGE_GLTF = make_gltf(POSITION=np.zeros((3000, 3)))
BINARY_PLY = format_ply().replace("ascii", "binary_little_endian")
VARINT_4_MILLION = b"\x80\x92\xf4\x01"


def make_textured_obj(side, uvs=UVS, image_count=1):
    """Return the files of an OBJ whose images claim to be `side` pixels square."""
    png = encode_png()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    names = "abcdefgh"[:image_count]
    library = "".join(f"newmtl {name}\nmap_Kd {name}.png\n" for name in names)
    return {"a.obj": format_obj(materials=names, uvs=uvs), "a.mtl": library} | {f"{name}.png": png for name in names}


CASES = {
    "ply vertices": ({"a.ply": BINARY_PLY.replace("vertex 9", "vertex 2000000000")}, "too short"),
    "text ply vertices": ({"a.ply": format_ply().replace("vertex 9", "vertex 2000000000")}, "too short"),
    "ply faces": ({"a.ply": BINARY_PLY.replace("face 8", "face 2000000000")}, "limit"),
    "ply list": ({"a.ply": format_ply().replace("\n3 ", "\n2000000000 ")}, "truncated"),
    "off": ({"a.off": "OFF\n2000000000 2000000000 0\n0 0 0\n"}, "of its header"),
    "stl faces": ({"a.stl": bytes(80) + struct.pack("<I", 2 * 10**9) + bytes(50)}, "no faces"),
    "stl solids": ({"a.stl": "solid\nendsolid\n" * 10_000}, "limit"),
    "draco edgebreaker": ({"a.drc": b"DRACO\2\2\1\1\0\0\0" + 2 * VARINT_4_MILLION + bytes(99)}, "4,000,000 faces"),
    "draco sequential": ({"a.drc": b"DRACO\2\2\1\0\0\0\1" + VARINT_4_MILLION + bytes(99)}, "4,000,000 vertices"),
    "gltf accessor": (
        {"a.gltf": GLTF | {"accessors": [*GLTF["accessors"], {"count": 10**9, "type": "VEC3", "componentType": 5126}]}},
        "limit",
    ),
    "gltf views": ({"a.gltf": LARGE_GLTF | {"bufferViews": LARGE_GLTF["bufferViews"] * 3000}}, "limit"),
    "gltf instances": (
        {"a.gltf": LARGE_GLTF | {"nodes": [{"mesh": 0}] * 1000, "scenes": [{"nodes": list(range(1000))}]}},
        "1,000,000 faces",
    ),
    "gltf cycle": ({"a.gltf": GLTF | {"nodes": [{"mesh": 0, "children": [1]}, {"children": [0]}]}}, "cycle"),
    "gltf shared nodes": ({"a.gltf": GLTF | {"nodes": [{"children": [1, 1]}, {"mesh": 0}]}}, "several parents"),
    "png": (make_textured_obj(9000), r"a\.png.*limit"),
    "png past pillow's limit": (make_textured_obj(60_000), r"a\.png.*limit"),
    "many images": (make_textured_obj(8192, image_count=8), "limit"),
    "repeats within a face": (make_textured_obj(8, UVS * 1e4), "limit"),
    "repeats along one axis": (make_textured_obj(8, UVS * [1, 1e6]), "limit"),
}


@pytest.mark.parametrize("case", CASES)
def test_readers_reject_huge_claim_cheaply(tmp_path, case):
    files, message = CASES[case]
    path, start = write_files(tmp_path, files), time.thread_time()
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read_textured_mesh(path, read_mesh(path))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert time.thread_time() - start < 1 and peak_bytes < 50e6
