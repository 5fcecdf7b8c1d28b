import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hi4d_jax.body.prior import make_symmetric_pose
from hi4d_jax.fitting.least_squares import flatten_pose, unflatten_pose
from hi4d_jax.fitting.parametric_cloud import make_skin_cloud


@pytest.fixture(scope="module")
def cloud(body):
    cloud = make_skin_cloud(body).mean.subsample(64)
    canonical_rotations = jnp.asarray(make_symmetric_pose({(16, 17): (0, 0, -0.5)}, 24))
    return cloud.replace(skeleton=cloud.skeleton.replace(canonical=canonical_rotations))


@pytest.mark.parametrize("is_zero_pose", [True, False])
def test_compute_jacobian_equals_autodiff(cloud, random_pose, is_zero_pose):
    pose = jax.tree.map(jnp.zeros_like, random_pose(1)) if is_zero_pose else random_pose(1, spread=1)
    directions = cloud.surface.normals

    def project_points(parameters):
        return (cloud.apply_pose(unflatten_pose(parameters)).points * directions).sum(1)

    expected = jax.jit(jax.jacfwd(project_points))(flatten_pose(pose))
    np.testing.assert_allclose(cloud.compute_jacobian(pose, jnp.arange(64), directions), expected, atol=1e-5)
