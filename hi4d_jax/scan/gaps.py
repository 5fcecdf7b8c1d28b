"""How well scans resolve narrow gaps, which shows how sparse their rig is before any avatar is fitted.

Where two convex surfaces meet, as in an armpit, each width of gap has about the same area. A sparse rig closes the
narrow ones.
"""

from collections.abc import Sequence

import numpy as np

from hi4d_jax.mesh.triangle_mesh import Mesh, normalize_vectors

RAY_COUNT = 12_000  # for each scan
RAY_OFFSET = 1e-4  # metres, so that a ray does not hit its own face
MAX_FACING_COSINE = -0.5  # between the normals on the two sides of a gap
NARROW_GAPS, WIDE_GAPS = (0.01, 0.03), (0.04, 0.08)  # metres
PRIOR_RAY_COUNT = 20  # of narrow gaps, so that scans with few gaps count as dense
DENSITY_RATIO_RANGE = (0.38, 0.62)  # of narrow to wide gaps, at which the sparsity is 1 and 0


def measure_gaps(mesh: Mesh) -> np.ndarray:
    """Return the widths, in metres, of the gaps that rays along the normals of an outward-facing `mesh` cross."""
    points, faces = mesh.sample_surface(RAY_COUNT, np.random.default_rng(0))
    normals = normalize_vectors(mesh.face_vectors[faces])
    hit_faces, distances = mesh.cast_rays(points + RAY_OFFSET * normals, normals, WIDE_GAPS[1])
    cosines = np.einsum("nd,nd->n", normalize_vectors(mesh.face_vectors[hit_faces]), normals)
    return distances[(hit_faces >= 0) & (cosines < MAX_FACING_COSINE)]


def estimate_sparsity(measurements: Sequence[np.ndarray]) -> float:
    """From `measure_gaps` of some scans, return 0 if narrow gaps are as common as wide ones, and 1 if they are rare."""
    gaps = np.concatenate(measurements)
    prior_density = PRIOR_RAY_COUNT / np.ptp(NARROW_GAPS)
    narrow, wide = (
        ((gaps > low) & (gaps < high)).sum() / (high - low) + prior_density for low, high in (NARROW_GAPS, WIDE_GAPS)
    )
    return float(np.interp(narrow / wide, DENSITY_RATIO_RANGE, (1, 0)))
