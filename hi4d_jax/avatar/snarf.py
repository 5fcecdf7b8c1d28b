"""SNARF's networks and training settings (Chen et al., 2021), which are the paper's avatar.

The fields take the same arguments as those in `fields`, but use only the centre of the body's volumes. Submodule and
parameter names are keys of stored avatars, so they are explicit and must not change.
"""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise, zip_longest

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float

from hi4d_jax.avatar.fields import DISTANCE_PER_LOGIT, Volume, compute_occupancy_logit
from hi4d_jax.avatar.snarf_search import WeightFunction
from hi4d_jax.body.model import Pose, Skeleton
from hi4d_jax.geometry.linear import einsum
from hi4d_jax.geometry.skinning import (
    compute_descendant_matrix,
    compute_forward_kinematics,
    transform_points,
)

SHAPE_LAYER_COUNT, SHAPE_WIDTH, SKIP_LAYER, FREQUENCY_COUNT = 8, 256, 4, 4
SKINNING_LAYER_COUNT, SKINNING_WIDTH, SKINNING_GAIN = 4, 128, 20.0
SOFTPLUS_BETA = 100.0
LEARNING_RATE = 1e-3
SAMPLE_SIGMA = 0.01  # metres from the scan
UNIFORM_FRACTION = 1 / 9  # of the samples
UNIFORM_MARGIN = 0.1  # metres around the scan's bounding box
MAX_GRADIENT_NORM = 0.1
TRAINED_ROOT_COUNT = 2  # for each point: the soft minimum gives further roots a negligible gradient
BOOTSTRAP_FRACTION = 0.05  # of the steps
JOINT_LOSS_WEIGHT = 10.0


class NormedDense(nn.Module):
    """A linear layer with weight normalization. `nn.WeightNorm` would reset the norms that initialize the sphere."""

    features: int
    kernel_init: Callable
    bias: float = 0.0
    precision: str | None = None

    @nn.compact
    def make_function(self, input_size: int) -> Callable[[Array], Array]:
        """Returns the layer as a plain function, with the kernel already normalized."""
        direction = self.param("direction", self.kernel_init, (input_size, self.features))
        lengths = jnp.linalg.norm(direction, axis=0)
        kernel = direction * self.param("length", lambda _: lengths) / lengths
        bias = self.param("bias", nn.initializers.constant(self.bias), (self.features,))
        return lambda x: jnp.matmul(x, kernel, precision=self.precision) + bias

    def __call__(self, x: Array) -> Array:
        return self.make_function(x.shape[-1])(x)


def _apply_softplus(x: Array) -> Array:
    return nn.softplus(SOFTPLUS_BETA * x) / SOFTPLUS_BETA


def _make_sphere_initializer(nonzero_row_count: int) -> Callable:
    """Only the first rows are nonzero, so that the positional encoding and the pose do not perturb the sphere."""
    return lambda key, shape: (
        jax.random.normal(key, shape) * np.sqrt(2 / shape[1]) * (np.arange(shape[0]) < nonzero_row_count)[:, None]
    )


class DeepShapeField(nn.Module):
    """The paper's f_sigma as a pose-conditioned MLP, initialized to a sphere. Called like `fields.ShapeField`."""

    parents: tuple[int, ...]

    @nn.compact
    def __call__(self, body_distance: Volume, point: Array, weights: Array, angles: Array) -> Float[Array, "..."]:
        point = point - body_distance.center
        phases = (point[..., None] * 2.0 ** np.arange(FREQUENCY_COUNT)).reshape(*point.shape[:-1], -1)
        encoded = jnp.concatenate([point, jnp.sin(phases), jnp.cos(phases)], -1)
        pose = jnp.broadcast_to(angles[1:].ravel() / np.pi, (*point.shape[:-1], angles[1:].size))
        hidden, nonzero_row_count = jnp.concatenate([encoded, pose], -1), 3
        for layer in range(SHAPE_LAYER_COUNT):
            if layer == SKIP_LAYER:
                hidden, nonzero_row_count = jnp.concatenate([hidden, encoded], -1) / np.sqrt(2), hidden.shape[-1] + 3
            width = SHAPE_WIDTH - (encoded.shape[-1] if layer == SKIP_LAYER - 1 else 0)
            dense = NormedDense(width, _make_sphere_initializer(nonzero_row_count), name=f"NormedDense_{layer}")
            hidden, nonzero_row_count = _apply_softplus(dense(hidden)), width
        output_initializer = nn.initializers.constant(np.sqrt(np.pi / SHAPE_WIDTH))
        output_layer = NormedDense(1, output_initializer, bias=-1.0, name=f"NormedDense_{SHAPE_LAYER_COUNT}")
        return DISTANCE_PER_LOGIT * output_layer(hidden)[..., 0]


def compute_tree_softmax(logits: Float[Array, "... joints"], parents: tuple[int, ...]) -> Float[Array, "... joints"]:
    """Returns a hierarchical softmax: each joint divides its weight between itself, at logit zero, and its children."""
    children = [[child for child, parent in enumerate(parents) if parent == joint] for joint in range(len(parents))]
    padded = jnp.concatenate([logits, jnp.full_like(logits[..., :1], -1e9)], axis=-1)
    options = [jnp.zeros_like(logits), *(padded[..., np.array(row)] for row in zip_longest(*children, fillvalue=-1))]
    maximum = jax.lax.stop_gradient(reduce(jnp.maximum, options))
    log_total = jnp.log(sum(jnp.exp(option - maximum) for option in options))
    # The maximum is subtracted first: with logits in the hundreds, any other order breaks the sum to 1 in float32.
    parent_indices = np.maximum(parents, 0)
    log_entering = (logits - maximum[..., parent_indices]) - log_total[..., parent_indices]
    ancestors = compute_descendant_matrix(parents)[1:]
    return jnp.exp(einsum("...j,jk->...k", log_entering[..., 1:], ancestors) - maximum - log_total)


class DeepSkinningField(nn.Module):
    """The paper's w_omega as an MLP. Called like `fields.SkinningField`."""

    parents: tuple[int, ...]

    @nn.compact
    def make_function(self, body_weights: Volume) -> WeightFunction:
        """Returns the field as a plain function, so that a search normalizes the kernels once, outside its loop."""
        initializer = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        sizes = (3, *SKINNING_LAYER_COUNT * [SKINNING_WIDTH], len(self.parents))
        # An accelerator's default precision leaves errors of millimetres, and the search needs 0.01 mm.
        *hidden_layers, output_layer = (
            NormedDense(size, initializer, precision="highest", name=f"NormedDense_{layer}").make_function(input_size)
            for layer, (input_size, size) in enumerate(pairwise(sizes))
        )
        center, parents = body_weights.center, self.parents

        def compute_weights(point: Array) -> Array:
            hidden = point - center
            for layer in hidden_layers:
                hidden = _apply_softplus(layer(hidden))
            return compute_tree_softmax(SKINNING_GAIN * output_layer(hidden), parents)

        return compute_weights

    def __call__(self, body_weights: Volume, point: Float[Array, "... 3"] | None) -> Float[Array, "... joints"]:
        return self.make_function(body_weights)(body_weights.grid.compute_node_positions() if point is None else point)


def compute_bootstrap_loss(
    skeleton: Skeleton, compute_weights: Callable, compute_distance: Callable
) -> Float[Array, ""]:
    """Returns SNARF's initial losses: points on bones are inside, and a joint has equal weights for its two bones.

    Args:
        skeleton: The avatar's skeleton.
        compute_weights: `Avatar.compute_skinning_weights`.
        compute_distance: `Avatar.compute_distance`.
    """
    pose = Pose(skeleton.canonical, jnp.zeros(3))
    joints = transform_points(
        compute_forward_kinematics(pose.rotations, skeleton.joints, skeleton.parents), skeleton.joints
    )
    parents, one_hot = np.array(skeleton.parents[1:]), np.eye(len(joints))
    points = joints[parents] + np.linspace(0, 1, 8)[:, None, None] * (joints[1:] - joints[parents])
    bone_loss = -jax.nn.log_sigmoid(compute_occupancy_logit(compute_distance(points, None, 0 * pose.rotations))).mean()
    return (
        bone_loss
        + JOINT_LOSS_WEIGHT * jnp.square(compute_weights(joints[1:]) - (one_hot[1:] + one_hot[parents]) / 2).mean()
    )
