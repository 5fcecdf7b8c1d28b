"""The state that Algorithm 1 carries from frame to frame. Poses and shapes have a leading axis over people."""

from typing import Any, Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from hi4d_jax.avatar.displacement import CAPACITIES
from hi4d_jax.body.model import Pose
from hi4d_jax.config import Weights
from hi4d_jax.geometry.linear import multiply_matrices
from hi4d_jax.geometry.rotations import matrix_from_rotvec, rotvec_from_matrix
from hi4d_jax.tracking.rig import RigState

INITIAL_OBSERVATION_COUNT = 4.0  # frames: the weight of the trained avatar in the running mean
MAX_OBSERVATION_COUNT = 20.0  # frames: old observations decay, so that a rolled-up sleeve is eventually learned
# The running mean shrinks towards the trained avatar, so that errors cannot accumulate over a long clip. Loose cloth
# has no running mean: folds that travel around a skirt would twist it further in every frame.
SKIN_SHRINKAGE, CLOTH_SHRINKAGE = 0.4, 1.0


@struct.dataclass
class PoseState:
    """The poses of the last two tracked frames."""

    current: Pose
    previous: Pose

    def predict_next(self, momentum: float) -> Pose:
        """Extrapolate the next poses, by repeating the fraction `momentum` of the last motion."""
        current, previous = matrix_from_rotvec(self.current.rotations), matrix_from_rotvec(self.previous.rotations)
        rotation = matrix_from_rotvec(momentum * rotvec_from_matrix(multiply_matrices(current, previous.mT)))
        offset = momentum * (self.current.translation - self.previous.translation)
        return Pose(rotvec_from_matrix(multiply_matrices(rotation, current)), self.current.translation + offset)


@struct.dataclass
class ShapeState:
    """The displacement field's table, in metres in canonical space, and its running mean."""

    displacement: Float[Array, "people rows 3"]
    """The table in the last tracked frame, without its volume corrective."""
    mean_displacement: Float[Array, "people rows 3"]
    """The running mean of each row, weighted by its visibility."""
    observation_count: Float[Array, "people rows"]
    """The effective number of frames in that mean."""

    def predict_next(
        self, cloth_weight: Float[Array, "people rows"], weights: Weights
    ) -> Float[Array, "people rows 3"]:
        """Predict the next displacement. Cloth keeps its last value. Skin reverts to its mean, which removes errors."""
        persistence = weights.skin_persistence * (1 - cloth_weight) + weights.cloth_persistence * cloth_weight
        return self.mean_displacement + persistence[..., None] * (self.displacement - self.mean_displacement)

    def update_mean(
        self,
        displacement: Float[Array, "people rows 3"],
        visibility: Float[Array, "people rows"],
        cloth_weight: Float[Array, "people rows"],
    ) -> Self:
        """Return the state after a frame whose `displacement` enters the running mean with weight `visibility`."""
        rate = visibility / (self.observation_count + visibility)
        shrinkage = SKIN_SHRINKAGE * (1 - cloth_weight) + CLOTH_SHRINKAGE * cloth_weight
        mean = self.mean_displacement + rate[..., None] * (
            (1 - shrinkage[..., None]) * displacement - self.mean_displacement
        )
        return type(self)(displacement, mean, jnp.minimum(self.observation_count + visibility, MAX_OBSERVATION_COUNT))


@struct.dataclass
class TrackState:
    """Theta and sigma of Algorithm 1, for all people, and the estimate of the rig."""

    pose: PoseState
    shape: ShapeState
    network: Any = None
    """The shape networks' parameters if those are refined, and otherwise None."""
    rig: RigState = struct.field(default_factory=RigState.from_prior)


def make_initial_state(poses: Pose, network: Any = None) -> TrackState:
    """Return the state of people in `poses`, with zero velocity and zero displacement."""
    poses = Pose(jnp.asarray(poses.rotations, jnp.float32), jnp.asarray(poses.translation, jnp.float32))
    zeros = jnp.zeros((len(poses.rotations), sum(CAPACITIES), 3), jnp.float32)
    shape = ShapeState(zeros, zeros, zeros[..., 0] + INITIAL_OBSERVATION_COUNT)
    return TrackState(PoseState(poses, poses), shape, network)
