"""One frame's preprocessed mesh: welded, oriented outwards, and classified into people, background and debris."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hi4d_jax.fitting.correspondences import ScanSamples, sample_scan
from hi4d_jax.mesh.cracks import weld_cracks
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.scan.background import find_floor_vertices

MIN_PERSON_AREA = 0.55  # square metres: a small child has more, and a ball or a bag less
WELD_TOLERANCE = 1e-6  # metres
MAX_STATIC_PROP_DISTANCE = 0.006  # metres


def weld_scan(raw: Mesh) -> tuple[Mesh, np.ndarray]:
    """Weld the seams and the cracks of a mesh in metres, and return it with the (V,) new index of each vertex."""
    mesh, seam_index = raw.weld_vertices(WELD_TOLERANCE)
    mesh, crack_index = weld_cracks(mesh)
    return mesh, crack_index[seam_index]


@dataclass(frozen=True)
class Scan:
    """A preprocessed scan, with the mapping from the vertices of its file."""

    mesh: Mesh
    """The welded mesh in internal coordinates, without the faces of the background."""
    file_index: np.ndarray
    """For each vertex of the file, its index in `mesh`."""
    file_faces: np.ndarray
    """(F, 3) faces of the file, which index the file's vertices."""
    pins: Mapping[int, int]
    """Labels fixed by the user, by vertex index in `mesh`."""
    background: np.ndarray
    """(V,) mask of the vertices of `mesh` on the floor or on props."""

    @classmethod
    def from_mesh(cls, raw: Mesh, pins: Mapping[int, int] | None = None, props: Sequence[Mesh] = ()) -> Self:
        """Weld a mesh, remove its background, and orient its faces outwards.

        Args:
            raw: The file's mesh, in internal coordinates.
            pins: Labels fixed by the user, by vertex index in `raw`.
            props: Objects that have the same position in every frame, in internal coordinates.
        """
        mesh, index = weld_scan(raw)
        welded_pins = {int(index[vertex]): person for vertex, person in (pins or {}).items()}
        background = find_floor_vertices(mesh)
        for prop in props:
            background |= prop.compute_distance(mesh.vertices, exact_within=0.1) < MAX_STATIC_PROP_DISTANCE
        scan = cls(mesh, index, raw.faces, welded_pins, np.zeros_like(background)).remove_background(background)
        if not scan.person_components or scan.people.volume >= 0:
            return scan
        return replace(scan, mesh=Mesh.from_arrays(scan.mesh.vertices, scan.mesh.faces[:, ::-1]))

    def remove_background(self, mask: np.ndarray) -> Self:
        """Add the vertices of a (V,) mask to the background, and drop their faces. Vertex indices do not change."""
        if not mask.any():
            return self
        mesh = Mesh(self.mesh.vertices, self.mesh.faces[~mask[self.mesh.faces].any(1)])
        return replace(self, mesh=mesh, background=self.background | mask)

    @cached_property
    def person_components(self) -> list[np.ndarray]:
        """A (V,) mask for each connected component that is large enough to be one or more people, largest first."""
        areas = np.bincount(self.mesh.vertex_components, self.mesh.vertex_areas)
        return [self.mesh.vertex_components == index for index in np.argsort(-areas)[: (areas > MIN_PERSON_AREA).sum()]]

    @cached_property
    def people(self) -> Mesh:
        """The union of `person_components`."""
        return self.mesh.extract_subset(np.any(self.person_components, axis=0))

    def draw_samples(self, count: int, detail: float) -> ScanSamples:
        """Sample the people's surface for fitting, and attach the pins. `sample_scan` describes the arguments."""
        pinned, labels = list(self.pins), np.array(list(self.pins.values()))
        pins = (self.mesh.vertices[pinned], self.mesh.vertex_normals[pinned], labels) if pinned else None
        return sample_scan(self.people, count, detail, pins)
