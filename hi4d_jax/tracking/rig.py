"""What tracking learns about the capture rig, and how that turns visibility into evidence.

A rig reconstructs only what its cameras see, and fills in the rest. The wider its bridges between people, the more
visible a surface must be before the scan is evidence of it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from hi4d_jax.config import Weights
from hi4d_jax.fitting.correspondences import Correspondences
from hi4d_jax.geometry.point_cloud import PointCloud
from hi4d_jax.geometry.scheduling import materialize, take_rows
from hi4d_jax.geometry.visibility import compute_ambient_visibility
from hi4d_jax.tracking.template import Template

SEAM_SAMPLE_TOLERANCE = 0.01  # metres by which the distances of a seam sample to two people may differ
MAX_BRIDGE_WIDTH = 0.08  # metres: wider bridges count as this wide
INITIAL_BRIDGE_WIDTH, INITIAL_SAMPLE_COUNT = 0.025, 10.0
MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 50.0, 10_000.0
BRIDGE_WIDTH_RANGE = (0.015, 0.022)  # metres at which the sparsity is 0 and 1
VISIBILITY_RANGE = (0.3, 0.7)  # at which the evidence is 0 and 1, for a sparsity of 1
LOOSE_CLOTH_REDUCTION = 0.5  # of that range: an avatar predicts a skirt worse than a partly occluded scan does
CLOTH_RELAXATION = 0.18  # per frame, for a sparsity of 1
MAX_OCCLUDER_COUNT = 24_576  # for each person
SMOOTHING_STEP_COUNT = 3


@struct.dataclass
class RigState:
    """A running estimate of how far the scans bridge the gaps between people."""

    bridge_width: Float[Array, ""]
    """The mean gap between two avatars under the seam of their labels, in metres."""
    sample_count: Float[Array, ""]
    """The effective number of scan samples in that mean."""
    min_sparsity: Float[Array, ""]
    """From the scans alone. Avatars that have grown into the bridges would make them seem narrow."""

    @classmethod
    def from_prior(cls, bridge_width: float = INITIAL_BRIDGE_WIDTH) -> Self:
        """Return the estimate before any contact, which by default is that of a rig with few cameras."""
        return cls(jnp.float32(bridge_width), jnp.float32(INITIAL_SAMPLE_COUNT), jnp.float32(0))

    @classmethod
    def from_matches(cls, matches: Correspondences) -> Self:
        """Measure the bridges of one frame."""
        first, second = jnp.abs(matches.to_model.distance), matches.second_distance
        is_seam = (jnp.abs(second - first) < SEAM_SAMPLE_TOLERANCE) & (first < MAX_BRIDGE_WIDTH)
        count = is_seam.sum().astype(float)
        total_width = (is_seam * jnp.minimum(first + second, MAX_BRIDGE_WIDTH)).sum()
        return cls(total_width / jnp.maximum(count, 1), count, jnp.zeros(()))

    @classmethod
    def from_measurements(cls, frames: Sequence[tuple[float, float]], min_sparsity: Array) -> Self:
        """Average each frame's width by its sample count. With too few samples, `min_sparsity` decides alone."""
        count = sum(frame_count for _, frame_count in frames)
        total_width = sum(width * frame_count for width, frame_count in frames)
        width = total_width / count if count >= MIN_SAMPLE_COUNT else 0.0
        return cls(jnp.float32(width), jnp.float32(count), min_sparsity)

    @property
    def is_measured(self) -> bool:
        """Whether enough samples support `bridge_width`."""
        return bool(self.sample_count >= MIN_SAMPLE_COUNT)

    @property
    def sparsity(self) -> Float[Array, ""]:
        """From 0, for a rig that resolves every gap wider than the fillet of eq. 6, to 1 for one with few cameras."""
        low, high = BRIDGE_WIDTH_RANGE
        return jnp.clip((self.bridge_width - low) / (high - low), self.min_sparsity, 1)

    def add_measurement(self, frame: Self) -> Self:
        """Return the estimate after the result `frame` of `from_matches`."""
        count = self.sample_count + frame.sample_count
        width = self.bridge_width + frame.sample_count / count * (frame.bridge_width - self.bridge_width)
        return type(self)(width, jnp.minimum(count, MAX_SAMPLE_COUNT), self.min_sparsity)


def adapt_weights(weights: Weights, sparsity: Any) -> Weights:
    """Return the weights for tracking on a rig of the scalar `sparsity`.

    A sparse rig shows neither the fillet of eq. 6, nor the rim of a contact, which would balance eq. 8. It also hides
    cloth for longer, and the trained avatar predicts that better than its last position does.
    """
    return replace(
        weights,
        web=(1 - sparsity) * weights.web,
        collision=(1 - sparsity) * weights.collision,
        cloth_persistence=(1 - CLOTH_RELAXATION * sparsity) * weights.cloth_persistence,
    )


def compute_evidence(surfaces: PointCloud, templates: Template, rig: RigState) -> Float[Array, "people vertices"]:
    """Return, from 0 to 1, how far a scan can be trusted to show each vertex of the posed avatars.

    Args:
        surfaces: The avatars' vertices in world space, with a leading axis over people.
        templates: Those avatars.
        rig: With a sparsity of 0, the evidence is 1 everywhere.
    """

    def smooth_visibility(values: Array, rows: Array) -> Array:
        for _ in range(SMOOTHING_STEP_COUNT):
            values = materialize(sum((take_rows(values, row) for row in rows), values) / (len(rows) + 1))
        return values

    def compute_from_visibility() -> Array:
        visibility = compute_ambient_visibility(surfaces.subsample(MAX_OCCLUDER_COUNT), surfaces)
        low, high = VISIBILITY_RANGE
        relative = jax.vmap(smooth_visibility)(visibility, templates.tangent_neighbors)
        relative /= rig.sparsity * (1 - LOOSE_CLOTH_REDUCTION * templates.looseness)
        return jnp.clip((relative - low) / (high - low), 0, 1)

    return jax.lax.cond(rig.sparsity > 0, compute_from_visibility, lambda: jnp.ones(surfaces.points.shape[:-1]))
