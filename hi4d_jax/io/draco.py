"""Reading Draco meshes. The decoder allocates what the header claims, so the header is checked first."""

import io
from pathlib import Path

import DracoPy
import numpy as np

from hi4d_jax.io.appearance import Appearance, TextureMap, scale_colors
from hi4d_jax.io.assets import resolve_asset_path
from hi4d_jax.io.mesh_limits import check_count, compute_face_budget
from hi4d_jax.mesh.triangle_mesh import Mesh

HEADER_SIZE = 11
MESH_ENCODER, EDGEBREAKER_METHOD, METADATA_FLAG = 1, 1, 0x80
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")


def _read_byte(stream: io.BytesIO) -> int:
    if not (byte := stream.read(1)):
        raise ValueError("its Draco header is truncated")
    return byte[0]


def _read_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 35, 7):
        value |= ((byte := _read_byte(stream)) & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("its Draco header has an invalid count")


def _skip_metadata(stream: io.BytesIO) -> None:
    """Skip one metadata element: its name-value entries, and its named children."""
    pending_count = 1
    while pending_count:
        for _ in range(_read_varint(stream)):
            stream.seek(_read_byte(stream), io.SEEK_CUR)
            stream.seek(_read_varint(stream), io.SEEK_CUR)
        if pending_count := pending_count - 1 + _read_varint(stream):
            stream.seek(_read_byte(stream), io.SEEK_CUR)


def parse_draco_counts(data: bytes) -> tuple[int, int]:
    """Return the vertex and face counts that a Draco mesh's header claims.

    Raises:
        ValueError: The data is a point cloud, or not a Draco 2.2 bitstream or later.
    """
    if len(data) < HEADER_SIZE or data[:5] != b"DRACO" or (data[5], data[6]) < (2, 2):
        raise ValueError("it is not Draco data of bitstream version 2.2 or later")
    if data[7] != MESH_ENCODER:
        raise ValueError("it is a point cloud, with no faces")
    (stream := io.BytesIO(data)).seek(HEADER_SIZE)
    if data[10] & METADATA_FLAG:
        for _ in range(_read_varint(stream)):
            _read_varint(stream)  # the attribute's identifier
            _skip_metadata(stream)
        _skip_metadata(stream)
    if data[8] == EDGEBREAKER_METHOD:
        _read_byte(stream)  # the traversal type
        return _read_varint(stream), _read_varint(stream)
    face_count = _read_varint(stream)
    return _read_varint(stream), face_count


def read_draco(path: Path, with_appearance: bool) -> tuple[Mesh, Appearance]:
    """Read a .drc file, with vertices in decoding order.

    The format cannot reference a texture, so a mesh with texture coordinates gets the image with the same stem.
    """
    vertex_count, face_count = parse_draco_counts(data := path.read_bytes())
    check_count(path, face_count, budget := compute_face_budget(len(data)), "faces")
    check_count(path, vertex_count, 3 * budget, "vertices")
    decoded = DracoPy.decode(data)
    mesh = Mesh.from_arrays(decoded.points, np.reshape(getattr(decoded, "faces", ()), (-1, 3)))
    if not with_appearance:
        return mesh, Appearance()
    colors = None if decoded.colors is None else scale_colors(decoded.colors[:, :3])
    names = [name for suffix in IMAGE_SUFFIXES if resolve_asset_path(path, name := path.stem + suffix)]
    if decoded.tex_coord is None or (colors is not None and not names):
        return mesh, Appearance(colors)
    texture_map = TextureMap(names[0] if names else path.stem + IMAGE_SUFFIXES[0])
    return mesh, Appearance(colors, decoded.tex_coord[mesh.faces, :2].astype(float), [texture_map])
