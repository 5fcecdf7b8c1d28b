"""Capture without cameras: overlaps are compressed, narrow gaps are bridged, and each frame is meshed independently."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from hi4d_jax.geometry.union import compute_compressed_distance, compute_smooth_union
from hi4d_jax.mesh.isosurface import extract_isosurfaces
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.synthetic.components import extract_outer_surface

BRIDGE_WIDTH = 0.016  # metres
NOISE_STDDEV = 0.0003  # metres
GRID_MARGIN = 0.03  # metres


def simulate_capture(people: Sequence[Mesh], cell: float, rng: np.random.Generator) -> tuple[Mesh, list[Mesh]]:
    """Fuse the surfaces of several people into one scan.

    Args:
        people: Closed meshes, which may intersect.
        cell: The cell size of the meshing grid, in metres.
        rng: The source of the grid offset and the vertex noise.

    Returns:
        The fused scan, and the ground-truth surface of each person after compression by the others.
    """

    def compute_distance_fields(points: np.ndarray) -> np.ndarray:
        distances = np.array([person.compute_signed_distance(points, exact_within=5 * cell) for person in people])
        compressed = [
            compute_compressed_distance(distance, np.delete(distances, person, axis=0).min(0, initial=1))
            for person, distance in enumerate(distances)
        ]
        return np.array([reduce(lambda a, b: compute_smooth_union(a, b, BRIDGE_WIDTH), compressed), *compressed])

    vertices = concatenate_meshes(people).vertices
    lower, upper = vertices.min(0) - GRID_MARGIN - rng.uniform(0, cell, 3), vertices.max(0) + GRID_MARGIN
    scan, *truth = map(extract_outer_surface, extract_isosurfaces(compute_distance_fields, lower, upper, cell))
    scan = scan.apply_smoothing(1)
    return Mesh(scan.vertices + rng.normal(0, NOISE_STDDEV, scan.vertices.shape), scan.faces), truth
