"""Inferred surface whose error is expected to be large, although no part of the scan contradicts it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hi4d_jax.mesh.triangle_mesh import APPROXIMATE_TOLERANCE, Mesh, compute_lengths

MAX_PARTNER_DISTANCE = 0.08  # metres from hidden cloth to another person
MIN_CLOTH_DISTANCE = 0.025  # metres from the body
HAND_SURFACE_RADIUS, MAX_TOUCH_DISTANCE = (
    0.08,
    0.05,
)  # metres from a hand's centre: to its surface, and to another person
MIN_OBSERVED_FRACTION = 0.15  # of a hand that touches another person, for a rig of sparsity 1


@dataclass(frozen=True)
class Occlusions:
    """The parts of one person's instance that the avatar predicts poorly while they are hidden."""

    cloth_areas: np.ndarray
    """(V,) square metres of inferred, loose cloth near another person, times the rig's sparsity."""
    is_hidden_hand: np.ndarray
    """(V,) whether the vertex is on a hand that touches another person and is hardly observed."""
    hidden_hand_count: int

    @classmethod
    def from_instance(
        cls,
        instance: Mesh,
        is_observed: np.ndarray,
        body: Mesh,
        hand_centers: np.ndarray,
        others: Sequence[Mesh],
        sparsity: float,
    ) -> Self:
        """Find them. A dense rig shows the rim of a contact, which bounds the error, so it has none.

        Args:
            instance: The person's mesh, in internal coordinates.
            is_observed: The mask of its observed vertices.
            body: Their posed body.
            hand_centers: (2, 3) centres of its hands.
            others: The other people's instances.
            sparsity: The rig's, from 0 to 1.
        """

        def compute_distances(mesh: Mesh, points: np.ndarray) -> np.ndarray:
            return mesh.find_nearest_vertices(points, MAX_PARTNER_DISTANCE, APPROXIMATE_TOLERANCE)[0]

        def compute_partner_distances(points: np.ndarray) -> np.ndarray:
            return np.min([compute_distances(other, points) for other in others], axis=0)

        is_cloth, is_hidden_hand, hand_count = ~is_observed, np.zeros_like(is_observed), 0
        if not (sparsity and others and is_cloth.any()):
            return cls(np.zeros(len(is_observed)), is_hidden_hand, 0)
        points, areas = instance.vertices[is_cloth], instance.vertex_areas
        is_loose = compute_distances(body, points) > MIN_CLOTH_DISTANCE
        is_cloth[~is_observed] = is_loose & (compute_partner_distances(points) < MAX_PARTNER_DISTANCE)
        for center in hand_centers[compute_partner_distances(hand_centers) < MAX_TOUCH_DISTANCE]:
            is_hand = compute_lengths(instance.vertices - center) < HAND_SURFACE_RADIUS
            if areas[is_hand & is_observed].sum() < sparsity * MIN_OBSERVED_FRACTION * areas[is_hand].sum():
                is_hidden_hand, hand_count = is_hidden_hand | is_hand, hand_count + 1
        return cls(sparsity * areas * is_cloth, is_hidden_hand, hand_count)
