"""Skinned point clouds that depend on a body's shape parameters: samples of its skin, and its keypoints."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from hi4d_jax.body.model import Body, BodyParams, Pose, Skeleton, compute_pose_correctives
from hi4d_jax.body.prior import BODY_JOINT_COUNT
from hi4d_jax.config import Weights
from hi4d_jax.fitting.least_squares import Quadratic, flatten_pose, take_gauss_newton_step, unflatten_pose
from hi4d_jax.fitting.pose_terms import linearize_pose_prior
from hi4d_jax.fitting.skinned_cloud import SkinnedPointCloud
from hi4d_jax.geometry.linear import dot, einsum
from hi4d_jax.geometry.point_cloud import PointCloud, compute_progressive_order, make_point_cloud
from hi4d_jax.mesh.triangle_mesh import Mesh, normalize_vectors

SKIN_POINT_COUNT = 4096
SKIN_OFFSET = 0.004  # metres expected between skin and scan
FIXED_SHAPE_PRIOR = 1e6  # a shape prior weight of at least this value keeps the current shape


@struct.dataclass
class ParametricPointCloud:
    """A skinned point cloud with linear blend shapes, in canonical space."""

    mean: SkinnedPointCloud
    point_directions: Float[Array, "points 3 betas"]
    joint_directions: Float[Array, "joints 3 betas"]
    pose_directions: Float[Array, "points 3 features"] | None = None

    def apply_shape(self, betas: Float[Array, " betas"], pose: Pose | None = None) -> SkinnedPointCloud:
        """Return the canonical cloud for `betas`, with the pose correctives of `pose` if it is given."""
        surface, skeleton = self.mean.surface, self.mean.skeleton
        points = surface.points + einsum("ndb,b->nd", self.point_directions, betas)
        if pose is not None and self.pose_directions is not None:
            points += compute_pose_correctives(self.pose_directions, pose.rotations)
        skeleton = replace(skeleton, joints=skeleton.joints + einsum("jdb,b->jd", self.joint_directions, betas))
        return SkinnedPointCloud(replace(surface, points=points), self.mean.weights, skeleton)

    @jax.jit
    def apply_pose(self, fit: BodyParams) -> PointCloud:
        """Return the shaped and posed points, in world space."""
        return self.apply_shape(fit.betas, fit.pose).apply_pose(fit.pose)

    def subsample(self, count: int) -> Self:
        """Return the first `count` points, which cover the surface evenly."""
        shape_basis, pose_basis = jax.tree.map(lambda x: x[:count], (self.point_directions, self.pose_directions))
        return type(self)(self.mean.subsample(count), shape_basis, self.joint_directions, pose_basis)

    def compute_jacobian(
        self, fit: BodyParams, index: Int[Array, " n"], direction: Float[Array, "n 3"]
    ) -> Float[Array, "n parameters"]:
        """Return the columns of `SkinnedPointCloud.compute_jacobian`, followed by one for each shape parameter."""
        shape_jacobian = jax.jacfwd(lambda betas: self.apply_shape(betas).apply_pose(fit.pose).points)(fit.betas)
        pose_jacobian = self.apply_shape(fit.betas, fit.pose).compute_jacobian(fit.pose, index, direction)
        return jnp.concatenate([pose_jacobian, dot(shape_jacobian[index].mT, direction[:, None])], axis=1)

    def linearize_priors(self, fit: BodyParams, weights: Weights, shape_prior: Array | float) -> Quadratic:
        """Return the model of eq. 1's E_theta and E_beta at `fit`. `shape_prior` is the weight of E_beta."""
        pose_prior = linearize_pose_prior(self.mean.skeleton, fit.pose, fit.pose, weights)
        return Quadratic(
            jnp.concatenate([pose_prior.gradient, shape_prior * fit.betas * (shape_prior < FIXED_SHAPE_PRIOR)]),
            jax.scipy.linalg.block_diag(pose_prior.curvature, shape_prior * jnp.eye(len(fit.betas))),
        )

    def take_step(self, fit: BodyParams, energy: Quadratic, weights: Weights, shape_prior: Array | float) -> BodyParams:
        """Take one Gauss-Newton step on the sum of the priors and `energy`, the model of the data terms at `fit`."""
        return update_body_params(fit, energy + self.linearize_priors(fit, weights, shape_prior))


def update_body_params(fit: BodyParams, energy: Quadratic) -> BodyParams:
    """Take one Gauss-Newton step on `energy`, a model over the flattened pose followed by the shape parameters."""
    beta_count = len(fit.betas)
    parameters = take_gauss_newton_step(jnp.concatenate([flatten_pose(fit.pose), fit.betas]), energy)
    return BodyParams(unflatten_pose(parameters[:-beta_count]), parameters[-beta_count:])


def _regress_skeleton(body: Body) -> tuple[Skeleton, Float[Array, "joints 3 betas"]]:
    """Return the mean skeleton, and the derivative of its joints with respect to the shape parameters."""
    joints = body.joint_regressor @ body.template
    directions = jnp.asarray(np.tensordot(body.joint_regressor, body.shape_directions, 1))
    return Skeleton(joints, 0 * joints, body.parents, body.prior), directions


def make_skin_cloud(body: Body) -> ParametricPointCloud:
    """Sample SKIN_POINT_COUNT points evenly, CLEARANCE above the skin.

    The interiors of the mouth and the eye sockets are excluded, since no scan contains them.
    """
    body = jax.device_get(body)
    mesh = Mesh.from_arrays(body.template, body.faces)
    centers, normals = mesh.vertices[mesh.faces].mean(1), normalize_vectors(mesh.face_vectors)
    is_exposed = ~mesh.contains_points(centers + 0.02 * normals)
    exposed_mesh = Mesh(mesh.vertices, mesh.faces[is_exposed])
    faces = exposed_mesh.sample_surface(4 * SKIN_POINT_COUNT, np.random.default_rng(0))[1]
    faces = np.flatnonzero(is_exposed)[np.unique(faces)]
    faces = np.resize(faces[compute_progressive_order(centers[faces])], SKIN_POINT_COUNT)
    corners, (skeleton, joint_directions) = mesh.faces[faces], _regress_skeleton(body)
    surface = make_point_cloud(centers[faces] + SKIN_OFFSET * normals[faces], normals[faces], mesh.area)
    mean = SkinnedPointCloud(surface, body.weights[corners].mean(1), skeleton)
    point_directions = body.shape_directions[corners].mean(1)
    pose_directions = body.pose_directions[corners].mean(1) if body.pose_directions.any() else None
    return jax.device_put(ParametricPointCloud(mean, point_directions, joint_directions, pose_directions))


def make_keypoint_cloud(body: Body) -> ParametricPointCloud:
    """Return the first BODY_JOINT_COUNT joints, followed by the body's keypoint vertices. Normals are placeholders."""
    body = jax.device_get(body)
    vertices, (skeleton, joint_directions) = np.array(body.keypoint_vertices, int), _regress_skeleton(body)
    points, weights, directions = (
        jnp.asarray(np.concatenate([joint_values[:BODY_JOINT_COUNT], vertex_values[vertices]], dtype=np.float32))
        for joint_values, vertex_values in (
            (skeleton.joints, body.template),
            (np.eye(len(body.parents)), body.weights),
            (joint_directions, body.shape_directions),
        )
    )
    mean = SkinnedPointCloud(PointCloud(points, jnp.ones_like(points), jnp.zeros(())), weights, skeleton)
    return jax.device_put(ParametricPointCloud(mean, directions, joint_directions))
