import jax.numpy as jnp
import numpy as np

from hi4d_jax import Weights
from hi4d_jax.body.model import Pose
from hi4d_jax.tracking.state import INITIAL_OBSERVATION_COUNT, PoseState, ShapeState


def test_update_memory_learns_skin_and_bounds_cloth_under_constant_drift():
    zeros, cloth_weight, drift = np.zeros((1, 2, 3)), np.array([[0.0, 1.0]]), 0.001
    shape = ShapeState(zeros, zeros, zeros[..., 0] + INITIAL_OBSERVATION_COUNT)
    for _ in range(600):
        shape = shape.update_mean(shape.predict_next(cloth_weight, Weights()) + drift, np.ones((1, 2)), cloth_weight)
    assert drift < shape.mean_displacement[0, 0, 0] < 5 * drift
    assert shape.displacement[0, 1, 0] < 50 * drift


def test_predict_next_extrapolates_a_rotation_past_pi():
    previous, current = (Pose(jnp.array([[0, angle, 0.0]]), jnp.array([angle, 0, 0])) for angle in (2.7, 3.0))
    predicted = PoseState(current, previous).predict_next(1.0)
    np.testing.assert_allclose(predicted.rotations, [[0, 3.3 - 2 * np.pi, 0]], atol=1e-5)
    np.testing.assert_allclose(predicted.translation, [3.3, 0, 0], atol=1e-5)
