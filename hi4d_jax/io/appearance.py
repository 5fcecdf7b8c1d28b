"""A mesh file's textures and colours, independent of its format, and their conversion to one atlas."""

import io
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from hi4d_jax.io.assets import require_asset_path, resolve_asset_path
from hi4d_jax.mesh.texture import (
    TexturedMesh,
    WrapMode,
    compute_texel_bounds,
    extend_texture,
    make_face_color_texture,
    make_placeholder_texture,
    pack_atlas,
    shift_to_first_period,
)
from hi4d_jax.mesh.triangle_mesh import Mesh

IMAGE_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "PPM", "DDS", "GIF", "TGA")
MIN_PIXEL_BUDGET = 8192 * 9000  # one 8K texture with margins, however well it is compressed
MAX_PIXELS_PER_BYTE = 50
MAX_ATLAS_PIXELS = 2**29
MAX_TEXTURE_SIDE = 2**16  # pixels, including repeats within one face
MAX_TILE_COUNT = 100
WHITE_EXTREMA = ((255, 255),) * 3

_TILE_TOKEN = re.compile(r"<UDIM>|<UVTILE>|%\(UDIM\)d", re.IGNORECASE)
_FIRST_TILE = re.compile(r"(?<=[._])1001(?=\.\w+$)")


@dataclass(frozen=True)
class TextureMap:
    """A reference to an image, and how it is sampled outside [0, 1]."""

    name: str
    """The file name as the mesh gives it, or a label for an embedded image."""
    subdirectory: str = ""
    data: bytes | None = None
    """The encoded image, if it is embedded."""
    wrap_modes: tuple[WrapMode, WrapMode] = ("repeat", "repeat")


@dataclass(frozen=True)
class Appearance:
    """What a file says of its faces' colours. No image has been opened."""

    colors: np.ndarray | None = None
    """(V, 3) from 0 to 255."""
    uvs: np.ndarray | None = None
    """(F, 3, 2), with V up and texture transforms applied. NaN where a face has none."""
    maps: Sequence[TextureMap] = ()
    map_indices: np.ndarray | int = 0
    """(F,) index into `maps`, or -1 for a face with no texture."""


def scale_colors(values: np.ndarray) -> np.ndarray:
    """Convert colours to the range 0 to 255, from 16-bit integers, or from floats that do not exceed 1."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0)
        scale = 255.0 if values.max(initial=0) <= 1 else 1.0
    else:
        scale = 1 / 257 if values.max(initial=0) > 255 else 1.0
    return (values.astype(float) * scale).clip(0, 255)


def _split_tiles(path: Path, texture_map: TextureMap, uvs: np.ndarray) -> list[tuple[TextureMap, np.ndarray]]:
    """Return each UDIM tile's map and face mask, or `texture_map` with all faces if it is not tiled."""
    name, untiled = texture_map.name, [(texture_map, np.ones(len(uvs), bool))]
    # Image sequences start at frame 1001 too, but then the mesh has that number.
    token = _TILE_TOKEN.search(name) or (
        None if "1001" in f"{path.parent.name}/{path.stem}" else _FIRST_TILE.search(name)
    )
    if texture_map.data is not None or not token:
        return untiled
    tiles, tile_indices = np.unique(np.floor(uvs.mean(1)), axis=0, return_inverse=True)
    if len(tiles) > MAX_TILE_COUNT:
        raise ValueError(f"{name} has {len(tiles)} tiles, and the limit is {MAX_TILE_COUNT}")
    is_uv_tile = token[0].upper() == "<UVTILE>"
    labels = [f"u{u + 1:.0f}_v{v + 1:.0f}" if is_uv_tile else f"{1001 + u + 10 * v:.0f}" for u, v in tiles]
    names = [name[: token.start()] + label + name[token.end() :] for label in labels]
    subdirectory = texture_map.subdirectory
    if token[0] == "1001" and not any(resolve_asset_path(path, tile, subdirectory) for tile in set(names) - {name}):
        return untiled
    return [(TextureMap(tile, subdirectory), tile_indices.ravel() == index) for index, tile in enumerate(names)]


def _load_textures(path: Path, maps: list[TextureMap], uv_sets: list[np.ndarray]) -> list[Image.Image]:
    """Decode each map's image, after checking from the headers that the atlas is within the pixel budget."""
    with ExitStack() as stack:
        images, byte_counts, width, height = [], {}, 0.0, 0.0
        try:
            for texture_map, uvs in zip(maps, uv_sets, strict=True):
                source: bytes | Path | None = texture_map.data
                if source is None:
                    source = require_asset_path(path, texture_map.name, texture_map.subdirectory)
                byte_counts[source] = len(source) if isinstance(source, bytes) else source.stat().st_size
                stream = io.BytesIO(source) if isinstance(source, bytes) else stack.enter_context(source.open("rb"))
                images.append(Image.open(stream, formats=IMAGE_FORMATS))
                extent = np.maximum(np.ptp(compute_texel_bounds(uvs, images[-1].size), axis=0), images[-1].size)
                if extent.max() > MAX_TEXTURE_SIDE:
                    raise ValueError(
                        f"faces span {extent.max():.0f} pixels of {texture_map.name}, "
                        f"and the limit is {MAX_TEXTURE_SIDE}"
                    )
                width, height = width + extent[0], max(height, extent[1])
            budget = min(max(MIN_PIXEL_BUDGET, MAX_PIXELS_PER_BYTE * sum(byte_counts.values())), MAX_ATLAS_PIXELS)
            if width * height > budget:
                raise ValueError(
                    f"with {texture_map.name}, the atlas has {width:.0f} x {height:.0f} pixels, and the limit for "
                    f"images of this file size is {budget:,} pixels. Downscale the textures"
                )
            for texture_map, image in zip(maps, images, strict=True):  # noqa: B007 (the error names the map)
                image.load()
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:  # Pillow's errors for corrupt files
            raise ValueError(f"{texture_map.name} cannot be decoded ({error})") from error
    return [image if image.mode == "RGB" else image.convert("RGB") for image in images]


def apply_appearance(path: Path, mesh: Mesh, appearance: Appearance) -> TexturedMesh:
    """Load the images that faces use, and pack them into one texture with coordinates in [0, 1].

    A face with no texture gets its vertex colours if there are any, and HIDDEN_COLOR otherwise.

    Args:
        path: The mesh file, relative to which images are resolved.
        mesh: A mesh with that file's vertices and faces.
        appearance: What that file specifies.

    Raises:
        ValueError: An image is missing, corrupt or too large.
    """
    if (uvs := appearance.uvs) is None or not appearance.maps:
        return TexturedMesh(mesh, colors=appearance.colors)
    if len(uvs) != len(mesh.faces):
        raise ValueError(f"it has texture coordinates for {len(uvs)} triangles, but {len(mesh.faces)} triangles")
    map_indices = np.where(np.isfinite(uvs).all((1, 2)), appearance.map_indices, -1)
    faces_by_map: dict[TextureMap, list[np.ndarray]] = {}
    for index in np.unique(map_indices[map_indices >= 0]):
        faces = np.flatnonzero(map_indices == index)
        for tile_map, mask in _split_tiles(path, appearance.maps[index], uvs[faces]):
            faces_by_map.setdefault(tile_map, []).append(faces[mask])
    maps, face_sets = list(faces_by_map), [np.concatenate(sets) for sets in faces_by_map.values()]
    uv_sets = [shift_to_first_period(uvs[faces], item.wrap_modes) for item, faces in zip(maps, face_sets, strict=True)]
    images = _load_textures(path, maps, uv_sets)
    # Exporters attach a white image to a vertex-coloured mesh when its material needs one.
    if not images or (appearance.colors is not None and all(image.getextrema() == WHITE_EXTREMA for image in images)):
        return TexturedMesh(mesh, colors=appearance.colors)

    textures, local_uvs, texture_indices = [], np.full(uvs.shape, 0.5), np.full(len(uvs), len(images))
    for index, (texture_map, faces) in enumerate(zip(maps, face_sets, strict=True)):
        local_uvs[faces], texture = extend_texture(images[index], uv_sets[index], texture_map.wrap_modes)
        texture_indices[faces] = index
        textures.append(texture)
    if (is_untextured := map_indices < 0).any():
        texture = make_placeholder_texture()
        if appearance.colors is not None:
            face_colors = appearance.colors[mesh.faces[is_untextured]].mean(1)
            local_uvs[is_untextured], texture = make_face_color_texture(face_colors)
        textures.append(texture)
    if len(textures) == 1:
        return TexturedMesh(mesh, local_uvs, textures[0])
    return TexturedMesh(mesh, *pack_atlas(textures, local_uvs, texture_indices))
