"""Tests of whether scans have the size of people in a given unit."""

from collections.abc import Sequence

import numpy as np

from hi4d_jax.mesh.triangle_mesh import Mesh, compute_lengths
from hi4d_jax.scan.body_estimate import BodyEstimator
from hi4d_jax.scan.orientation import UP_VECTORS, Foreground, compute_extent

MIN_SCAN_EXTENT, MAX_SCAN_EXTENT = 0.5, 100.0  # metres: the longest side of the whole scan, with its floor
MIN_ADULT_AREA = 1.0  # square metres: less is a small child, or an adult at another scale
TYPICAL_ADULT_AREA = 2.0  # square metres
MAX_GROUP_AREA = 20.0  # square metres: eight large people
MAX_STATURE = 2.3  # metres
MIN_OVERSIZED_AREA = 2.9  # square metres: a slim adult who is scaled to MAX_STATURE
MAX_THICKNESS = 0.055  # metres of volume over area: clothed people, alone or fused, have 0.039 to 0.048
MAX_SINGLE_PERSON_FIT_MM = 24.0  # one person in a skirt has 19 mm, and two who are shrunk to one's area over 30 mm
MIN_SHELL_OPENNESS = 0.3  # projected area of the openings over surface area: 0 if closed, and 0.5 for a hemisphere


def is_plausible_unit(raw: Mesh, unit: float) -> bool:
    """Return whether the bounding box of `raw` could hold people, at `unit` metres per source unit."""
    return MIN_SCAN_EXTENT < unit * compute_extent(raw).max() < MAX_SCAN_EXTENT


def has_adult_area(frame: Foreground) -> bool:
    """Return whether the largest component has the area of one to eight adults."""
    return MIN_ADULT_AREA < max((component.area for component in frame.components), default=0) < MAX_GROUP_AREA


def is_oversized(frames: Sequence[Foreground], estimate_body: BodyEstimator) -> bool:
    """Return whether the people are larger than life.

    An enlarged adult has the height and the area of one person who lifts another, but is thicker and fits one body.

    Args:
        frames: A few frames, of which at least one satisfies `has_adult_area`.
        estimate_body: Called at most once, and only if no component has the size of one real person.
    """
    components = [component for frame in frames for component in frame.components if component.area > MIN_ADULT_AREA]
    longest = max(components, key=lambda component: compute_extent(component).max())
    if min(component.area for component in components) < MIN_OVERSIZED_AREA:
        return False
    if compute_extent(longest).max() < MAX_STATURE:
        return False
    if all(abs(solid.volume) > MAX_THICKNESS * solid.area for solid in map(Mesh.fill_holes, components)):
        return True
    scale = np.sqrt(TYPICAL_ADULT_AREA / longest.area)
    body = estimate_body(Mesh(scale * longest.vertices, longest.faces))
    return bool(body.fit_mm < MAX_SINGLE_PERSON_FIT_MM and body.stature / scale > MAX_STATURE)


def is_normalized(raw: Mesh, floor_axes: Sequence[str] = ()) -> bool:
    """Return whether a scan was scaled to fit a cube of side 1 or 2, or the unit sphere.

    A floor often has such a round size in metres, so a side that lies along a floor of `floor_axes` does not count.
    """
    vertices = raw.vertices[raw.vertex_areas > 0]
    low, high = vertices.min(0), vertices.max(0)
    axis = np.argmax(high - low)
    if any(UP_VECTORS[up][axis] == 0 for up in floor_axes):
        return False
    fits_cube = any(np.allclose((low[axis], high[axis]), ends, atol=1e-3) for ends in ((0, 1), (-0.5, 0.5), (-1, 1)))
    return fits_cube or abs(compute_lengths(vertices).max() - 1) < 1e-5


def is_open_shell(mesh: Mesh) -> bool:
    """Return whether a surface mostly faces one way, as a scan from one side does."""
    return bool(compute_lengths(mesh.face_vectors.sum(0)) > MIN_SHELL_OPENNESS * mesh.area)
