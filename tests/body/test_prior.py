import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal

from hi4d_jax.body.prior import GaussianMixture, compute_pose_prior


@pytest.mark.parametrize("joint_count", [24, 52])
def test_compute_pose_prior_equals_the_log_density_of_the_best_component(joint_count):
    rng = np.random.default_rng(0)
    means, factors = rng.normal(0, 0.01, (3, 69)), rng.normal(0, 0.003, (3, 69, 80))
    covariances, weights, size = factors @ factors.mT, np.array([0.2, 0.3, 0.5]), 69 if joint_count == 24 else 63
    mixture, energies, expected = GaussianMixture.from_moments(means, covariances, weights, joint_count), [], []
    components = [multivariate_normal(m[:size], c[:size, :size]) for m, c in zip(means, covariances, strict=True)]
    for mean in means:
        rotations = np.zeros(3 * joint_count, np.float32)
        rotations[3 : 3 + size] = mean[:size] + 0.002
        energy, half_gradient, _ = compute_pose_prior(rotations.reshape(-1, 3), mixture)
        gradient = jax.grad(lambda x: compute_pose_prior(x, mixture)[0])(rotations.reshape(-1, 3))
        np.testing.assert_allclose(2 * half_gradient, gradient.ravel(), rtol=1e-3, atol=0.1)
        energies.append(energy)
        log_densities = [component.logpdf(rotations[3 : 3 + size]) for component in components]
        expected.append(-2 * max(np.log(weights) + log_densities))
    np.testing.assert_allclose(np.diff(energies), np.diff(expected), atol=0.02)
