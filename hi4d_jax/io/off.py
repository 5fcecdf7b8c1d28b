"""Parsing OFF files. Unlike trimesh's reader, this one detects truncation and keeps vertex colours."""

import re

import numpy as np

from hi4d_jax.io.appearance import Appearance, scale_colors
from hi4d_jax.io.polygons import triangulate_polygons
from hi4d_jax.mesh.triangle_mesh import Mesh

_HEADER = re.compile(r"\s*(?:ST)?(C?N?|NC)OFF\s*(\d+)[ \t]+(\d+).*")


def parse_off(text: str, with_appearance: bool) -> tuple[Mesh, Appearance]:
    """Parse an OFF, COFF, NOFF or CNOFF file.

    Raises:
        ValueError: The file is malformed or truncated.
    """
    if not (header := _HEADER.match(text := re.sub("#.*", "", text))):
        raise ValueError("it has no OFF header with vertex and face counts")
    flags, vertex_count, face_count = header[1], int(header[2]), int(header[3])
    lines = [line for line in text[header.end() :].split("\n") if line.strip()]
    if not vertex_count or len(lines) < vertex_count + face_count:
        raise ValueError(f"it does not have the {vertex_count:,} vertices and {face_count:,} faces of its header")
    sizes, indices = list[int](), list[int]()
    for line in lines[vertex_count : vertex_count + face_count]:
        size, *tokens = line.split()
        if not 0 <= int(size) <= len(tokens):
            raise ValueError("a face is truncated")
        sizes.append(int(size))
        indices += (min(max(int(token), -1), vertex_count) for token in tokens[: sizes[-1]])  # stays within int64
    faces = np.array(indices, np.int64)[triangulate_polygons(np.array(sizes, np.int64))]
    mesh = Mesh.from_arrays(np.loadtxt(lines[:vertex_count], usecols=(0, 1, 2), ndmin=2), faces)
    if not with_appearance or "C" not in flags:
        return mesh, Appearance()
    columns = (6, 7, 8) if "N" in flags else (3, 4, 5)
    return mesh, Appearance(scale_colors(np.loadtxt(lines[:vertex_count], usecols=columns, ndmin=2)))
