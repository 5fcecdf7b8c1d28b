"""The trained parameters: those of the fields, and each scan's pose correction and cloth offset."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from hi4d_jax.avatar.fields import FEATURE_CELL_SIZES, make_canonical_grid
from hi4d_jax.avatar.model import Avatar
from hi4d_jax.avatar.narrow_band import NarrowBand
from hi4d_jax.body.model import Pose
from hi4d_jax.geometry.grid import Grid
from hi4d_jax.geometry.linear import einsum

CLOTH_OFFSET_CELL_SIZE = 0.09  # metres
MAX_FEATURE_ROW_COUNT, MAX_CLOTH_OFFSET_ROW_COUNT = 65_536, 2048
SHAPE_SMOOTHNESS, CLOTH_OFFSET_SMOOTHNESS, CLOTH_OFFSET_PRIOR = 1e-4, 1e-3, 1e-4


def make_cloth_offset_grid(avatar: Avatar) -> Grid:
    """Returns the canonical grid on which each scan's cloth offset is defined."""
    return make_canonical_grid(avatar.body_weights.center, CLOTH_OFFSET_CELL_SIZE)


def _get_features(params: Any, level: int) -> Array:
    return params["params"][f"FeatureGrid_{level}"]["features"]


@struct.dataclass
class TrainingBands:
    """The narrow band of each trained grid."""

    features: tuple[NarrowBand, ...]
    """For each of the shape field's grids. SNARF's network has none."""
    cloth_offset: NarrowBand

    @classmethod
    def from_points(cls, avatar: Avatar, points: np.ndarray) -> Self:
        """Selects the bands around the (n, 3) canonical `points` that training will query."""
        cells = FEATURE_CELL_SIZES if avatar.network == "grid" else ()
        features = [
            NarrowBand.from_points(
                make_canonical_grid(avatar.body_distance.center, cell), points, MAX_FEATURE_ROW_COUNT
            )
            for cell in cells
        ]
        return cls(
            tuple(features), NarrowBand.from_points(make_cloth_offset_grid(avatar), points, MAX_CLOTH_OFFSET_ROW_COUNT)
        )

    def map_features(self, params: Any, function: Callable[[int, NarrowBand, Array], Array]) -> Any:
        """Returns the shape `params` with each grid's features replaced by `function(level, band, features)`."""
        levels = enumerate(self.features)
        grids = {
            f"FeatureGrid_{level}": {"features": function(level, band, _get_features(params, level))}
            for level, band in levels
        }
        return {"params": params["params"] | grids}


@struct.dataclass
class TrainableParams:
    """What the optimizer updates. Grids hold only the rows of their bands."""

    shape: Any
    skinning: Any
    corrections: Pose
    cloth_offsets: Float[Array, "rows frames*3"]

    @classmethod
    def from_avatar(cls, avatar: Avatar, poses: Pose, bands: TrainingBands) -> Self:
        """Extracts the avatar's parameters, with zero corrections and offsets for each of the stacked `poses`."""
        shape = bands.map_features(avatar.shape_params, lambda _, band, values: values[band.nodes])
        cloth_offsets = jnp.zeros((len(bands.cloth_offset.nodes), poses.translation.size))
        return cls(shape, avatar.skinning_params, jax.tree.map(jnp.zeros_like, poses), cloth_offsets)

    def update_avatar(self, avatar: Avatar, bands: TrainingBands) -> Avatar:
        """Returns `avatar` with these field parameters."""

        def expand_band(level: int, band: NarrowBand, rows: Array) -> Array:
            return band.scatter_rows(rows, _get_features(avatar.shape_params, level))

        return replace(avatar, shape_params=bands.map_features(self.shape, expand_band), skinning_params=self.skinning)

    def correct_poses(self, registered: Pose) -> Pose:
        """Adds the corrections to the stacked poses, minus their mean: what all scans share belongs to the avatar."""
        return jax.tree.map(lambda pose, delta: pose + delta - delta.mean(0), registered, self.corrections)

    def compute_cloth_offset_tables(self, grid: Grid, band: NarrowBand) -> Float[Array, "frames nodes 3"]:
        """Returns each scan's canonical offset in metres at every node of `grid`, with zero mean over the scans."""
        frame_count = len(self.corrections.translation)
        cloth_offsets = einsum(
            "fg,rgd->frd", np.eye(frame_count) - 1 / frame_count, self.cloth_offsets.reshape(-1, frame_count, 3)
        )
        return jax.vmap(partial(band.scatter_rows, values=jnp.zeros((grid.size, 3))))(cloth_offsets)

    def add_prior_gradient(self, gradient: Self, bands: TrainingBands) -> Self:
        """Returns `gradient` plus that of the priors, which keep the grids smooth and the cloth offsets small."""

        def add_smoothness_gradient(level: int, band: NarrowBand, feature_gradient: Array) -> Array:
            laplacian = band.compute_laplacian(_get_features(self.shape, level))
            return (
                feature_gradient
                + 2 * SHAPE_SMOOTHNESS * (FEATURE_CELL_SIZES[-1] / FEATURE_CELL_SIZES[level]) ** 2 * laplacian
            )

        prior_gradient = (
            CLOTH_OFFSET_SMOOTHNESS * bands.cloth_offset.compute_laplacian(self.cloth_offsets)
            + CLOTH_OFFSET_PRIOR * self.cloth_offsets
        )
        cloth_offsets = gradient.cloth_offsets + 2 * prior_gradient / len(self.corrections.translation)
        return replace(
            gradient, shape=bands.map_features(gradient.shape, add_smoothness_gradient), cloth_offsets=cloth_offsets
        )
