"""A small textured grid, and writers that save it in the ways that tools do."""

import base64
import io
import json

import numpy as np
from PIL import Image

from hi4d_jax.io.meshes import read_mesh
from hi4d_jax.io.textured import read_textured_mesh, write_textured_mesh
from hi4d_jax.mesh.texture import transfer_texture

PIXELS = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
VERTICES = np.c_[np.indices((3, 3)).reshape(2, -1).T, np.zeros(9)]
FACES = np.array([face for k in (0, 1, 3, 4) for face in ([k, k + 3, k + 1], [k + 1, k + 3, k + 4])])
TEXELS = np.array([[1, 1], [6, 2], [3, 6], [2, 4], [5, 5], [1, 6], [6, 6], [4, 1]])
"""The column and row at each face's centre. Every edge is a UV seam."""
UVS = ((TEXELS[:, None] + [[-0.3, -0.3], [1.7, 0.1], [0.1, 1.7]]) / 8) * [1, -1] + [0, 1]
FACE_COLORS = PIXELS[TEXELS[:, 1], TEXELS[:, 0]]


def encode_png(pixels=PIXELS):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def format_obj(header="mtllib a.mtl", materials=("skin",), uvs=UVS):
    lines = [header, *(f"v {x} {y} {z}" for x, y, z in VERTICES), *(f"vt {u} {v}" for u, v in uvs.reshape(-1, 2))]
    for index, face in enumerate(FACES):
        corners = " ".join(f"{vertex + 1}/{3 * index + corner + 1}" for corner, vertex in enumerate(face))
        lines += [f"usemtl {materials[index % len(materials)]}", f"f {corners}"]
    return "\n".join(lines)


def format_ply(texture_names=("a.png",)):
    lines = ["ply", "format ascii 1.0", *(f"comment TextureFile {name}" for name in texture_names), "element vertex 9"]
    lines += [*(f"property float {axis}" for axis in "xyz"), "element face 8", "property list uchar int vertex_indices"]
    lines += ["property list uchar float texcoord", "property int texnumber", "end_header"]
    lines += [" ".join(map(str, vertex)) for vertex in VERTICES]
    records = ([3, *face, 6, *uvs.ravel(), len(texture_names) - 1] for face, uvs in zip(FACES, UVS, strict=True))
    return "\n".join(lines + [" ".join(map(str, record)) for record in records])


def make_gltf(texture_info=None, **attributes):
    """Return a glTF document of the unwelded grid, with an attribute for each (24, K) array."""
    attributes = {"POSITION": VERTICES[FACES.ravel()], **attributes}
    arrays = [array.astype("<f4") if array.dtype.kind == "f" else array for array in attributes.values()]
    component_types = {"float32": 5126, "uint8": 5121, "uint16": 5123}
    return {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {name: k for k, name in enumerate(attributes)}, "material": 0}]}],
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": texture_info} if texture_info else {}}],
        "textures": [{"source": 0}],
        "images": [{"uri": "a%20b.png"}],
        "buffers": [{"uri": "data:;base64," + base64.b64encode(array.tobytes()).decode()} for array in arrays],
        "bufferViews": [{"buffer": k, "byteLength": array.nbytes} for k, array in enumerate(arrays)],
        "accessors": [
            {
                "bufferView": k,
                "count": len(array),
                "type": f"VEC{array.shape[1]}",
                "componentType": component_types[array.dtype.name],
                "normalized": array.dtype.kind == "u",
            }
            for k, array in enumerate(arrays)
        ],
    }


def write_files(directory, files):
    """Write text, bytes or JSON by name, and return the path of the first file."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / next(iter(files))


def export_face_colors(path):
    """Export a scan as a person, and return the colour at each face's centre in the exported file."""
    mesh, output_path = read_mesh(path), path.parent / "export/a.glb"
    write_textured_mesh(output_path, transfer_texture(mesh, read_textured_mesh(path, mesh)))
    textured = read_textured_mesh(output_path, read_mesh(output_path))
    if textured.texture is None:
        return textured.colors[textured.mesh.faces].mean(1)
    columns, rows = ((textured.uvs.mean(1) * [1, -1] + [0, 1]) * textured.texture.size).astype(int).T
    return np.asarray(textured.texture)[rows, columns]
