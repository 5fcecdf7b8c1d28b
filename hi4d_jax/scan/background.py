"""Detection of the background in a scan: the floor, and props that people hold."""

from collections.abc import Sequence

import numpy as np
from pykdtree.kdtree import KDTree

from hi4d_jax.mesh.triangle_mesh import Mesh

FLOOR_SEARCH_HEIGHT = 0.12  # metres above the lowest point
FLOOR_SAMPLE_COUNT = 1024
MIN_HORIZONTAL_COSINE = 0.9  # between a face's normal and the vertical
FLOOR_TOLERANCE = 0.008  # metres
MIN_FLOOR_AREA = 0.08  # square metres with no surface above them
COVER_RADIUS = 0.04  # metres in the ground plane
MIN_PROP_DISTANCE = 0.02  # metres from every body, for each vertex of a prop
MIN_PROP_PROTRUSION = 0.1  # metres from every body, for its furthest vertex
MAX_GRIP_FRACTION = 0.25  # the area where a prop joins people, over its exposed area
MIN_PROP_RADIUS = 0.075  # metres, thicker than a limb: 3 * volume / area, which is the radius for a sphere


def find_floor_vertices(mesh: Mesh) -> np.ndarray:
    """Find a horizontal surface at the bottom of a scan that has nothing above it.

    Soles and the backs of lying people are horizontal too, but are covered by the rest of the body.

    Args:
        mesh: A scan in internal coordinates.

    Returns:
        (V,) mask of the vertices up to `FLOOR_TOLERANCE` above the floor. It is all false if there is no floor.
    """
    heights, no_floor = mesh.vertices[:, 1], np.zeros(len(mesh.vertices), bool)
    min_height = heights[mesh.vertex_areas > 0].min()
    is_horizontal = np.abs(mesh.face_vectors[:, 1]) > MIN_HORIZONTAL_COSINE * mesh.face_areas
    is_low = heights[mesh.faces[:, 0]] < min_height + FLOOR_SEARCH_HEIGHT
    candidates = Mesh(mesh.vertices, mesh.faces[is_horizontal & is_low])
    if candidates.area < MIN_FLOOR_AREA:
        return no_floor
    points = candidates.sample_surface(FLOOR_SAMPLE_COUNT, np.random.default_rng(0))[0]
    height_differences = points[:, 1, None] - points[:, 1]
    coplanar_counts = (np.abs(height_differences) < FLOOR_TOLERANCE / 2).sum(1)
    # A solid floor has two such planes, and people stand on the upper one.
    floor_height = points[coplanar_counts > 0.6 * coplanar_counts.max(), 1].max()
    points = points[np.abs(points[:, 1] - floor_height) < FLOOR_TOLERANCE]
    above = mesh.vertices[heights > floor_height + 3 * FLOOR_TOLERANCE]
    if not len(above):
        return no_floor
    is_uncovered = KDTree(above[:, [0, 2]].copy()).query(points[:, [0, 2]].copy())[0] > COVER_RADIUS
    if candidates.area * is_uncovered.sum() / FLOOR_SAMPLE_COUNT < MIN_FLOOR_AREA:
        return no_floor
    return heights < np.median(points[is_uncovered, 1]) + FLOOR_TOLERANCE


def find_held_props(mesh: Mesh, fit_distance: np.ndarray, models: Sequence[Mesh]) -> np.ndarray:
    """Find bulky regions of a scan that protrude from every fitted model.

    Clothes protrude too, but have a wide attachment or enclose the body. A limb that a model missed is too thin.

    Args:
        mesh: A scan in internal coordinates.
        fit_distance: (V,) distance from each vertex to the nearest model, in metres.
        models: The posed bodies or avatars.

    Returns:
        (V,) mask of the vertices on props.
    """
    is_prop = np.zeros(len(fit_distance), bool)
    if fit_distance.max() < MIN_PROP_PROTRUSION:
        return is_prop
    outliers = Mesh(mesh.vertices, mesh.faces[(fit_distance[mesh.faces] > MIN_PROP_DISTANCE).all(1)])
    is_protruding = (fit_distance > MIN_PROP_PROTRUSION) & (outliers.vertex_areas > 0)
    for component in np.unique(outliers.vertex_components[is_protruding]):
        region = outliers.vertex_components == component
        exposed = outliers.extract_subset(region)
        solid = exposed.fill_holes()
        is_bulky = (
            3 * solid.volume > MIN_PROP_RADIUS * solid.area and solid.area < (1 + MAX_GRIP_FRACTION) * exposed.area
        )
        if is_bulky and all(solid.contains_points(model.vertices[::16]).mean() < 0.02 for model in models):
            is_prop |= region
    return is_prop
