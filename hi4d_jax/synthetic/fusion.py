"""Depth map fusion: a truncated signed distance field (TSDF) where observed, and Poisson reconstruction elsewhere."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage

from hi4d_jax.mesh.isosurface import extract_isosurfaces
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.synthetic.components import extract_outer_surface
from hi4d_jax.synthetic.depth_maps import NO_SAMPLE, DepthMap

TRUNCATION_DISTANCE = 0.025  # metres along a ray
FULL_CONFIDENCE_WEIGHT = 0.5  # the TSDF weight above which the Poisson solution has no influence
POISSON_CELL = 0.02  # metres
POISSON_MARGIN = 0.12  # metres between the samples and the Dirichlet boundary
POISSON_SAMPLE_STRIDE = 3
INDICATOR_LEVEL = 0.42  # below 0.5, where the unobserved side of a convex part would be flattened
INDICATOR_SCALE = 0.06  # metres of signed distance for a unit change of the indicator function
CARVING_DISTANCE = 0.03  # metres outside the visual hull that reduce the indicator function by 1
MIN_CARVED_INDICATOR = 0.1  # nodes below this are far outside the surface already
MIN_SCAN_COMPONENT_VOLUME = 2e-4  # cubic metres


def integrate_tsdf(depth_maps: Sequence[DepthMap], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) weighted mean point-to-plane distance at (N, 3) points, and its (N,) weight, 0 if unobserved."""
    weighted_sum, total_weight = np.zeros((2, len(points)))
    for depth_map in depth_maps:
        samples = depth_map.sample_indices.take(depth_map.find_pixels(points))
        observed = np.flatnonzero(samples != NO_SAMPLE)
        samples = samples.take(observed)
        offsets = points.take(observed, axis=0) - depth_map.points.take(samples, axis=0)
        falloff = 1 - np.einsum("nd,nd->n", offsets, offsets) / TRUNCATION_DISTANCE**2
        near = np.flatnonzero(falloff > 0)
        observed, samples, offsets, falloff = (v.take(near, axis=0) for v in (observed, samples, offsets, falloff))
        weights = depth_map.cosines.take(samples) * falloff**2
        weighted_sum[observed] += weights * np.einsum("nd,nd->n", offsets, depth_map.normals.take(samples, axis=0))
        total_weight[observed] += weights
    return weighted_sum / total_weight.clip(1e-9), total_weight


def compute_hull_distance(depth_maps: Sequence[DepthMap], points: np.ndarray) -> np.ndarray:
    """Return the (N,) distance of (N, 3) points outside a robust visual hull, which ignores one outlying silhouette."""
    distances = [depth_map.silhouette_distances.take(depth_map.find_pixels(points)) for depth_map in depth_maps]
    return np.sort(distances, axis=0)[-2]


def _splat_values(coordinates: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Distribute (N,) values trilinearly from (N, 3) grid coordinates onto the nodes of a grid."""
    base = np.floor(coordinates).astype(int)
    x, y, z = (np.array([1 - fraction, fraction]) for fraction in (coordinates - base).T)
    weights = (values * x)[:, None, None] * y[:, None] * z
    corner_offsets = np.ravel_multi_index(tuple(np.indices((2, 2, 2))), shape)
    nodes = corner_offsets[..., None] + np.ravel_multi_index(tuple(base.T), shape)
    return np.bincount(nodes.ravel(), weights.ravel(), int(np.prod(shape))).reshape(shape)


def solve_indicator(coordinates: np.ndarray, area_vectors: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Solve the Poisson equation for the function that is 1 inside a sampled surface and 0 outside.

    It is harmonic away from the samples, so its level sets span holes smoothly. The floor, half a cell below the
    first layer along Y, is a Neumann boundary, so unobserved undersides extend to it. The others are Dirichlet.

    Args:
        coordinates: (N, 3) sample positions, in cells. They are at least one cell from the Dirichlet boundaries.
        area_vectors: (N, 3) outward normal times area, in square cells.
        shape: Node counts along X, Y and Z.
    """
    divergence = np.zeros(shape, np.float32)
    for axis, offset in enumerate(np.eye(3) / 2):  # each component lies on the edges along its axis
        component = _splat_values((coordinates - offset).clip(0), area_vectors[:, axis], shape)
        divergence += np.diff(component, axis=axis, prepend=0)
    # The DST-II along X and Z and the DCT-IV along Y diagonalize the Laplacian with these boundary conditions.
    frequencies = (np.pi * (np.arange(n) + shift) / n for n, shift in zip(shape, (1, 0.5, 1), strict=True))
    eigenvalues = sum(2 - 2 * np.cos(frequency) for frequency in np.ix_(*frequencies))
    spectrum = fft.dct(fft.dstn(divergence, axes=(0, 2)), type=4, axis=1) / eigenvalues
    return fft.idstn(fft.idct(spectrum, type=4, axis=1), axes=(0, 2))


def fuse_depth_maps(depth_maps: Sequence[DepthMap], floor_height: float, cell: float, rng: np.random.Generator) -> Mesh:
    """Reconstruct a closed surface, which bridges the gaps whose sides no camera observes.

    Args:
        depth_maps: One for each of at least two cameras.
        floor_height: The Y coordinate of the floor, in metres, at which the surface is clipped.
        cell: The cell size of the meshing grid, in metres.
        rng: The source of the grid offset.
    """
    samples, normals, footprints = (
        np.concatenate([getattr(depth_map, name)[::POISSON_SAMPLE_STRIDE] for depth_map in depth_maps])
        for name in ("points", "normals", "footprints")
    )
    # A pixel covers footprint / cosine, and cameras share a patch in proportion to their cosines.
    areas = POISSON_SAMPLE_STRIDE * footprints / integrate_tsdf(depth_maps, samples)[1]
    lower, upper = samples.min(0) - POISSON_MARGIN - rng.uniform(0, cell, 3), samples.max(0) + POISSON_MARGIN
    lower[1] = floor_height - cell * rng.uniform(0.5, 1.5)
    origin = np.array([lower[0], floor_height + POISSON_CELL / 2, lower[2]])
    shape = tuple(fft.next_fast_len(int(extent / POISSON_CELL) + 2, real=True) for extent in upper - origin)
    sample_coordinates = ((samples - origin) / POISSON_CELL).clip(0)
    indicator = solve_indicator(sample_coordinates, normals * areas[:, None] / POISSON_CELL**2, shape)
    is_candidate = indicator > MIN_CARVED_INDICATOR
    hull_distances = compute_hull_distance(depth_maps, origin + POISSON_CELL * np.argwhere(is_candidate))
    indicator[is_candidate] = (indicator[is_candidate] - hull_distances / CARVING_DISTANCE).clip(0)
    has_sample = np.zeros(shape, bool)
    has_sample[tuple(np.rint(sample_coordinates).astype(int).T)] = True
    is_near_sample = ndimage.maximum_filter(has_sample, 3)

    def compute_distance_field(points: np.ndarray) -> np.ndarray:
        coordinates = ((points - origin).T / POISSON_CELL).clip(0)
        distances = INDICATOR_SCALE * (INDICATOR_LEVEL - ndimage.map_coordinates(indicator, coordinates, order=1))
        nodes = np.ravel_multi_index(tuple(np.rint(coordinates).astype(int)), shape, mode="clip")
        near = np.flatnonzero(is_near_sample.take(nodes))
        tsdf, weights = integrate_tsdf(depth_maps, points.take(near, axis=0))
        confidence = (weights / FULL_CONFIDENCE_WEIGHT).clip(0, 1)
        distances[near] += confidence * (tsdf - distances[near])
        return np.maximum(distances, floor_height - points[:, 1])[None]

    (surface,) = extract_isosurfaces(compute_distance_field, lower, upper, cell)
    return extract_outer_surface(surface, MIN_SCAN_COMPONENT_VOLUME).apply_smoothing(2)
