"""An avatar: one person's learned shape and skinning, with occupancy queries and initialization."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float
from scipy import ndimage

from hi4d_jax.avatar.fields import CANONICAL_BOX, ShapeField, SkinningField, Volume, compute_occupancy_logit
from hi4d_jax.avatar.search import Root, SearchLandmarks, Skinning, search_roots
from hi4d_jax.avatar.snarf import DeepShapeField, DeepSkinningField
from hi4d_jax.avatar.snarf_search import WeightFunction, search_from_bones
from hi4d_jax.body.model import Body, BodyParams, Pose, Skeleton, make_body_mesh
from hi4d_jax.body.prior import make_symmetric_pose
from hi4d_jax.geometry.grid import Grid
from hi4d_jax.geometry.linear import einsum
from hi4d_jax.geometry.point_cloud import compute_progressive_order, compute_squared_distances
from hi4d_jax.geometry.scheduling import map_chunked, map_masked
from hi4d_jax.geometry.skinning import blend_transforms
from hi4d_jax.mesh.isosurface import sample_fields
from hi4d_jax.mesh.triangle_mesh import Mesh

# With the legs apart and the arms lowered slightly, limbs do not touch and a skirt is stretched little.
CANONICAL_POSES = {"grid": {(1, 2): (0, 0, 0.1), (16, 17): (0, 0, -0.5)}, "snarf": {(1, 2): (0, 0, np.pi / 6)}}
SHAPE_FIELDS = {"grid": ShapeField, "snarf": DeepShapeField}
SKINNING_FIELDS = {"grid": SkinningField, "snarf": DeepSkinningField}
DISTANCE_CELL_SIZE = 0.01  # metres
WEIGHTS_CELL_SIZE = 0.03
# Interpolating the distance and averaging the scans both erode fingers, each by about half of this Laplacian weight.
SHARPENING = 1 / 6
WEIGHT_SOURCE_COUNT = 2048
BLEND_WIDTH_POLYNOMIAL = (5.0, 0.2, 0.003)  # metres, as a function of the distance from the skin
LANDMARK_COUNT = 512
FIRST_PASS_STEP_COUNT, SECOND_PASS_STEP_COUNT = 2, 5
FIRST_PASS_TOLERANCE = 2e-4  # metres of error, above which a point is searched again
QUERY_CHUNK_SIZE = 4096
NO_ROOT_DISTANCE = 0.5  # metres: the signed distance of a point with no root


@struct.dataclass
class Avatar:
    """The parameters of both fields, and the canonical body that they are defined over. Lengths are in metres."""

    betas: Float[Array, " betas"]
    skeleton: Skeleton
    body_distance: Volume
    body_weights: Volume
    landmarks: Float[Array, "landmarks 3"]
    """Canonical points distributed over the body, from which searches start."""
    mean_rotations: Float[Array, "joints 3"]
    """The mean pose of the training scans."""
    shape_params: Any
    skinning_params: Any
    network: str = struct.field(pytree_node=False, default="grid")

    def compute_skinning_weights(self, point: Float[Array, "... 3"] | None) -> Float[Array, "... joints"]:
        """Evaluates the skinning field at canonical `point`, or at every node of `body_weights` if it is None."""
        field = SKINNING_FIELDS[self.network](self.skeleton.parents)
        return jnp.asarray(field.apply(self.skinning_params, self.body_weights, point))

    def sample_weight_volume(self) -> Volume:
        """Samples the skinning field on a grid, from which searches and meshes interpolate it."""
        return Volume(self.body_weights.grid, self.compute_skinning_weights(None))

    def compute_distance(
        self, point: Float[Array, "... 3"], weights: Float[Array, "... joints"], rotations: Float[Array, "joints 3"]
    ) -> Float[Array, "..."]:
        """Returns the signed distance at canonical `point`, whose skinning weights are `weights`, for a pose."""
        field, angles = SHAPE_FIELDS[self.network](self.skeleton.parents), rotations - self.mean_rotations
        return jnp.asarray(field.apply(self.shape_params, self.body_distance, point, weights, angles))


def make_grid_skinning(weights: Volume, bones: Float[Array, "joints 3 4"]) -> Skinning:
    """Blends the bone transforms once at each node of `weights`, so that a search step is one interpolation."""
    transforms = Volume(weights.grid, blend_transforms(weights.values, bones).reshape(-1, 12))
    return lambda point: transforms(point).reshape(*point.shape[:-1], 3, 4)


def find_grid_roots(avatar: Avatar, weights: Volume, pose: Pose, points_posed: Float[Array, "n 3"]) -> Root:
    """Returns (n, 1) roots: for each world point, the root with the least signed distance.

    Most points have one root, a few steps from the nearest landmark. Only those that are near a second part of the
    body, or converge slowly, get a second start and more steps.
    """
    skinning = make_grid_skinning(weights, avatar.skeleton.compute_bone_transforms(pose))
    starts = SearchLandmarks.from_landmarks(avatar.landmarks, skinning(avatar.landmarks))

    def search_nearest_start(points: Array) -> tuple[Root, Array]:
        nearest, is_ambiguous = starts.compute_nearest_start(points)
        return search_roots(skinning, points, nearest[:, None], FIRST_PASS_STEP_COUNT), is_ambiguous

    def search_two_starts(points: Array) -> Root:
        roots = search_roots(skinning, points, starts.compute_two_starts(points), SECOND_PASS_STEP_COUNT)
        distances = jnp.where(
            roots.converged,
            avatar.compute_distance(roots.point, weights(roots.point), pose.rotations),
            NO_ROOT_DISTANCE,
        )
        deepest = (distances[:, 1] < distances[:, 0]).astype(int)
        return jax.tree.map(lambda x: x[jnp.arange(len(points)), deepest, None], roots)

    roots, is_ambiguous = map_chunked(search_nearest_start, points_posed, QUERY_CHUNK_SIZE)
    needs_second_pass = is_ambiguous | (roots.error[:, 0] > FIRST_PASS_TOLERANCE)
    return map_masked(
        needs_second_pass,
        lambda points: map_chunked(search_two_starts, points, QUERY_CHUNK_SIZE // 2),
        points_posed,
        roots,
    )


def make_snarf_weight_function(avatar: Avatar) -> WeightFunction:
    """Returns the skinning network of a "snarf" avatar, as a function of canonical points."""
    field = DeepSkinningField(avatar.skeleton.parents)
    return field.bind(avatar.skinning_params).make_function(avatar.body_weights)


def find_roots(avatar: Avatar, weights: Volume, pose: Pose, points_posed: Float[Array, "n 3"]) -> Root:
    """Finds the canonical correspondences of world points, with the search that belongs to the avatar's network.

    Args:
        avatar: The avatar.
        weights: The result of `avatar.sample_weight_volume()`.
        pose: The avatar's pose.
        points_posed: World points, in metres.

    Returns:
        (n, k) roots, where k is 1 for grids and the number of start bones for SNARF's networks.
    """
    if avatar.network == "snarf":
        bones = avatar.skeleton.compute_bone_transforms(pose)
        roots = search_from_bones(make_snarf_weight_function(avatar), bones[None], points_posed[None])
        return jax.tree.map(lambda x: x[0], roots)
    return find_grid_roots(avatar, weights, pose, points_posed)


def reduce_root_distances(distances: Float[Array, "... k"], roots: Root) -> Float[Array, "..."]:
    """Returns the minimum over the converged roots, since a posed point is inside if any of its roots is."""
    return jnp.where(roots.converged, distances, NO_ROOT_DISTANCE).min(-1)


@jax.jit
def compute_occupancy(avatar: Avatar, pose: Pose, points_posed: Float[Array, "n 3"]) -> Float[Array, " n"]:
    """Returns the probability that each world point lies inside the posed avatar."""
    weights = avatar.sample_weight_volume()

    def compute_posed_distance(roots: Root) -> Array:
        return reduce_root_distances(avatar.compute_distance(roots.point, weights(roots.point), pose.rotations), roots)

    return jax.nn.sigmoid(
        compute_occupancy_logit(
            map_chunked(compute_posed_distance, find_roots(avatar, weights, pose, points_posed), QUERY_CHUNK_SIZE)
        )
    )


@jax.jit
def _diffuse_weights(grid: Grid, sources: Float[Array, "n 3"], weights: Float[Array, "n joints"]) -> Array:
    """Averages the weights of `sources` over a width that grows with distance, so that loose cloth bends smoothly."""

    def compute_node_weights(node: Array) -> Array:
        distances = jnp.sqrt(compute_squared_distances(node[None], sources)[0])
        min_distance = distances.min()
        blended = einsum(
            "n,nj->j",
            jnp.exp((min_distance - distances) / jnp.polyval(jnp.array(BLEND_WIDTH_POLYNOMIAL), min_distance)),
            weights,
        )
        return blended / blended.sum()

    return jax.lax.map(compute_node_weights, grid.compute_node_positions(), batch_size=128)


def make_canonical_body(body: Body, betas: Array, canonical: Float[Array, "joints 3"]) -> Mesh:
    """Returns the mesh of the body of shape `betas`, in the pose whose rotations are `canonical`."""
    return make_body_mesh(body, BodyParams(Pose(canonical, jnp.zeros(3)), betas))


@partial(jax.jit, static_argnums=(0, 1))
def _initialize_params(network: str, parents: tuple[int, ...], distance: Volume, weights: Volume, key: Array) -> tuple:
    point, angles = jnp.zeros(3), jnp.zeros((len(parents), 3))
    shape = SHAPE_FIELDS[network](parents).init(key, distance, point, weights(point), angles)
    return shape, SKINNING_FIELDS[network](parents).init(key, weights, point)


def initialize_avatar(body: Body, betas: Array, network: str = "grid", seed: int = 0) -> Avatar:
    """Creates an untrained avatar.

    Args:
        body: The body model.
        betas: The person's shape coefficients.
        network: With "grid", the shape and skinning equal the body's. With "snarf", the shape is a sphere.
        seed: The seed of the initial network parameters.
    """
    canonical = jnp.asarray(make_symmetric_pose(CANONICAL_POSES[network], len(body.parents)))
    mesh = make_canonical_body(body, betas, canonical)
    center = jnp.asarray((mesh.vertices.min(0) + mesh.vertices.max(0)) / 2)
    fine, coarse = (Grid.from_center(center, CANONICAL_BOX, cell) for cell in (DISTANCE_CELL_SIZE, WEIGHTS_CELL_SIZE))

    low = np.asarray(fine.origin, float)
    values = sample_fields(
        lambda x: mesh.compute_signed_distance(x)[None], low, low + CANONICAL_BOX, DISTANCE_CELL_SIZE
    )
    values = values[0, : fine.shape[0], : fine.shape[1], : fine.shape[2]]
    distance = Volume(fine, jnp.asarray((values - SHARPENING * ndimage.laplace(values)).reshape(-1, 1)))

    order = compute_progressive_order(mesh.vertices)[:WEIGHT_SOURCE_COUNT]
    sources = jnp.asarray(mesh.vertices[order])
    weights = Volume(coarse, _diffuse_weights(coarse, sources, np.asarray(body.weights)[order]))
    skeleton = replace(body.make_skeleton(betas), canonical=canonical)
    shape, skinning = _initialize_params(network, body.parents, distance, weights, jax.random.key(seed))
    return Avatar(betas, skeleton, distance, weights, sources[:LANDMARK_COUNT], 0 * canonical, shape, skinning, network)
