"""Training samples: labelled points around a scan, and their canonical correspondences."""

from functools import partial

import jax
import numpy as np
from flax import struct
from jaxtyping import Array, Float
from scipy.special import expit

from hi4d_jax.avatar import snarf
from hi4d_jax.avatar.fields import DISTANCE_PER_LOGIT
from hi4d_jax.avatar.model import Avatar, find_grid_roots, make_grid_skinning, make_snarf_weight_function
from hi4d_jax.avatar.search import Root, compute_inverse_jacobian
from hi4d_jax.avatar.snarf_search import search_from_bones, select_distinct_roots
from hi4d_jax.body.model import Pose
from hi4d_jax.geometry.skinning import blend_transforms
from hi4d_jax.geometry.visibility import compute_sample_evidence
from hi4d_jax.mesh.triangle_mesh import Mesh

SAMPLE_SIGMAS = (0.004, 0.01, 0.01, 0.02, 0.06)  # metres: each sample's offset from the scan has one of these
MAX_EXACT_DISTANCE = 0.02  # metres: further out, occupancy hardly depends on the distance


@struct.dataclass
class TrainingSamples:
    """Labelled world points with their roots."""

    points: Float[Array, "frames n 3"]
    occupancy: Float[Array, "frames n"]
    roots: Root | None = None
    inverse_jacobians: Float[Array, "frames n k 3 3"] | None = None
    evidence: Float[Array, "frames n"] | None = None
    """From 0, where the scan is probably a bridge, to 1. None means 1."""


def sample_labeled_points(
    scan: Mesh, scene: Mesh, count: int, network: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Samples (count, 3) world points near `scan`, and returns them with their (count,) occupancy and evidence.

    For the "grid" network, the occupancy is a sigmoid of the signed distance, and the evidence follows from the
    visibility within `scene`. For "snarf", the occupancy is 0 or 1, and the evidence is 1.
    """
    order = rng.permutation(count)
    points, faces = (values[order] for values in scan.sample_surface(count, rng))
    if network == "snarf":
        uniform_points = rng.uniform(
            points.min(0) - snarf.UNIFORM_MARGIN, points.max(0) + snarf.UNIFORM_MARGIN, (count, 3)
        )
        points = np.where(
            rng.random((count, 1)) < snarf.UNIFORM_FRACTION, uniform_points, rng.normal(points, snarf.SAMPLE_SIGMA)
        )
        return points, scan.contains_points(points), np.ones(count)
    evidence = compute_sample_evidence(scene, points, scan.face_vectors[faces])
    points += rng.normal(size=(count, 3)) * rng.choice(SAMPLE_SIGMAS, (count, 1))
    return points, expit(-scan.compute_signed_distance(points, MAX_EXACT_DISTANCE) / DISTANCE_PER_LOGIT), evidence


def _search_grid_samples(avatar: Avatar, poses: Pose, points: Array) -> tuple[Root, Array]:
    weights = avatar.sample_weight_volume()

    def search_frame(args: tuple[Pose, Array]) -> tuple[Root, Array]:
        roots = find_grid_roots(avatar, weights, *args)
        skinning = make_grid_skinning(weights, avatar.skeleton.compute_bone_transforms(args[0]))
        return roots, jax.vmap(jax.vmap(partial(compute_inverse_jacobian, skinning)))(roots.point)

    return jax.lax.map(search_frame, (poses, points))


def _search_snarf_samples(avatar: Avatar, poses: Pose, points: Array) -> tuple[Root, Array]:
    compute_weights = make_snarf_weight_function(avatar)
    bones = jax.vmap(avatar.skeleton.compute_bone_transforms)(poses)

    def select_frame_roots(roots: Root, rotations: Array, bones: Array) -> tuple[Root, Array]:
        def skinning(point: Array) -> Array:
            return blend_transforms(compute_weights(point), bones)

        distances = avatar.compute_distance(roots.point, compute_weights(roots.point), rotations)
        roots = select_distinct_roots(roots, distances, snarf.TRAINED_ROOT_COUNT)
        return roots, jax.vmap(jax.vmap(partial(compute_inverse_jacobian, skinning)))(roots.point)

    return jax.vmap(select_frame_roots)(search_from_bones(compute_weights, bones, points), poses.rotations, bones)


@jax.jit
def search_samples(avatar: Avatar, poses: Pose, samples: TrainingSamples) -> TrainingSamples:
    """Returns `samples` with their roots in the stacked `poses`, and the inverse Jacobian of skinning at each root."""
    search = _search_snarf_samples if avatar.network == "snarf" else _search_grid_samples
    return TrainingSamples(samples.points, samples.occupancy, *search(avatar, poses, samples.points), samples.evidence)
