"""The SMPL-family forward pass."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from hi4d_jax.body.prior import GaussianMixture
from hi4d_jax.geometry.linear import einsum
from hi4d_jax.geometry.rotations import matrix_from_rotvec
from hi4d_jax.geometry.skinning import (
    blend_transforms,
    compose_affine,
    compute_forward_kinematics,
    invert_affine,
    transform_points,
)
from hi4d_jax.mesh.triangle_mesh import Mesh

ORIGIN = (0.0, 0.0, 0.0)


@struct.dataclass
class Pose:
    """The joint rotations and the translation of one person."""

    rotations: Float[Array, "joints 3"]
    """Rotation vectors relative to the parent. Row 0 is SMPL's `global_orient`, about the shaped pelvis."""
    translation: Float[Array, "3"]
    """SMPL's `transl`, in metres."""

    @classmethod
    def from_arrays(cls, rotations: ArrayLike, translation: ArrayLike = ORIGIN) -> Self:
        """Converts (joints, 3) rotation vectors and a (3,) translation to float32 on the default device."""
        return cls(*jax.device_put((np.asarray(rotations, np.float32), np.asarray(translation, np.float32))))


@struct.dataclass
class BodyParams:
    """A pose and the coefficients of the shape components."""

    pose: Pose
    betas: Float[Array, " betas"]

    @classmethod
    def from_arrays(cls, pose: Pose, betas: ArrayLike) -> Self:
        """Converts `betas` to float32 on the default device."""
        return cls(pose, jax.device_put(np.asarray(betas, np.float32)))


@struct.dataclass
class Skeleton:
    """The kinematic tree of a body of one shape."""

    joints: Float[Array, "joints 3"]
    """Positions in the rest pose, in metres."""
    canonical: Float[Array, "joints 3"]
    """The rotations of the pose in which the skinned points are stored."""
    parents: tuple[int, ...] = struct.field(pytree_node=False)
    prior: GaussianMixture | None = None
    """The pose prior, or None for the built-in joint ranges."""

    @jax.jit
    def compute_bone_transforms(self, pose: Pose) -> Float[Array, "joints 3 4"]:
        """Returns each bone's transform from canonical space to the world."""
        return compose_affine(
            self.compute_rest_transforms(pose),
            invert_affine(compute_forward_kinematics(self.canonical, self.joints, self.parents)),
        )

    def compute_rest_transforms(self, pose: Pose) -> Float[Array, "joints 3 4"]:
        """Returns each bone's transform from the rest pose to the world."""
        return compute_forward_kinematics(pose.rotations, self.joints, self.parents).at[..., 3].add(pose.translation)


@struct.dataclass
class Body:
    """A body model in SMPL's layout: metres, +Y up, a T-pose that faces +Z."""

    template: Float[Array, "vertices 3"]
    faces: Int[Array, "faces 3"]
    shape_directions: Float[Array, "vertices 3 betas"]
    pose_directions: Float[Array, "vertices 3 features"]
    joint_regressor: Float[Array, "joints vertices"]
    weights: Float[Array, "vertices joints"]
    parents: tuple[int, ...] = struct.field(pytree_node=False)
    name: str = struct.field(pytree_node=False)
    digest: str = struct.field(pytree_node=False)
    """SHA-256 of the model file."""
    gender: str = struct.field(pytree_node=False)
    keypoint_vertices: tuple[int, ...] = struct.field(pytree_node=False)
    """Nose, eyes, ears, toes and heels, in smplx's order. Empty for an unknown topology."""
    prior: GaussianMixture | None = None

    def compute_rest_vertices(self, betas: Float[Array, " betas"]) -> Float[Array, "vertices 3"]:
        """Returns the vertices of the shape `betas` in the rest pose, in metres."""
        return self.template + einsum("vdb,b->vd", self.shape_directions, betas)

    def make_skeleton(self, betas: Float[Array, " betas"]) -> Skeleton:
        """Regresses the joints of the shape `betas`. The skeleton's canonical pose is the rest pose."""
        joints = einsum("jv,vd->jd", self.joint_regressor, self.compute_rest_vertices(betas))
        return Skeleton(joints, jnp.zeros_like(joints), self.parents, self.prior)


def compute_pose_correctives(
    directions: Float[Array, "n 3 features"], rotations: Float[Array, "joints 3"]
) -> Float[Array, "n 3"]:
    """Returns the offsets in metres, in the rest pose, of SMPL's pose blend shapes `directions` at `rotations`."""
    return einsum("vdf,f->vd", directions, (matrix_from_rotvec(rotations[1:]) - np.eye(3)).ravel())


@jax.jit
def pose_body(
    body: Body, betas: Float[Array, " betas"], pose: Pose
) -> tuple[Float[Array, "vertices 3"], Float[Array, "joints 3"]]:
    """Returns world vertices and joints in metres: add shape, regress joints, add pose correctives, skin, translate."""
    skeleton = body.make_skeleton(betas)
    corrected = body.compute_rest_vertices(betas) + compute_pose_correctives(body.pose_directions, pose.rotations)
    bones = skeleton.compute_rest_transforms(pose)
    return transform_points(blend_transforms(body.weights, bones), corrected), transform_points(bones, skeleton.joints)


def make_body_mesh(body: Body, params: BodyParams) -> Mesh:
    """Returns the posed body as a host mesh, in world coordinates."""
    return Mesh.from_arrays(pose_body(body, params.betas, params.pose)[0], body.faces)
