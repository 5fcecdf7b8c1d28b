"""An avatar's canonical mesh (eq. 2)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hi4d_jax.avatar.fields import CANONICAL_BOX, Volume
from hi4d_jax.avatar.model import Avatar
from hi4d_jax.body.model import Pose, Skeleton
from hi4d_jax.body.prior import ARMS
from hi4d_jax.geometry.skinning import transform_points
from hi4d_jax.mesh.isosurface import extract_isosurfaces
from hi4d_jax.mesh.triangle_mesh import Mesh, compute_lengths, normalize_vectors

HAND_ZOOM = 1.8  # at the cell size that suits the torso, fingers become disconnected
HAND_OFFSET = 0.4  # forearm lengths beyond the wrist
HAND_RADIUS, ZOOM_RADIUS = 0.12, 0.42  # metres
QUERY_CHUNK_SIZE = 1 << 15  # a fixed size, so that the query compiles once

sample_weight_volume = jax.jit(Avatar.sample_weight_volume)


@jax.jit
def _compute_distance(
    avatar: Avatar, weights: Volume, rotations: Array, points: Float[Array, "n 3"]
) -> Float[Array, " n"]:
    return avatar.compute_distance(points, weights(points), rotations)


@jax.jit
def _compute_hand_centers(skeleton: Skeleton) -> Float[Array, "2 3"]:
    """Returns the centre of each hand, in canonical space."""
    joints = transform_points(skeleton.compute_rest_transforms(Pose(skeleton.canonical, jnp.zeros(3))), skeleton.joints)
    _, elbows, wrists = joints[np.transpose(ARMS)]
    return wrists + HAND_OFFSET * (wrists - elbows)


def _contract_points(points: np.ndarray, centers: np.ndarray, zoom: float) -> np.ndarray:
    """Contracts space towards `centers`, so that a regular grid is `zoom` times finer around each."""
    for center in centers:
        radius = compute_lengths(points - center)
        contraction = np.interp(radius, (0, zoom * HAND_RADIUS, ZOOM_RADIUS), (0, (zoom - 1) * HAND_RADIUS, 0))
        points = points - contraction[:, None] * normalize_vectors(points - center)
    return points


def extract_canonical_mesh(
    avatar: Avatar, rotations: Float[Array, "joints 3"], cell: float, zoom: float = HAND_ZOOM
) -> Mesh:
    """Extracts the largest component of the zero level set, in canonical space (eq. 2).

    Args:
        avatar: The avatar.
        rotations: The pose on which the shape field is conditioned.
        cell: The cell size of marching cubes, in metres.
        zoom: The factor by which the cells are smaller around the hands.
    """
    weights, hand_centers = sample_weight_volume(avatar), np.asarray(_compute_hand_centers(avatar.skeleton), float)

    def evaluate_field(nodes: np.ndarray) -> np.ndarray:
        points = _contract_points(nodes, hand_centers, zoom)
        chunks = (
            np.pad(points, ((0, -len(points) % QUERY_CHUNK_SIZE), (0, 0)))
            .astype(np.float32)
            .reshape(-1, QUERY_CHUNK_SIZE, 3)
        )
        return np.concatenate([_compute_distance(avatar, weights, rotations, chunk) for chunk in chunks])[
            None, : len(points)
        ]

    low = np.asarray(avatar.body_distance.grid.origin, float)
    mesh = extract_isosurfaces(evaluate_field, low, low + CANONICAL_BOX, cell)[0].extract_largest_component()
    return Mesh(_contract_points(mesh.vertices, hand_centers, zoom), mesh.faces)
