"""Parsing and formatting OBJ files, with vertices exactly as the file lists them.

Labels are stored by vertex index, so no vertex may be merged, split or dropped. The format is parsed here because the
libraries that guarantee this are slower, round positions to float32, or lack wheels for a supported platform.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hi4d_jax.io.appearance import scale_colors
from hi4d_jax.mesh.triangle_mesh import Mesh

# Only numeric statements end at "#", since names may contain it.
_STATEMENTS = {key: re.compile(rf"\n[ \t]*{key}(?!\S)([^#\n]*)") for key in ("v", "vt", "f")}
_STATEMENTS |= {key: re.compile(rf"\n[ \t]*{key}[ \t](.*)") for key in ("usemtl", "mtllib")}
# A backslash before a new statement is the end of a Windows path, not a line continuation.
_CONTINUATION = re.compile(r"\\[ \t]*\n(?![ \t]*(?:v[tnp]?|[fglops]|usemtl|mtllib)\s)")
_NO_INDEX = np.iinfo(np.int64).max


def _parse_columns(lines: list[str], columns: tuple[int, ...], noun: str) -> np.ndarray:
    if not all(map(str.strip, lines)):  # loadtxt would skip the line, which shifts every later index
        raise ValueError(f"a {noun} has no coordinates")
    return np.loadtxt(lines, usecols=columns, ndmin=2)


@dataclass(frozen=True)
class ObjDocument:
    """The text of an OBJ file, parsed on demand. The parsing methods raise ValueError for malformed statements."""

    text: str

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Join continued lines."""
        return cls("\n" + _CONTINUATION.sub(" ", text))

    def find_statements(self, key: str) -> list[str]:
        """Return the arguments of each statement with the keyword `key`."""
        return _STATEMENTS[key].findall(self.text)

    def count_preceding(self, key: str) -> np.ndarray:
        """Return the number of `key` statements before each polygon."""
        key_offsets, face_offsets = (
            [match.start() for match in _STATEMENTS[keyword].finditer(self.text)] for keyword in (key, "f")
        )
        return np.searchsorted(key_offsets, face_offsets)

    @cached_property
    def polygons(self) -> list[str]:
        """The arguments of each `f` statement."""
        return self.find_statements("f")

    def _triangulate_polygons(self, corners: str, key: str) -> tuple[np.ndarray, np.ndarray]:
        """Return (F, 3) triangle fans and each triangle's polygon. The invalid index 0 ends each polygon."""
        numbers = np.loadtxt([corners], np.int64, ndmin=1)
        ends = np.flatnonzero(numbers == 0)
        starts = np.r_[0, ends[:-1] + 1]
        if len(ends) != len(self.polygons) or (ends - starts < 3).any():
            raise ValueError("a face is truncated, or has the index 0")
        polygon = np.repeat(np.arange(len(ends)), ends - starts + 1)
        if (numbers < 0).any():  # relative to the last statement before the face
            numbers = np.where(numbers < 0, numbers + self.count_preceding(key)[polygon] + 1, numbers)
        position = np.arange(len(numbers))
        second = np.flatnonzero((position > starts[polygon]) & (position < ends[polygon] - 1))
        return numbers[np.c_[starts[polygon[second]], second, second + 1]] - 1, polygon[second]

    def parse_mesh(self) -> Mesh:
        """Return the triangulated mesh, which has no faces if the file is a point cloud."""
        if not (lines := self.find_statements("v")):
            raise ValueError("it has no vertices, or is not UTF-8 text")
        faces = np.zeros((0, 3))
        if self.polygons:
            faces = self._triangulate_polygons(re.sub(r"/\S*", "", " 0 ".join(self.polygons) + " 0"), "v")[0]
        return Mesh.from_arrays(_parse_columns(lines, (0, 1, 2), "vertex"), faces)

    def parse_colors(self) -> np.ndarray | None:
        """Return (V, 3) vertex colours from 0 to 255, if they follow the positions."""
        if len((lines := self.find_statements("v"))[0].split()) < 6:
            return None
        return scale_colors(_parse_columns(lines, (3, 4, 5), "vertex"))

    def parse_texture_corners(self) -> tuple[np.ndarray, np.ndarray, list[str]] | None:
        """Parse the texture coordinates, if there are any.

        Returns:
            The (F, 3, 2) coordinates, NaN where a corner has none; each triangle's (F,) material index; and the
            distinct material names, of which the first is "" for faces before any `usemtl`.
        """
        if not (lines := self.find_statements("vt")):
            return None
        tokens = (token.split("/") for token in (" /0 ".join(self.polygons) + " /0").split())
        indices = " ".join((token[1:] or [""])[0] or str(_NO_INDEX) for token in tokens)
        corners, polygon = self._triangulate_polygons(indices, "vt")
        has_uv = corners != _NO_INDEX - 1
        if corners.min() < 0 or corners[has_uv].max(initial=0) >= len(lines):
            raise ValueError("a face has a texture coordinate index out of range")
        uvs = np.r_[_parse_columns(lines, (0, 1), "texture vertex"), [[np.nan, np.nan]]][np.where(has_uv, corners, -1)]
        index_by_name = {"": 0}
        names = ["", *(name.strip() for name in self.find_statements("usemtl"))]
        material_indices = np.array([index_by_name.setdefault(name, len(index_by_name)) for name in names])
        return uvs, material_indices[self.count_preceding("usemtl")[polygon]], list(index_by_name)


def format_obj(
    mesh: Mesh, uvs: np.ndarray | None = None, colors: np.ndarray | None = None, library_name: str = ""
) -> str:
    """Format a mesh as the text of an OBJ file.

    Args:
        mesh: The geometry.
        uvs: (V, 2) texture coordinates.
        colors: (V, 3) vertex colours from 0 to 255.
        library_name: The MTL file that defines the material `atlas`. Used only with `uvs`.
    """

    def format_rows(pattern: str, values: np.ndarray) -> str:
        return pattern * len(values) % tuple(values.ravel().tolist())

    columns = mesh.vertices if colors is None else np.c_[mesh.vertices, colors / 255]
    text = format_rows("v" + " %.5f" * columns.shape[1] + "\n", columns)
    if uvs is None:
        return text + format_rows("f %d %d %d\n", mesh.faces + 1)
    faces = format_rows("f %d/%d %d/%d %d/%d\n", np.repeat(mesh.faces + 1, 2, axis=1))
    return f"mtllib {library_name}\n" + text + format_rows("vt %.6f %.6f\n", uvs) + "usemtl atlas\n" + faces
