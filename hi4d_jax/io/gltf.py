"""Reading glTF and GLB files.

trimesh decodes the geometry, and its traversal of the scene defines the vertex order. It trusts the sizes in the
document, and discards textures that it cannot load, so sizes and materials are handled here.
"""

import base64
import io
import json
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import trimesh

from hi4d_jax.config import MAX_FILE_BYTES
from hi4d_jax.io.appearance import Appearance, TextureMap, scale_colors
from hi4d_jax.io.assets import require_asset_path
from hi4d_jax.io.draco import parse_draco_counts
from hi4d_jax.io.mesh_limits import MAX_PART_COUNT, check_count, compute_face_budget
from hi4d_jax.mesh.texture import HIDDEN_COLOR, WrapMode
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes

REPEAT_MODE = 10497
WRAP_MODES: dict[int, WrapMode] = {REPEAT_MODE: "repeat", 33071: "clamp", 33648: "mirror"}
UNSUPPORTED_EXTENSIONS = {"EXT_meshopt_compression", "KHR_meshopt_compression", "EXT_mesh_gpu_instancing"}
COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}
MAX_VALUES_PER_FACE = 48  # in all accessors: three unshared corners with every common attribute
TRIANGLES_MODE = 4
MAX_NODE_DEPTH = 64

type _Json = dict[str, Any]


def _decode_data_uri(uri: str) -> bytes:
    return base64.b64decode(uri.partition(",")[2])


def _read_document(path: Path) -> tuple[_Json, list[bytes]]:
    """Return the JSON document and its buffers."""
    text, binary_chunk = path.read_bytes(), b""
    if text[:4] == b"glTF":
        json_end = 20 + struct.unpack_from("<I", text, 12)[0]
        text, binary_chunk = text[20:json_end], text[json_end + 8 :]
    document, buffers = json.loads(text.decode("utf-8-sig", "replace")), []
    if unsupported := UNSUPPORTED_EXTENSIONS.intersection(document.get("extensionsRequired", [])):
        raise ValueError(f"it needs the extension {min(unsupported)}")
    contents: dict[Path, bytes] = {}
    for buffer in document.get("buffers", []):
        if not (uri := buffer.get("uri")):
            buffers.append(binary_chunk)
        elif uri.startswith("data:"):
            buffers.append(_decode_data_uri(uri))
        else:
            if (buffer_path := require_asset_path(path, unquote(uri))) not in contents:
                byte_count = buffer_path.stat().st_size + sum(map(len, contents.values()))
                check_count(path, byte_count, MAX_FILE_BYTES, "bytes of buffers")
                contents[buffer_path] = buffer_path.read_bytes()
            buffers.append(contents[buffer_path])
    return document, buffers


def _slice_view(document: _Json, buffers: list[bytes], index: int) -> bytes:
    view = document["bufferViews"][index]
    return buffers[view["buffer"]][(start := view.get("byteOffset", 0)) : start + view["byteLength"]]


def _check_hierarchy(nodes: list[_Json]) -> None:
    children = [child for node in nodes for child in node.get("children", [])]
    if len(set(children)) < len(children) or min(children, default=0) < 0:
        raise ValueError("a node has several parents")
    for _ in range(MAX_NODE_DEPTH):
        children = [child for index in children for child in nodes[index].get("children", [])]
    if children:
        raise ValueError(f"its nodes form a cycle, or are nested over {MAX_NODE_DEPTH} deep")


def _count_faces(document: _Json, buffers: list[bytes], primitive: _Json) -> int:
    """Return a primitive's face count, or a third of its vertex count if that is larger."""
    position = document["accessors"][primitive["attributes"]["POSITION"]]
    if draco := primitive.get("extensions", {}).get("KHR_draco_mesh_compression"):
        vertex_count, face_count = parse_draco_counts(_slice_view(document, buffers, draco["bufferView"]))
        return max(face_count, vertex_count // 3)
    if "sparse" in position or "bufferView" not in position:
        raise ValueError("its positions are in a sparse or empty accessor")
    index_count = (document["accessors"][primitive["indices"]] if "indices" in primitive else position)["count"]
    return max(
        index_count // (3 if primitive.get("mode", TRIANGLES_MODE) == TRIANGLES_MODE else 1), position["count"] // 3
    )


def _check_sizes(path: Path, document: _Json, buffers: list[bytes]) -> None:
    """Bound all that trimesh allocates: views and accessors may overlap, and nodes may share a mesh."""
    byte_count = sum(map(len, {id(buffer): buffer for buffer in buffers}.values()))
    budget, nodes, meshes = compute_face_budget(byte_count), document.get("nodes", []), document.get("meshes", [])
    view_bytes = sum(abs(view["byteLength"]) for view in document.get("bufferViews", []))
    check_count(path, view_bytes, 4 * byte_count + 2**26, "bytes of buffer views")
    value_count = sum(abs(item["count"]) * COMPONENT_COUNTS[item["type"]] for item in document.get("accessors", []))
    check_count(path, value_count, MAX_VALUES_PER_FACE * budget, "accessor values")
    check_count(path, len(nodes), MAX_PART_COUNT, "nodes")
    _check_hierarchy(nodes)
    instances = [meshes[node["mesh"]] for node in nodes if "mesh" in node]
    for group in (meshes, instances):
        check_count(path, sum(len(mesh["primitives"]) for mesh in group), MAX_PART_COUNT, "primitives")
        face_count = sum(_count_faces(document, buffers, item) for mesh in group for item in mesh["primitives"])
        check_count(path, face_count, budget, "faces")


def _find_texture_info(document: _Json, primitive: _Json) -> _Json | None:
    """Return the reference to the texture that gives a primitive its colour."""
    material = document["materials"][primitive["material"]] if "material" in primitive else {}
    return (
        material.get("pbrMetallicRoughness", {}).get("baseColorTexture")
        or material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {}).get("diffuseTexture")
        or material.get("emissiveTexture")
    )


def _get_transform(texture_info: _Json) -> _Json:
    return texture_info.get("extensions", {}).get("KHR_texture_transform", {})


def _load_parts(document: _Json, buffers: list[bytes], with_appearance: bool) -> list[tuple[trimesh.Trimesh, _Json]]:
    """Return each primitive instance, in world coordinates, with its JSON.

    trimesh passes custom attributes through unchanged, so they carry the colours, the UV set in use, and the
    primitive's index.
    """
    primitives = [primitive for mesh in document.get("meshes", []) for primitive in mesh["primitives"]]
    for index, primitive in enumerate(primitives):
        source = primitive["attributes"]
        attributes = {"POSITION": source["POSITION"], f"_{index}": source["POSITION"]}
        if with_appearance and (info := _find_texture_info(document, primitive)):
            if (name := f"TEXCOORD_{_get_transform(info).get('texCoord', info.get('texCoord', 0))}") not in source:
                raise ValueError(f"a textured primitive lacks {name}")
            attributes["_UV"] = source[name]
            primitive["uvAccessor"] = document["accessors"][source[name]]
        if with_appearance and "COLOR_0" in source:
            attributes["_COLOR"] = source["COLOR_0"]
        if draco := primitive.get("extensions", {}).get("KHR_draco_mesh_compression"):
            identifiers = {source[name]: number for name, number in draco["attributes"].items() if name in source}
            draco["attributes"] = {name: identifiers[key] for name, key in attributes.items() if key in identifiers}
        primitive["attributes"] = attributes
    geometry = document | {"buffers": [{"uri": str(index)} for index in range(len(buffers))]}
    resolver = trimesh.resolvers.ZipResolver({str(index): io.BytesIO(data) for index, data in enumerate(buffers)})
    stream = io.BytesIO(json.dumps(geometry).encode())
    scene = trimesh.load_scene(stream, "gltf", resolver, process=False, skip_materials=True)
    parts = [part for part in scene.dump() if isinstance(part, trimesh.Trimesh)]
    for part in parts:  # trimesh 4 omits attributes from copies
        part.vertex_attributes.update(scene.geometry[part.metadata["name"]].vertex_attributes)
    return [(part, primitives[int(min(part.vertex_attributes)[1:])]) for part in parts]


def _make_texture_map(document: _Json, texture_index: int, read_embedded: Callable[[int], bytes]) -> TextureMap:
    texture = document["textures"][texture_index]
    sources = [item["source"] for item in (texture, *texture.get("extensions", {}).values()) if "source" in item]
    if not sources:
        raise ValueError(f"texture {texture_index} has no image")
    sampler = document["samplers"][texture["sampler"]] if "sampler" in texture else {}
    wrap_modes = WRAP_MODES[sampler.get("wrapS", REPEAT_MODE)], WRAP_MODES[sampler.get("wrapT", REPEAT_MODE)]
    if not (uri := document["images"][sources[0]].get("uri", "data:")).startswith("data:"):
        return TextureMap(unquote(uri), wrap_modes=wrap_modes)
    return TextureMap(f"embedded image {sources[0]}", data=read_embedded(sources[0]), wrap_modes=wrap_modes)


def _transform_uvs(uvs: np.ndarray, is_normalized: bool, transform: _Json) -> np.ndarray:
    """Apply KHR_texture_transform to (V, 2) accessor values, and flip V from glTF's convention to V up."""
    uvs = uvs / np.iinfo(uvs.dtype).max if is_normalized and uvs.dtype.kind in "iu" else uvs.astype(float)
    cosine, sine = np.cos(angle := transform.get("rotation", 0)), np.sin(angle)
    uvs = (uvs * transform.get("scale", 1)) @ np.array([[cosine, -sine], [sine, cosine]]) + transform.get("offset", 0)
    return np.c_[uvs[:, 0], 1 - uvs[:, 1]]


def _build_appearance(document: _Json, buffers: list[bytes], parts: list[tuple[trimesh.Trimesh, _Json]]) -> Appearance:
    @cache
    def read_view(index: int) -> bytes:
        return _slice_view(document, buffers, index)

    @cache
    def read_embedded(index: int) -> bytes:
        image = document["images"][index]
        return _decode_data_uri(image["uri"]) if "uri" in image else read_view(image["bufferView"])

    colors, uvs, map_indices, maps = [], [], [], list[TextureMap]()
    for part, primitive in parts:
        values = part.vertex_attributes.get("_COLOR")
        colors.append(
            np.full(part.vertices.shape, HIDDEN_COLOR) if values is None else scale_colors(np.asarray(values)[:, :3])
        )
        vertex_uvs, map_index = np.full((len(part.vertices), 2), np.nan), -1
        if info := _find_texture_info(document, primitive):
            maps.append(_make_texture_map(document, info["index"], read_embedded))
            is_normalized = primitive["uvAccessor"].get("normalized", False)
            vertex_uvs = _transform_uvs(np.asarray(part.vertex_attributes["_UV"]), is_normalized, _get_transform(info))
            map_index = len(maps) - 1
        uvs.append(vertex_uvs[part.faces])
        map_indices.append(np.full(len(part.faces), map_index))
    has_colors = any("_COLOR" in part.vertex_attributes for part, _ in parts)
    return Appearance(
        np.concatenate(colors) if has_colors else None,
        np.concatenate(uvs),
        maps,
        np.concatenate(map_indices),
    )


def read_gltf(path: Path, with_appearance: bool) -> tuple[Mesh, Appearance]:
    """Read the default scene of a .gltf or .glb file as one mesh, with node transforms applied.

    Raises:
        InputError: The scene exceeds a size limit. A malformed document raises arbitrary other exceptions.
    """
    document, buffers = _read_document(path)
    _check_sizes(path, document, buffers)
    if not (parts := _load_parts(document, buffers, with_appearance)):
        raise ValueError("it has no faces")
    mesh = concatenate_meshes([Mesh.from_arrays(part.vertices, part.faces) for part, _ in parts])
    return mesh, _build_appearance(document, buffers, parts) if with_appearance else Appearance()
