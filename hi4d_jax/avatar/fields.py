"""An avatar's two neural fields. Both are defined in canonical space, and are initialized to equal the body model.

Submodule and parameter names are keys of stored avatars, so they are explicit and must not change.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct
from jaxtyping import Array, Float

from hi4d_jax.geometry.grid import Grid
from hi4d_jax.geometry.linear import einsum

CANONICAL_BOX = (2.1, 2.3, 0.84)  # metres
FEATURE_CELL_SIZES = (0.07, 0.03, 0.015)
FEATURE_CHANNEL_COUNT = 2
SKINNING_CELL_SIZE = 0.09
HIDDEN_WIDTH = 32
POSE_CODE_SIZE = 3
OFFSET_SCALE = 0.03  # metres for one unit of the network's output
DISTANCE_PER_LOGIT = 0.008  # metres of signed distance for one logit of occupancy


@struct.dataclass
class Volume:
    """Values on a grid. Calling it interpolates them trilinearly."""

    grid: Grid
    values: Float[Array, "nodes channels"]

    def __call__(self, point: Float[Array, "... 3"]) -> Float[Array, "... channels"]:
        return self.grid.interpolate_values(self.values, point)

    @property
    def center(self) -> Float[Array, "3"]:
        """The centre of the grid, in metres."""
        return self.grid.origin + self.grid.cell * (np.array(self.grid.shape) - 1) / 2


def compute_occupancy_logit(distance: Array, softness: Array | float = DISTANCE_PER_LOGIT) -> Array:
    """Converts a signed distance in metres to a logit, so that the surface is the 0.5 level set of occupancy."""
    return -distance / softness


def make_canonical_grid(center: Float[Array, "3"], cell: float) -> Grid:
    """Returns the grid of spacing `cell`, in metres, that covers CANONICAL_BOX about `center`."""
    return Grid.from_center(center, CANONICAL_BOX, cell)


class FeatureGrid(nn.Module):
    """A dense grid of learned features over CANONICAL_BOX, initialized to zero."""

    cell: float
    channels: int

    @nn.compact
    def __call__(self, center: Float[Array, "3"], query: Float[Array, "... 3"] | Grid) -> Float[Array, "... channels"]:
        """Interpolates the features at canonical points, or at every node of a grid."""
        grid = make_canonical_grid(center, self.cell)
        features = self.param("features", nn.initializers.zeros, (grid.size, self.channels))
        return (
            grid.resample_values(features, query)
            if isinstance(query, Grid)
            else grid.interpolate_values(features, query)
        )


class ShapeField(nn.Module):
    """The paper's f_sigma, as a signed distance: the body's, plus a learned offset that depends on the pose."""

    parents: tuple[int, ...]

    @nn.compact
    def __call__(
        self,
        body_distance: Volume,
        point: Float[Array, "... 3"],
        weights: Float[Array, "... joints"],
        angles: Float[Array, "joints 3"],
    ) -> Float[Array, "..."]:
        """Returns the signed distance in metres, negative inside.

        Args:
            body_distance: The signed distance to the body model in canonical space.
            point: Canonical points.
            weights: The skinning weights at `point`.
            angles: The joint rotations minus their mean over the training scans.
        """
        joint_count = len(self.parents)
        # A bone's surface depends only on its own joint and its children's. A global pose code would learn spurious
        # correlations from a short clip, such as between a sleeve and a knee.
        joint_mask = np.eye(joint_count) + (np.arange(joint_count)[:, None] == np.array(self.parents))
        joint_mask[:, 0] = 0
        encoder = self.param("pose_encoder", nn.initializers.normal(0.3), (joint_count, joint_count, 3, POSE_CODE_SIZE))
        codes = jnp.tanh(einsum("bjac,ja->bc", encoder * joint_mask[..., None, None], angles))
        features = [
            FeatureGrid(cell, FEATURE_CHANNEL_COUNT, name=f"FeatureGrid_{level}")(body_distance.center, point)
            for level, cell in enumerate(FEATURE_CELL_SIZES)
        ]
        hidden = jnp.concatenate([*features, 0.3 * einsum("...b,bc->...c", weights, codes)], axis=-1)
        for layer in range(2):
            hidden = nn.relu(
                nn.Dense(HIDDEN_WIDTH, bias_init=nn.initializers.normal(0.1), name=f"Dense_{layer}")(hidden)
            )
        offset = nn.Dense(1, kernel_init=nn.initializers.zeros, name="Dense_2")(hidden)[..., 0]
        # The skip connection lets the grids move the surface from the first step, while the output layer is zero.
        offset += sum(level[..., 0] for level in features)
        return body_distance(point)[..., 0] + OFFSET_SCALE * offset


class SkinningField(nn.Module):
    """The paper's w_omega: the body's weights, diffused into space, with a learned gain for each joint."""

    parents: tuple[int, ...]

    @nn.compact
    def __call__(self, body_weights: Volume, point: Float[Array, "... 3"] | None) -> Float[Array, "... joints"]:
        """Returns weights that sum to 1, at canonical `point`, or at every node of `body_weights` if it is None."""
        prior, query = (body_weights.values, body_weights.grid) if point is None else (body_weights(point), point)
        gain = FeatureGrid(SKINNING_CELL_SIZE, len(self.parents), name="FeatureGrid_0")(body_weights.center, query)
        weights = jax.lax.stop_gradient(prior) * jnp.exp(gain)
        return weights / einsum("...j,j->...", weights, jnp.ones(len(self.parents)))[..., None]
