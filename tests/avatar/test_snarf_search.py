import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

from hi4d_jax.avatar.search import Root
from hi4d_jax.avatar.snarf_search import CONVERGENCE_TOLERANCE, search_from_bones, select_distinct_roots
from hi4d_jax.geometry.skinning import blend_transforms, make_affine, transform_points


def test_search_from_bones_inverts_each_frames_own_skinning():
    rng = np.random.default_rng(0)
    rotations = Rotation.from_rotvec(rng.normal(0, 0.2, (48, 3))).as_matrix().reshape(2, 24, 3, 3)
    bones = make_affine(rotations, rng.normal(0, 0.02, (2, 24, 3)) + rng.normal(0, 2, (2, 1, 3)))
    centers, expected = rng.uniform(-1, 1, (24, 3)), jnp.asarray(rng.uniform(-0.5, 0.5, (2, 300, 3)))

    def compute_weights(point):
        return jax.nn.softmax(-3 * jnp.square(point[..., None, :] - centers).sum(-1))

    points = transform_points(jax.vmap(blend_transforms)(compute_weights(expected), bones), expected)
    roots = jax.jit(search_from_bones, static_argnums=0)(compute_weights, bones, points)
    assert (roots.error < CONVERGENCE_TOLERANCE).all()
    assert np.abs(roots.point - expected[:, :, None]).max() < 5 * CONVERGENCE_TOLERANCE


def test_select_distinct_roots_skips_duplicates_and_failed_searches():
    points = jnp.array([[0.0, 1, 1.00001, 2, 3], [5, 5, 5, 5, 5]])[..., None] * jnp.ones(3)
    errors = jnp.array([[jnp.inf, 0, 0, 0, 0], [jnp.inf, 0, 0, 0, 0]])
    distances = jnp.array([[-9.0, -2, -2, 4, 1], [0, 0, 0, 0, 0]])
    selected = jax.jit(select_distinct_roots, static_argnums=2)(Root(points, errors), distances, 2)
    assert selected.converged.tolist() == [[True, True], [True, False]]
    assert selected.point[0, :, 0].tolist() == [1, 3]
