"""An avatar prepared for tracking: its mesh at a static size, and the data that is constant across frames."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int
from pykdtree.kdtree import KDTree

from hi4d_jax.avatar.displacement import DisplacementGrids, make_displacement_grids
from hi4d_jax.avatar.fields import Volume
from hi4d_jax.avatar.meshing import HAND_ZOOM, extract_canonical_mesh, sample_weight_volume
from hi4d_jax.avatar.model import Avatar, make_canonical_body
from hi4d_jax.body.model import Body, Pose
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.geometry.linear import apply_matrix, invert_matrix, normalize_vector
from hi4d_jax.geometry.point_cloud import PointCloud, compute_progressive_order, make_point_cloud
from hi4d_jax.geometry.scheduling import materialize, take_rows
from hi4d_jax.geometry.skinning import transform_points
from hi4d_jax.mesh.triangle_mesh import Mesh, normalize_vectors

BODY_POINT_COUNT = 256
COARSE_VERTEX_COUNT = 8192
VERTICES_PER_CELL_AREA = 1.55  # of marching cubes on a smooth surface
EXTRA_FACE_COUNT = 2048  # a closed mesh has two faces per vertex, and four more for each handle
FINITE_DIFFERENCE_STEP = 0.005  # metres
CLOTH_DISTANCE_RANGE = (0.012, 0.025)  # metres from the body at which the cloth weight is 0 and 1
LOOSENESS_RANGE = (0.025, 0.045)  # the same for the looseness
DIFFUSION_STEP_COUNT = 300  # of averaging over neighbours, which reaches about 10 cm
MIN_FIELD_SLOPE = 0.5
MAX_NEWTON_STEP = 0.01  # metres
NETWORK_NEWTON_STEP_COUNT = 4


@struct.dataclass
class Template:
    """One avatar's tracking data, in canonical space. Sizes are static, so templates of different people stack."""

    avatar: Avatar
    weight_volume: Volume
    """The skinning field, sampled on a grid."""
    cloud: SkinnedPointCloud
    """The canonical mesh's vertices in progressive order, padded with duplicates."""
    faces: Int[Array, "faces 3"]
    """Padded with degenerate faces."""
    tangent_neighbors: Int[Array, "4 vertices"]
    """Four neighbours of each vertex, anticlockwise, from which its normal is computed."""
    field_values: Float[Array, " vertices"]
    """The shape field at each vertex, in the pose for which the mesh was extracted."""
    field_slopes: Float[Array, " vertices"]
    """The shape field's derivative along each normal."""
    displacement_grids: DisplacementGrids
    cloth_weight: Float[Array, " rows"]
    """For each row of the displacement table, from 0 on bare skin to 1 on loose cloth."""
    looseness: Float[Array, " vertices"]
    """From 0, to 1 on cloth that hangs as far from the body as a skirt."""
    body_cloud: SkinnedPointCloud
    """The body vertices nearest to the first BODY_POINT_COUNT vertices."""
    coarse_patches: Int[Array, "patches size"]
    """The search patches of the first COARSE_VERTEX_COUNT vertices."""

    def compute_canonical_vertices(
        self, rotations: Float[Array, "joints 3"], network: Any = None
    ) -> Float[Array, "vertices 3"]:
        """Eq. 2 with fixed faces: project the vertices onto the shape field's level set by Newton steps.

        Args:
            rotations: The pose that conditions the field.
            network: Parameters that replace those of the avatar's shape network.
        """
        avatar = self.avatar if network is None else replace(self.avatar, shape_params=network)
        points = self.cloud.surface.points
        for _ in range(1 if network is None else NETWORK_NEWTON_STEP_COUNT):
            field = avatar.compute_distance(points, self.cloud.weights, rotations)
            offset = (field - self.field_values) / self.field_slopes
            points -= self.cloud.surface.normals * jnp.clip(offset, -MAX_NEWTON_STEP, MAX_NEWTON_STEP)[:, None]
        return points

    def subsample_cloud(self, cloud: SkinnedPointCloud) -> SkinnedPointCloud:
        """Return the first COARSE_VERTEX_COUNT points of this template's refined `cloud`, with search patches."""
        cloud = cloud.subsample(COARSE_VERTEX_COUNT)
        return replace(cloud, surface=replace(cloud.surface, patches=self.coarse_patches))

    def make_refined_cloud(self, points: Float[Array, "vertices 3"], pose: Pose) -> SkinnedPointCloud:
        """Return the cloud with new canonical `points`. Its normals are exact in `pose`, even where skinning shears."""
        transforms = self.cloud.compute_point_transforms(pose)
        points_posed = materialize(transform_points(transforms, points))
        plus_u, plus_v, minus_u, minus_v = (take_rows(points_posed, index) for index in self.tangent_neighbors)
        normals_posed = jnp.cross(materialize(plus_u - minus_u), materialize(plus_v - minus_v))
        normals = materialize(apply_matrix(invert_matrix(transforms[..., :3]), materialize(normals_posed)))
        surface = replace(self.cloud.surface, points=points, normals=normalize_vector(normals))
        return replace(self.cloud, surface=surface)


@jax.jit
def _sample_fields(avatar: Avatar, volume: Volume, surface: PointCloud, rotations: Array) -> tuple[Array, Array, Array]:
    """Return the skinning weights, the shape field and its derivative along the normal, at each point."""
    weights = volume(surface.points)
    offsets = FINITE_DIFFERENCE_STEP * jnp.array([-1, 0, 1])[:, None, None] * surface.normals
    inner, values, outer = jax.lax.map(
        lambda offset: avatar.compute_distance(surface.points + offset, weights, rotations), offsets
    )
    return weights, values, jnp.maximum((outer - inner) / (2 * FINITE_DIFFERENCE_STEP), MIN_FIELD_SLOPE)


def _diffuse_body_distances(mesh: Mesh, body_mesh: Mesh) -> np.ndarray:
    """Return each vertex's squared distance to the body, diffused, since cloth on a leg can later swing off it."""
    squared_distances = body_mesh.compute_signed_distance(mesh.vertices, exact_within=0).clip(0) ** 2
    adjacency = mesh.compute_adjacency()
    diffusion = adjacency / adjacency.sum(1)[:, None]
    for _ in range(DIFFUSION_STEP_COUNT):
        squared_distances = diffusion @ squared_distances
    return squared_distances


def _compute_cloth_weights(mesh: Mesh, squared_distances: np.ndarray, grids: DisplacementGrids) -> np.ndarray:
    """Return each row's cloth weight, from the result of `_diffuse_body_distances`."""
    rows, row_weights = map(np.asarray, jax.jit(DisplacementGrids.compute_interpolation_weights)(grids, mesh.vertices))
    total, count = (
        np.bincount(rows.ravel(), (row_weights * values).ravel(), len(grids.neighbors))
        for values in (squared_distances[:, None], 1)
    )
    return np.interp(np.sqrt(total / (count + 1e-9)), CLOTH_DISTANCE_RANGE, (0, 1)).astype(np.float32)


def _find_tangent_neighbors(mesh: Mesh) -> np.ndarray:
    """Return (4, vertices) indices: the neighbour furthest along each of the tangents +u, +v, -u and -v."""
    normals, (start, end) = mesh.vertex_normals, mesh.edges.T
    u = normalize_vectors(np.cross(normals, np.eye(3)[np.abs(normals).argmin(1)]))
    neighbors = np.zeros((4, len(normals)), int)
    for row, tangent in zip(neighbors, (u, np.cross(normals, u), -u, np.cross(u, normals)), strict=True):
        projection, max_projection = (
            np.einsum("nd,nd->n", mesh.vertices[end], tangent[start]),
            np.full(len(row), -np.inf),
        )
        np.maximum.at(max_projection, start, projection)
        is_furthest = projection == max_projection[start]
        row[start[is_furthest]] = end[is_furthest]
    return neighbors


def extract_bounded_mesh(
    avatar: Avatar, body_mesh: Mesh, rotations: Array, max_vertex_count: int, zoom: float = HAND_ZOOM
) -> Mesh:
    """Extract and smooth the canonical mesh, at about the finest resolution that fits `max_vertex_count`.

    Args:
        avatar: The avatar.
        body_mesh: Its body in canonical space, whose area gives the initial cell size.
        rotations: The (joints, 3) pose that conditions the shape field.
        max_vertex_count: Upper bound on the number of vertices.
        zoom: The factor by which cells are smaller around the hands.
    """
    cell_size = np.sqrt(VERTICES_PER_CELL_AREA * body_mesh.area / max_vertex_count)
    while True:
        mesh = extract_canonical_mesh(avatar, rotations, cell_size, zoom)
        if len(mesh.vertices) <= max_vertex_count and len(mesh.faces) <= 2 * max_vertex_count + EXTRA_FACE_COUNT:
            return mesh.apply_smoothing()
        cell_size *= 1.01 * np.sqrt(max(len(mesh.vertices) / max_vertex_count, 1))


def make_template(avatar: Avatar, body: Body, rotations: Float[Array, "joints 3"], vertex_count: int) -> Template:
    """Mesh an avatar for the pose `rotations`, and pad the mesh to exactly `vertex_count` vertices."""
    body_mesh = make_canonical_body(body, avatar.betas, avatar.skeleton.canonical)
    mesh = extract_bounded_mesh(avatar, body_mesh, rotations, vertex_count)
    order = compute_progressive_order(mesh.vertices)
    padded_order, inverse_order = order[np.arange(vertex_count) % len(order)], np.argsort(order)
    points, normals = mesh.vertices[padded_order], mesh.vertex_normals[padded_order]
    surface = make_point_cloud(points, normals, mesh.area)
    coarse_surface = make_point_cloud(points[:COARSE_VERTEX_COUNT], normals[:COARSE_VERTEX_COUNT], mesh.area)
    assert coarse_surface.patches is not None
    faces = np.pad(inverse_order[mesh.faces], ((0, 2 * vertex_count + EXTRA_FACE_COUNT - len(mesh.faces)), (0, 0)))
    weight_volume, grids = sample_weight_volume(avatar), make_displacement_grids(mesh.vertices)
    weights, field_values, field_slopes = _sample_fields(avatar, weight_volume, surface, rotations)

    nearest = KDTree(body_mesh.vertices).query(mesh.vertices[order[:BODY_POINT_COUNT]])[1]
    body_points, body_normals = jnp.asarray(body_mesh.vertices[nearest]), jnp.asarray(body_mesh.vertex_normals[nearest])
    body_surface = PointCloud(body_points, body_normals, surface.spacing)
    squared_distances = _diffuse_body_distances(mesh, body_mesh)
    return Template(
        avatar=avatar,
        weight_volume=weight_volume,
        cloud=SkinnedPointCloud(surface, weights, avatar.skeleton),
        faces=jnp.asarray(faces),
        tangent_neighbors=jnp.asarray(inverse_order[_find_tangent_neighbors(mesh)[:, padded_order]]),
        field_values=field_values,
        field_slopes=field_slopes,
        displacement_grids=grids,
        cloth_weight=jnp.asarray(_compute_cloth_weights(mesh, squared_distances, grids)),
        looseness=jnp.asarray(
            np.interp(np.sqrt(squared_distances[padded_order]), LOOSENESS_RANGE, (0, 1)), jnp.float32
        ),
        body_cloud=SkinnedPointCloud(body_surface, np.asarray(body.weights)[nearest], avatar.skeleton),
        coarse_patches=coarse_surface.patches,
    )


def split_vertex_values(values: Float[Array, "people vertices ..."], meshes: Sequence[Mesh]) -> list[np.ndarray]:
    """Return each person's `values` without the padding. `meshes` is the result of `make_posed_meshes`."""
    return [row[: len(mesh.vertices)] for row, mesh in zip(np.asarray(values), meshes, strict=True)]


def make_posed_meshes(templates: Template, vertices: Float[Array, "people vertices 3"]) -> list[Mesh]:
    """Return one mesh per person from `vertices` and the templates' faces, without the padding."""
    return [
        Mesh.from_arrays(points[: faces.max() + 1], faces[faces[:, 0] != faces[:, 1]])
        for points, faces in zip(np.asarray(vertices), np.asarray(templates.faces), strict=True)
    ]
