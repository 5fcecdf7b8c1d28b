"""Textured meshes, and texture transfer from a scan to a person's mesh."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image
from trimesh.triangles import points_to_barycentric

from hi4d_jax.mesh.triangle_mesh import Mesh, normalize_vectors

MAX_COINCIDENT_DISTANCE = 0.001  # metres: a face this close to the scan is on it
MAX_VISIBLE_DISTANCE = 0.004  # metres: a face this close is on the scan if it is also parallel to it
MIN_NORMAL_COSINE = 0.7
HIDDEN_COLOR = (150, 150, 150)
PLACEHOLDER_SIZE = 8  # pixels

type WrapMode = Literal["repeat", "mirror", "clamp"]


@dataclass(frozen=True)
class TexturedMesh:
    """A mesh with an optional texture or vertex colours."""

    mesh: Mesh
    uvs: np.ndarray | None = None
    """(F, 3, 2) texture coordinates of each face corner, with V up."""
    texture: Image.Image | None = None
    colors: np.ndarray | None = None
    """(V, 3) vertex colours from 0 to 255."""

    def split_at_seams(self) -> tuple[Mesh, np.ndarray | None, np.ndarray]:
        """Duplicate the vertices on UV seams.

        Returns:
            The split mesh, its (V, 2) texture coordinates or None, and each vertex's (V,) index in `self.mesh`.
        """
        if self.uvs is None:
            return self.mesh, None, np.arange(len(self.mesh.vertices))
        corners = np.c_[self.mesh.faces.ravel(), self.uvs.reshape(-1, 2).round(6)]
        unique_corners, faces = np.unique(corners, axis=0, return_inverse=True)
        source = unique_corners[:, 0].astype(int)
        return Mesh(self.mesh.vertices[source], faces.reshape(-1, 3)), unique_corners[:, 1:], source

    def compute_vertex_colors(self) -> np.ndarray | None:
        """Return (V, 3) colours from 0 to 255, sampled from the texture if there is one, or None."""
        if self.uvs is None or self.texture is None:
            return self.colors
        size = np.array(self.texture.size)
        columns, rows = _convert_to_texels(self.uvs.reshape(-1, 2), size).clip(0, size - 1).astype(int).T
        texture = self.texture if self.texture.mode == "RGB" else self.texture.convert("RGB")
        colors = np.zeros((len(self.mesh.vertices), 3))
        colors[self.mesh.faces.ravel()] = np.asarray(texture)[rows, columns]
        return colors


def _convert_to_texels(uvs: np.ndarray, size: np.ndarray | tuple[int, int]) -> np.ndarray:
    """Convert (..., 2) coordinates with V up to continuous (column, row) positions in an image of `size`."""
    return (uvs * [1, -1] + [0, 1]) * size


def _convert_to_uvs(texels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return texels / size * [1, -1] + [0, 1]


def pack_atlas(
    textures: list[Image.Image], uvs: np.ndarray, texture_indices: np.ndarray
) -> tuple[np.ndarray, Image.Image]:
    """Pack textures side by side into one atlas.

    Args:
        textures: RGB images.
        uvs: (F, 3, 2) coordinates in each face's own texture.
        texture_indices: (F,) index of each face's texture.

    Returns:
        The (F, 3, 2) coordinates in the atlas, and the atlas.
    """
    sizes = np.array([texture.size for texture in textures])
    offsets = np.cumsum(sizes[:, 0]) - sizes[:, 0]
    atlas = Image.new("RGB", (int(sizes[:, 0].sum()), int(sizes[:, 1].max())), HIDDEN_COLOR)
    for texture, offset in zip(textures, offsets.tolist(), strict=True):
        atlas.paste(texture, (offset, 0))
    # Staying half a texel inside keeps bilinear filtering from reading the adjacent texture.
    face_sizes = sizes[texture_indices, None]
    texels = _convert_to_texels(uvs, face_sizes).clip(0.5, face_sizes - 0.5)
    texels[..., 0] += offsets[texture_indices, None]
    return _convert_to_uvs(texels, atlas.size), atlas


def shift_to_first_period(uvs: np.ndarray, wrap_modes: tuple[WrapMode, WrapMode]) -> np.ndarray:
    """Shift each face's (F, 3, 2) coordinates towards [0, 1] by whole periods, which does not change its colours."""
    periods = np.array([2 if mode == "mirror" else 1 for mode in wrap_modes])
    centers = uvs.mean(1, keepdims=True)
    needs_shift = ((centers < 0) | (centers > 1)) & [mode != "clamp" for mode in wrap_modes]
    return uvs - np.where(needs_shift, np.floor(centers / periods) * periods, 0)


def compute_texel_bounds(uvs: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the (2, 2) integer-valued corners of the box that holds an image of `size` and all of `uvs`.

    An overshoot of under half a texel is rounding, and is ignored.
    """
    texels = np.rint(_convert_to_texels(uvs.reshape(-1, 2), size))
    return np.array([texels.min(0, initial=0), np.maximum(texels.max(0), size)])


def extend_texture(
    texture: Image.Image, uvs: np.ndarray, wrap_modes: tuple[WrapMode, WrapMode]
) -> tuple[np.ndarray, Image.Image]:
    """Bake the wrap modes into a texture, since an atlas cannot wrap.

    Args:
        texture: An RGB image.
        uvs: (F, 3, 2) coordinates, which may lie outside [0, 1].
        wrap_modes: How the texture is sampled there, along U and V.

    Returns:
        The (F, 3, 2) coordinates in [0, 1], and the texture with the margins that they need.
    """
    lower, upper = compute_texel_bounds(uvs, texture.size).astype(int)
    if tuple(upper - lower) == texture.size:
        return uvs.clip(0, 1), texture
    indices = []
    for start, stop, size, mode in zip(lower, upper, texture.size, wrap_modes, strict=True):
        texels = np.arange(start, stop)
        mirrored = np.minimum(texels % (2 * size), (-1 - texels) % (2 * size))
        indices.append({"repeat": texels % size, "mirror": mirrored, "clamp": texels.clip(0, size - 1)}[mode])
    extended = Image.fromarray(np.asarray(texture).take(indices[1], axis=0).take(indices[0], axis=1))
    return _convert_to_uvs(_convert_to_texels(uvs, texture.size) - lower, extended.size).clip(0, 1), extended


def make_face_color_texture(colors: np.ndarray) -> tuple[np.ndarray, Image.Image]:
    """Return (F, 3, 2) coordinates and a square texture with one texel for each of the (F, 3) face colours."""
    side = int(np.ceil(np.sqrt(len(colors))))
    rows, columns = np.divmod(np.arange(len(colors)), side)
    pixels = np.zeros((side, side, 3), np.uint8)
    pixels[rows, columns] = np.rint(colors)
    uvs = _convert_to_uvs(np.c_[columns, rows] + 0.5, (side, side))
    return np.repeat(uvs[:, None], 3, axis=1), Image.fromarray(pixels)


def make_placeholder_texture() -> Image.Image:
    """Return a small image of HIDDEN_COLOR."""
    return Image.new("RGB", (PLACEHOLDER_SIZE, PLACEHOLDER_SIZE), HIDDEN_COLOR)


def transfer_texture(person: Mesh, scan: TexturedMesh) -> TexturedMesh:
    """Transfer the scan's texture or vertex colours to the faces of `person` that lie on the scan.

    Both meshes are in metres, in the same coordinate frame. Other faces get HIDDEN_COLOR.
    """
    if scan.uvs is None and scan.colors is None:
        return TexturedMesh(person)
    corners = person.vertices[person.faces]
    distance, face, _ = scan.mesh.find_closest_points(corners.mean(1))
    normal_cosine = np.abs(
        (normalize_vectors(person.face_vectors) * normalize_vectors(scan.mesh.face_vectors[face])).sum(1)
    )
    is_visible = (distance < MAX_COINCIDENT_DISTANCE) | (
        (distance < MAX_VISIBLE_DISTANCE) & (normal_cosine > MIN_NORMAL_COSINE)
    )
    source_faces = scan.mesh.faces[face[is_visible]]
    triangles = np.repeat(scan.mesh.vertices[source_faces], 3, axis=0)
    weights = (
        np.nan_to_num(points_to_barycentric(triangles, corners[is_visible].reshape(-1, 3))).clip(0, 1).reshape(-1, 3, 3)
    )
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-9)
    if scan.uvs is None or scan.texture is None:
        assert scan.colors is not None
        colors = np.full(person.vertices.shape, HIDDEN_COLOR, float)
        colors[person.faces[is_visible]] = weights @ scan.colors[source_faces]
        return TexturedMesh(person, colors=colors)
    uvs = np.full((len(face), 3, 2), 0.5)
    uvs[is_visible] = weights @ scan.uvs[face[is_visible]]
    return TexturedMesh(person, *pack_atlas([scan.texture, make_placeholder_texture()], uvs, (~is_visible).astype(int)))
