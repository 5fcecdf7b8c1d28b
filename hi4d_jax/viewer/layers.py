"""The viewer's layers of one frame, as coloured meshes in metres with +Y up."""

import logging
from dataclasses import dataclass
from functools import cached_property

import igl
import numpy as np

from hi4d_jax.annotate.contact import find_instance_contact
from hi4d_jax.annotate.palette import LABEL_COLORS, PERSON_COLORS, SCAN_COLOR, WARNING_COLOR, apply_heat_colormap
from hi4d_jax.body.model import Body
from hi4d_jax.errors import InputError
from hi4d_jax.io.textured import read_textured_mesh
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.rendering.preview import compute_explode_directions
from hi4d_jax.results.result import Result

SCAN_LAYERS = ("scan", "labels", "confidence")
PERSON_LAYERS = ("instances", "bodies", "contact")


@dataclass(frozen=True)
class ColoredMesh:
    """One mesh of a layer."""

    mesh: Mesh
    colors: np.ndarray
    """A (3,) sRGB colour or (vertices, 3) colours, from 0 to 255."""
    explode_direction: np.ndarray
    """(3,) unit vector along which the exploded view translates the mesh. Zero for the scan."""


@dataclass(frozen=True)
class FrameLayers:
    """Loads the layers of one frame of a result on demand."""

    result: Result
    frame: int
    body_model: Body

    @cached_property
    def scan(self) -> Mesh:
        """The fused scan, with the vertex order of its file."""
        return self.result.world.mesh_to_internal(self.result.scan(self.frame))

    @cached_property
    def instances(self) -> list[Mesh]:
        """One mesh per person."""
        return [self.result.world.mesh_to_internal(mesh) for mesh in self.result.instances(self.frame)]

    def _compute_scan_colors(self, layer: str) -> np.ndarray:
        if layer == "scan":
            scan = self.scan
            try:
                vertex_colors = read_textured_mesh(self.result.clip.files[self.frame], scan).compute_vertex_colors()
            except InputError as error:
                logging.getLogger("hi4d_jax").warning("Drawing the scan without its texture. %s", error)
                return SCAN_COLOR
            return SCAN_COLOR if vertex_colors is None else vertex_colors
        labels = self.result.labels(self.frame)
        if layer == "labels":
            return LABEL_COLORS[labels["vertices_mask"]]
        return apply_heat_colormap((1 - labels.get("confidence", np.ones(1))) ** 2 * (labels["vertices_mask"] >= 0))

    def load_layer(self, layer: str) -> list[ColoredMesh]:
        """Return the scan for a `layer` in `SCAN_LAYERS`, or one mesh per person for one in `PERSON_LAYERS`.

        Raises:
            InputError: If a file of the frame cannot be read.
        """
        if layer in SCAN_LAYERS:
            return [ColoredMesh(self.scan, self._compute_scan_colors(layer), np.zeros(3))]
        meshes, colors = self.instances, list(PERSON_COLORS)
        if layer == "bodies":
            body_meshes = self.result.load_body_meshes(self.frame, self.body_model)
            meshes = [self.result.world.mesh_to_internal(mesh) for mesh in body_meshes]
        if layer == "contact":
            contact_masks = [contact.partner_vertex[:, None] > 0 for contact in find_instance_contact(meshes)]
            colors = [np.where(mask, WARNING_COLOR, color) for mask, color in zip(contact_masks, colors, strict=False)]
        directions = compute_explode_directions(self.instances)
        return [ColoredMesh(*args) for args in zip(meshes, colors, directions, strict=False)]

    def pick_vertex(self, origin: np.ndarray, direction: np.ndarray) -> int | None:
        """Return the index of the scan vertex nearest to a ray's first intersection, or None if the ray misses.

        Args:
            origin: (3,) origin of the ray.
            direction: (3,) direction of the ray.
        """
        if not (hits := igl.ray_mesh_intersect(origin, direction, self.scan.vertices, self.scan.faces, first=True)):
            return None
        face_index, ray_parameter = hits[0][:2]
        corners = self.scan.faces[face_index]
        offsets = self.scan.vertices[corners] - origin - ray_parameter * direction
        return int(corners[np.linalg.norm(offsets, axis=1).argmin()])
