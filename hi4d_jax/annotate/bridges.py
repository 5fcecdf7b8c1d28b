"""What the bridges between people show about how a scan was made."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hi4d_jax.annotate.labels import Labels
from hi4d_jax.mesh.triangle_mesh import Mesh

SEAM_VERTEX_TOLERANCE = 0.006  # metres by which the distances of a seam vertex to two people may differ
MAX_SEAM_DISTANCE = 0.08  # metres from the avatars
UNIFORM_SPREAD_RANGE = (0.007, 0.009)  # metres of spread at which the compliance contrast is 0 and 1


@dataclass(frozen=True)
class CaptureModel:
    """How the cut treats a clip's scans. The default is fusion by eq. 6, with people who give way equally."""

    sparsity: float = 0.0
    """`RigState.sparsity`, from 0 to 1."""
    compliance_contrast: float = 0.0
    """From 0, where people give way equally, to 1, where thick parts give way and thin ones hold."""


def measure_bridge_spread(scan: Mesh, labels: Labels) -> tuple[float, float]:
    """Return the metres between the 10th and 90th percentile of the gap under the labels' seam, and the seam's area."""
    first, second = labels.fit_distance, labels.second_distance
    is_seam = (second - first < SEAM_VERTEX_TOLERANCE) & (first < MAX_SEAM_DISTANCE) & (scan.vertex_areas > 0)
    if not is_seam.any():
        return 0.0, 0.0
    areas = scan.vertex_areas[is_seam]
    low, high = np.quantile((first + second)[is_seam], (0.1, 0.9), weights=areas, method="inverted_cdf")
    return float(high - low), float(areas.sum())


def estimate_compliance_contrast(measurements: Sequence[tuple[float, float]]) -> float:
    """Return the contrast for a clip, from `measure_bridge_spread` of its frames.

    A rig's bridges vary with what its cameras see, and its people are real. Bridges of one width throughout come from
    fusion by a formula, as in `hi4d generate` without a rig, which also flattens both people equally.
    """
    spreads, areas = np.reshape(measurements, (-1, 2)).T
    if not areas.any():
        return 1.0
    return float(
        np.interp(np.quantile(spreads, 0.5, weights=areas, method="inverted_cdf"), UNIFORM_SPREAD_RANGE, (0, 1))
    )
