"""Parsing PLY files, with vertices exactly as the file lists them.

trimesh rejects binary PLY files with mixed polygon sizes, accepts truncated text files, and keeps one texture
coordinate per vertex. The other readers round positions to float32 or are under the GPL.
"""

import re
import struct
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hi4d_jax.config import MAX_FACES
from hi4d_jax.io.appearance import Appearance, TextureMap, scale_colors
from hi4d_jax.io.mesh_limits import check_count
from hi4d_jax.io.polygons import triangulate_polygons
from hi4d_jax.mesh.triangle_mesh import Mesh

BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
TYPE_CODES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
TYPE_CODES |= {"float": "f4", "double": "f8", "float16": "f2", "float32": "f4", "float64": "f8"}
TYPE_CODES |= {f"{kind}{8 * size}": f"{kind[0]}{size}" for kind in ("int", "uint") for size in (1, 2, 4, 8)}
COLOR_NAMES = (("red", "green", "blue"), ("diffuse_red", "diffuse_green", "diffuse_blue"), ("r", "g", "b"))
UV_NAMES = (("texture_u", "texture_v"), ("u", "v"), ("s", "t"))

_END_OF_HEADER = re.compile(rb"\n[ \t]*end_header[ \t]*\r?\n")


@dataclass(frozen=True)
class _Property:
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None
    """The type of a list's length, or None for a scalar."""


@dataclass(frozen=True)
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)
    values: dict[str, np.ndarray] = field(default_factory=dict)
    """By property. Lists are concatenated."""
    lengths: dict[str, np.ndarray] = field(default_factory=dict)
    """By list property."""

    def stack_columns(self, alternatives: tuple[tuple[str, ...], ...]) -> np.ndarray | None:
        """Return the (count, K) values of the first group of scalar properties that the element has."""
        for names in alternatives:
            if all(name in self.values and name not in self.lengths for name in names):
                return np.column_stack([self.values[name] for name in names])
        return None


def _parse_header(text: str) -> tuple[str, list[_Element], list[str]]:
    """Return the encoding, the elements without their data, and the texture file names."""
    encoding, elements, texture_names = "", list[_Element](), []
    for line in text.split("\n"):
        match line.split():
            case ["format", name, *_] if name.lower() in BYTE_ORDERS:
                encoding = name.lower()
            case ["comment" | "obj_info", keyword, _, *_] if keyword.lower() == "texturefile":
                texture_names.append(line.split(None, 2)[2].strip())
            case ["element", name, count] if count.isdecimal():
                elements.append(_Element(name, int(count)))
            case ["property", *types, name] if encoding and elements and len(types) == (3 if "list" in types else 1):
                if not set(types := types[-2:]) <= TYPE_CODES.keys():
                    raise ValueError(f"the property {name} has an unknown type")
                *length_dtype, dtype = (np.dtype(BYTE_ORDERS[encoding] + TYPE_CODES[item]) for item in types)
                if length_dtype and length_dtype[0].kind == "f":
                    raise ValueError(f"the list {name} has a length that is not an integer")
                elements[-1].properties.append(_Property(name, dtype, length_dtype[0] if length_dtype else None))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"the header line {line.strip()!r} is invalid")
    return encoding, [element for element in elements if element.count and element.properties], texture_names


def _gather_values(body: bytes | np.ndarray, offsets: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Read values at byte offsets of a binary body, or at token indices of a text body."""
    if isinstance(body, bytes):
        return np.ndarray((max(len(body) - dtype.itemsize + 1, 0),), dtype, body, strides=(1,))[offsets]
    values = body[offsets]
    if dtype.kind == "f":
        return values.astype(dtype)
    if not (np.abs(values) < 2**53).all():
        raise ValueError("an integer property is not a finite number")
    return values.astype(np.int64)


def _read_records(element: _Element, body: bytes | np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
    """Fill `element` from records that span `starts` to `ends`, one property at a time."""

    def read_next(dtype: np.dtype, counts: np.ndarray | None = None) -> np.ndarray:
        nonlocal starts
        size, offsets = dtype.itemsize if isinstance(body, bytes) else 1, starts
        needed = 1 if counts is None else counts
        if np.any((needed < 0) | (needed > (ends - starts) // size)):
            raise ValueError(f"a {element.name} record is truncated")
        if counts is not None:
            offsets = np.repeat(starts - size * (np.cumsum(counts) - counts), counts) + size * np.arange(counts.sum())
        starts = starts + size * needed
        return _gather_values(body, offsets, dtype)

    for item in element.properties:
        if item.length_dtype is not None:
            element.lengths[item.name] = read_next(item.length_dtype).astype(np.int64)
        element.values[item.name] = read_next(item.dtype, element.lengths.get(item.name))


def _find_binary_records(element: _Element, body: bytes, start: int) -> np.ndarray:
    """Return the (count + 1,) byte offsets that delimit an element's records."""
    lists, scalar_size = [], 0  # each list with the size of the scalars before it
    for item in element.properties:
        if item.length_dtype is None:
            scalar_size += item.dtype.itemsize
        else:
            code = {1: "B", 2: "H", 4: "I", 8: "Q"}[item.length_dtype.itemsize]
            layout = struct.Struct(item.length_dtype.str[0].replace("|", "<") + code)
            lists.append((scalar_size, layout, item.dtype.itemsize))
            scalar_size = 0
    truncation = ValueError(f"it is too short for the {element.count:,} {element.name} records of its header")
    if element.count * (scalar_size + sum(gap + layout.size for gap, layout, _ in lists)) > len(body) - start:
        raise truncation
    offsets = [offset := start]
    for _ in range(element.count):
        length_fields = []
        for gap, layout, item_size in lists:
            if (offset := offset + gap) + layout.size > len(body):
                raise truncation
            length_fields.append(slice(offset - start, offset - start + layout.size))
            offset += layout.size + item_size * layout.unpack_from(body, offset)[0]
        offsets.append(offset := offset + scalar_size)
        # Usually all records are laid out like the first, which can be checked without a loop.
        if len(offsets) == 2 and (total_size := (offset - start) * element.count) <= len(body) - start:
            records = np.frombuffer(body, np.uint8, total_size, start).reshape(element.count, -1)
            if all((records[:, columns] == records[0, columns]).all() for columns in length_fields):
                return start + (offset - start) * np.arange(element.count + 1)
    if offset > len(body):
        raise truncation
    return np.array(offsets)


def _read_body(encoding: str, elements: list[_Element], body: bytes) -> None:
    lines, start = [line for line in body.splitlines() if line.strip()] if encoding == "ascii" else [], 0
    for element in elements:
        if encoding == "ascii":
            if len(records := lines[start : start + element.count]) < element.count:
                raise ValueError(f"it is too short for the {element.count:,} {element.name} records of its header")
            offsets = np.cumsum([0, *(len(record.split()) for record in records)])
            if len(tokens := np.fromstring(b" ".join(records), sep=" ")) != offsets[-1]:
                raise ValueError(f"a {element.name} record is not a list of numbers")
            _read_records(element, tokens, offsets[:-1], offsets[1:])
            start += element.count
        else:
            offsets = _find_binary_records(element, body, start)
            _read_records(element, body, offsets[:-1], offsets[1:])
            start = int(offsets[-1])
    if encoding != "ascii" and body[start:].strip():
        raise ValueError("it is longer than its header declares")


def _build_appearance(
    vertex: _Element, face: _Element, mesh: Mesh, corners: np.ndarray, sizes: np.ndarray, texture_names: list[str]
) -> Appearance:
    """`corners` are (F, 3) indices into the concatenated polygons, whose lengths are `sizes`."""
    polygons = np.repeat(np.arange(len(sizes)), sizes)[corners[:, 0]]
    if (colors := vertex.stack_columns(COLOR_NAMES)) is not None:
        colors = scale_colors(colors)
    elif (face_colors := face.stack_columns(COLOR_NAMES)) is not None:
        colors = np.zeros(mesh.vertices.shape)
        colors[mesh.faces] = scale_colors(face_colors)[polygons, None]
    uvs = None
    if texture_names and "texcoord" in face.lengths:
        if not ((has_uv := face.lengths["texcoord"] == 2 * sizes) | (face.lengths["texcoord"] == 0)).all():
            raise ValueError("a face's texcoord list does not have two values per corner")
        corner_uvs = np.full((sizes.sum(), 2), np.nan)
        corner_uvs[np.repeat(has_uv, sizes)] = face.values["texcoord"].reshape(-1, 2)
        uvs = corner_uvs[corners]
    elif (vertex_uvs := vertex.stack_columns(UV_NAMES)) is not None:
        uvs = vertex_uvs[mesh.faces].astype(float)
    numbers = face.stack_columns((("texnumber",),))
    map_indices = np.zeros(len(polygons), int) if numbers is None else numbers[polygons, 0].astype(int)
    if texture_names and map_indices.max() >= len(texture_names):
        raise ValueError(f"a face uses texture {map_indices.max()}, but the header names {len(texture_names)}")
    return Appearance(colors, uvs, [TextureMap(name) for name in texture_names], map_indices)


def read_ply(path: Path, with_appearance: bool) -> tuple[Mesh, Appearance]:
    """Read a text or binary PLY file. A point cloud gives a mesh with no faces.

    Raises:
        ValueError: The file is malformed or truncated.
        InputError: Its header declares too many faces.
    """
    data = path.read_bytes()
    if b"ply" not in data[:8].lower() or not (header_end := _END_OF_HEADER.search(data)):
        raise ValueError("it has no complete PLY header")
    encoding, elements, texture_names = _parse_header(data[: header_end.start()].decode(errors="replace"))
    by_name = {element.name: element for element in elements}
    vertex, face = (by_name.get(name, _Element(name, 0)) for name in ("vertex", "face"))
    check_count(path, face.count, MAX_FACES, "faces")
    _read_body(encoding, elements, data[header_end.end() :])
    if (vertices := vertex.stack_columns((("x", "y", "z"),))) is None:
        raise ValueError("it has no vertex positions")
    if not face.lengths:
        return Mesh.from_arrays(vertices, np.zeros((0, 3))), Appearance()
    key = next(name for name in ("vertex_indices", "vertex_index", *face.lengths) if name in face.lengths)
    corners = triangulate_polygons(sizes := face.lengths[key])
    mesh = Mesh.from_arrays(vertices, face.values[key][corners])
    if not with_appearance:
        return mesh, Appearance()
    return mesh, _build_appearance(vertex, face, mesh, corners, sizes, texture_names)
