"""Skinned point clouds: the common representation in which bodies and avatars are fitted to scans."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from hi4d_jax.body.model import Pose, Skeleton
from hi4d_jax.geometry.linear import apply_matrix, dot, einsum, multiply_matrices, normalize_vector
from hi4d_jax.geometry.point_cloud import PointCloud
from hi4d_jax.geometry.rotations import compute_left_jacobian
from hi4d_jax.geometry.skinning import blend_transforms, compute_descendant_matrix, transform_points


@struct.dataclass
class SkinnedPointCloud:
    """Oriented points with skinning weights and a skeleton."""

    surface: PointCloud
    """In canonical space."""
    weights: Float[Array, "points joints"]
    skeleton: Skeleton

    def subsample(self, count: int) -> Self:
        """Return the first `count` points, which cover the surface evenly. Leading axes are preserved."""
        return type(self)(self.surface.subsample(count), self.weights[..., :count, :], self.skeleton)

    def extract_subset(self, index: Int[Array, " n"]) -> Self:
        """Return the points at `index`, with the same skeleton."""
        return type(self)(self.surface.extract_subset(index), self.weights[index], self.skeleton)

    def compute_point_transforms(self, pose: Pose) -> Float[Array, "points 3 4"]:
        """Return each point's blended transform from canonical space to world space."""
        return blend_transforms(self.weights, self.skeleton.compute_bone_transforms(pose))

    @jax.jit
    def apply_pose(self, pose: Pose) -> PointCloud:
        """Eq. 3: transform points and normals from canonical space to world space by linear blend skinning."""
        transforms, surface = self.compute_point_transforms(pose), self.surface
        normals = normalize_vector(apply_matrix(transforms[..., :3], surface.normals))
        return replace(surface, points=transform_points(transforms, surface.points), normals=normals)

    @jax.jit
    def compute_jacobian(
        self, pose: Pose, index: Int[Array, " n"], direction: Float[Array, "n 3"]
    ) -> Float[Array, "n dof"]:
        """Differentiate the posed points at `index`, each projected on its world-space `direction`, analytically.

        The columns are in the order of `flatten_pose`: rotation vectors, then translation.
        """
        parents = self.skeleton.parents
        rest_transforms = self.skeleton.compute_rest_transforms(pose)
        pivots = transform_points(rest_transforms, self.skeleton.joints)
        parent_rotations = jnp.concatenate([jnp.eye(3)[None], rest_transforms[np.array(parents[1:]), :, :3]])
        axes = multiply_matrices(parent_rotations, compute_left_jacobian(pose.rotations))

        # A joint rotates the part of a point that is skinned to its subtree. Points are on the last axis, where the
        # arithmetic vectorises.
        weights, points, directions = self.weights[index].T, self.surface.points[index].T, direction.T
        descendants, bones = compute_descendant_matrix(parents), self.skeleton.compute_bone_transforms(pose)
        subtree_weights = einsum("jk,kn->jn", descendants, weights)
        lever = []
        for d in range(3):
            bone_points = dot(bones[:, None, d, :3], points.T[None]) + bones[:, d, 3:]
            lever.append(einsum("jk,kn->jn", descendants, weights * bone_points) - subtree_weights * pivots[:, d, None])
        torque = [lever[d - 2] * directions[d - 1] - lever[d - 1] * directions[d - 2] for d in range(3)]
        rotation_jacobian = sum(axes[:, d, :, None] * torque[d][:, None] for d in range(3))
        return jnp.concatenate([jnp.reshape(rotation_jacobian, (-1, len(index))), directions]).T
