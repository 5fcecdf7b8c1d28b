"""The preview animation of a result: the fused scan beside an exploded view of its instances."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from hi4d_jax.annotate.palette import PERSON_COLORS, SCAN_COLOR
from hi4d_jax.mesh.triangle_mesh import Mesh, normalize_vectors
from hi4d_jax.rendering.shading import OrthographicView, render_meshes

EXPLODE_DISTANCE = 0.35  # metres by which the exploded view translates each instance from the group's centroid


def compute_explode_directions(people: Sequence[Mesh]) -> np.ndarray:
    """Return (people, 3) horizontal unit vectors from the group's centroid to each mesh, with +Y up.

    The vector of a single person is zero.
    """
    centers = np.array([person.center for person in people])
    return normalize_vectors((centers - centers.mean(0)) * [1, 0, 1])


def compute_principal_axis(centers: np.ndarray) -> np.ndarray:
    """Return the first principal axis of (people, 3) `centers` in the XZ plane, as a (3,) unit vector with x >= 0.

    People occlude each other least in a view perpendicular to it.
    """
    x, z = np.linalg.svd((centers - centers.mean(0))[:, [0, 2]])[2][0]
    return np.copysign(1, x) * np.array([x, 0, z])


class PreviewRenderer:
    """Renders every frame of a sequence at one scale and camera orientation. Inputs are in metres, with +Y up."""

    def __init__(self, bounds: np.ndarray, centers: np.ndarray, pixels: int = 360) -> None:
        """Choose a view that contains every frame.

        Args:
            bounds: (frames, 2, 3) minimum and maximum corners of each frame's bounding box.
            centers: (people, 3) positions. The camera faces their principal axis.
            pixels: The image height.
        """
        axis = compute_principal_axis(centers)
        self.yaw, self.image_height = 0.35 - float(np.arctan2(axis[2], axis[0])), pixels
        lower, upper = bounds[:, 0].min(0), bounds[:, 1].max(0)
        self.center_y, max_extent = (lower[1] + upper[1]) / 2, np.ptp(bounds, axis=1).max(0)
        self.view_width = max(max_extent[0], max_extent[2]) + 0.2
        self.view_height = max(upper[1] - lower[1], 0.6 * self.view_width) + 0.3

    def _render_panel(
        self, meshes: Sequence[Mesh], colors: Sequence[np.ndarray], center: np.ndarray, view_width: float
    ) -> np.ndarray:
        image_width = 2 * int(self.image_height * view_width / self.view_height / 2)  # video codecs need even sizes
        view = OrthographicView(center, self.view_height, self.yaw, (image_width, self.image_height))
        return render_meshes(meshes, colors, view)

    def render_frame(self, scan: Mesh, people: Sequence[Mesh]) -> np.ndarray:
        """Return a (height, width, 3) uint8 image of `scan` on the left and the exploded `people` on the right."""
        center = np.mean([person.center for person in people], axis=0) * [1, 0, 1] + [0, self.center_y, 0]
        exploded = [
            Mesh(person.vertices + EXPLODE_DISTANCE * direction, person.faces)
            for person, direction in zip(people, compute_explode_directions(people), strict=True)
        ]
        colors = list(PERSON_COLORS[: len(people)])
        left = self._render_panel([scan], [SCAN_COLOR], center, self.view_width)
        right = self._render_panel(exploded, colors, center, self.view_width + 2 * EXPLODE_DISTANCE)
        return np.hstack([left, right])


def save_gif(path: Path, images: Iterable[Image.Image], fps: float = 10) -> None:
    """Write one or more images as a looping GIF, each quantized to 128 colours."""
    first, *rest = (image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE) for image in images)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
