"""Soft-tissue contact: where people intersect, the thicker part is indented and the thinner part keeps its shape."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import ndimage

from hi4d_jax.mesh.isosurface import run_marching_cubes
from hi4d_jax.mesh.raster import VoxelizedMesh
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.synthetic.components import extract_outer_surface

THICKNESS_CELL = 0.02  # metres
THICKNESS_WINDOW = 7  # cells: the side of the cube that is searched for the deepest interior node
MIN_HALF_THICKNESS = 0.01  # metres, for parts that contain no node
CONTACT_CLEARANCE = 0.0005  # metres between compressed surfaces, which are triangulated independently


def _voxelize_interior(mesh: Mesh, lower: np.ndarray, upper: np.ndarray, cell: float) -> np.ndarray:
    """Return the (X, Y, Z) mask of the nodes `lower + cell * (i, j, k)` that are inside `mesh`."""
    shape = tuple(np.ceil((upper - lower) / cell).astype(int) + 1)
    return np.ascontiguousarray(VoxelizedMesh(mesh, lower, cell, shape).winding_numbers.T > 0)


def _find_boundary_nodes(is_inside: np.ndarray) -> np.ndarray:
    """Return the mask of both endpoints of every grid edge that crosses the surface."""
    is_boundary = np.zeros_like(is_inside)
    for axis in range(3):
        crosses, view = np.diff(is_inside, axis=axis).swapaxes(0, axis), is_boundary.swapaxes(0, axis)
        view[1:] |= crosses
        view[:-1] |= crosses
    return is_boundary


def compute_half_thickness(mesh: Mesh, points: np.ndarray) -> np.ndarray:
    """Return the (N,) greatest interior depth near each of (N, 3) points: about 1 cm at a hand and 7 cm at a torso."""
    lower, upper = mesh.vertices.min(0) - THICKNESS_CELL, mesh.vertices.max(0) + THICKNESS_CELL
    is_inside = _voxelize_interior(mesh, lower, upper, THICKNESS_CELL)
    # On average, the surface lies half a cell before the nearest exterior node.
    depth = THICKNESS_CELL * (ndimage.distance_transform_edt(is_inside) - 0.5)
    max_depth = ndimage.maximum_filter(depth, THICKNESS_WINDOW).clip(MIN_HALF_THICKNESS)
    return ndimage.map_coordinates(max_depth, (points - lower).T / THICKNESS_CELL, order=1, mode="nearest")


def compress_people(people: Sequence[Mesh], cell: float, rng: np.random.Generator) -> list[Mesh]:
    """Resolve the intersections between people. Two parts share a penetration as the squares of their thicknesses.

    Args:
        people: Closed meshes, which may intersect themselves and each other.
        cell: The cell size of the meshing grid, in metres.
        rng: The source of the grid offset.

    Returns:
        The closed outer surface of each person. No two overlap.
    """
    vertices = concatenate_meshes(people).vertices
    lower, upper = vertices.min(0) - cell * rng.uniform(1, 2, 3), vertices.max(0) + cell
    interiors = [_voxelize_interior(person, lower, upper, cell) for person in people]
    boundaries = [_find_boundary_nodes(is_inside) for is_inside in interiors]

    def compute_node_distances(person: int, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = lower + cell * np.stack(np.unravel_index(np.flatnonzero(mask), mask.shape), axis=1)
        return points, np.where(interiors[person][mask], -1, 1) * people[person].compute_distance(points)

    # Marching cubes interpolates only along edges that cross the surface, so the other nodes need only a sign.
    fields = [np.where(is_inside, np.float32(-cell), np.float32(cell)) for is_inside in interiors]
    for person, is_boundary in enumerate(boundaries):
        fields[person][is_boundary] = compute_node_distances(person, is_boundary)[1]

    for first, second in combinations(range(len(people)), 2):
        is_shared = (interiors[first] | boundaries[first]) & (interiors[second] | boundaries[second])
        if not is_shared.any():
            continue
        points, first_distance = compute_node_distances(first, is_shared)
        _, second_distance = compute_node_distances(second, is_shared)
        first_compliance, second_compliance = (compute_half_thickness(people[i], points) ** 2 for i in (first, second))
        first_share = first_compliance / (first_compliance + second_compliance)
        # The signed distance to the contact surface, negative on the side of the first person.
        interface = (1 - first_share) * first_distance - first_share * second_distance
        for index, distance in ((first, interface), (second, -interface)):
            fields[index][is_shared] = np.maximum(fields[index][is_shared], distance + CONTACT_CLEARANCE / 2)

    instances = []
    for mesh, field in zip(people, fields, strict=True):
        start = np.floor((mesh.vertices.min(0) - lower) / cell).astype(int)
        stop = np.ceil((mesh.vertices.max(0) - lower) / cell).astype(int) + 1
        cropped_field = field[tuple(map(slice, start, stop))]
        instances.append(extract_outer_surface(run_marching_cubes(cropped_field, lower + cell * start, cell)))
    return instances
