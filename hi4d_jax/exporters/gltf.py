"""Export of avatars as one skinned, animated GLB."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pygltflib as gltf
from scipy.spatial.transform import Rotation

from hi4d_jax.annotate.palette import PERSON_COLORS
from hi4d_jax.avatar.meshing import extract_canonical_mesh, sample_weight_volume
from hi4d_jax.body.model import Pose, Skeleton
from hi4d_jax.geometry.skinning import compute_forward_kinematics, invert_affine
from hi4d_jax.results.avatars import SavedAvatar

CELL_SIZE = 0.008  # metres
MAX_JOINTS_PER_VERTEX = 4  # most viewers read only JOINTS_0 and WEIGHTS_0
COMPONENT_TYPES = {"float32": gltf.FLOAT, "uint32": gltf.UNSIGNED_INT, "uint8": gltf.UNSIGNED_BYTE}
ACCESSOR_TYPES = {(): "SCALAR", (3,): "VEC3", (4,): "VEC4", (4, 4): "MAT4"}


class _DocumentBuilder:
    """A glTF document with one scene, one animation and one binary buffer."""

    def __init__(self) -> None:
        self.root = gltf.GLTF2(scene=0, scenes=[gltf.Scene()], animations=[gltf.Animation(name="motion")])
        self.buffer = bytearray()

    def add_accessor(self, values: np.ndarray, dtype: str = "float32", target: int | None = None) -> int:
        """Append `values` to the buffer, and return the index of their accessor."""
        values, root = np.ascontiguousarray(values, dtype), self.root
        root.bufferViews.append(
            gltf.BufferView(buffer=0, byteOffset=len(self.buffer), byteLength=values.nbytes, target=target)
        )
        low, high = (np.ravel(bound).tolist() for bound in (values.min(0), values.max(0)))
        types = {"componentType": COMPONENT_TYPES[dtype], "type": ACCESSOR_TYPES[values.shape[1:]]}
        view_index = len(root.bufferViews) - 1
        root.accessors.append(gltf.Accessor(bufferView=view_index, min=low, max=high, count=len(values), **types))
        self.buffer += values.tobytes()
        return len(root.accessors) - 1

    def add_channel(self, node: int, path: str, time_accessor: int, values: np.ndarray) -> None:
        """Animate the property `path` of a node, with one row of `values` per keyframe."""
        animation, target = self.root.animations[0], gltf.AnimationChannelTarget(node=node, path=path)
        animation.samplers.append(gltf.AnimationSampler(input=time_accessor, output=self.add_accessor(values)))
        animation.channels.append(gltf.AnimationChannel(sampler=len(animation.samplers) - 1, target=target))

    def add_skeleton(self, skeleton: Skeleton, poses: Pose, time_accessor: int) -> int:
        """Add one animated node per joint, and return the index of their skin."""
        nodes, root_node, joints = self.root.nodes, len(self.root.nodes), np.asarray(skeleton.joints, float)
        self.root.scenes[0].nodes.append(root_node)
        for joint, parent in enumerate(skeleton.parents):
            quaternions = Rotation.from_rotvec(np.array(poses.rotations[:, joint], float)).as_quat()
            # q and -q are the same rotation, but some players interpolate between them along the longer arc.
            quaternions[1:] *= np.cumprod(np.where((quaternions[1:] * quaternions[:-1]).sum(1) < 0, -1, 1))[:, None]
            offset = joints[joint] + (np.asarray(poses.translation[0]) if parent < 0 else -joints[parent])
            children = [root_node + child for child, index in enumerate(skeleton.parents) if index == joint]
            transform = {"translation": offset.tolist(), "rotation": quaternions[0].tolist()}
            nodes.append(gltf.Node(name=f"joint {joint}", children=children, **transform))
            self.add_channel(root_node + joint, "rotation", time_accessor, quaternions)
        self.add_channel(root_node, "translation", time_accessor, joints[0] + np.asarray(poses.translation))
        inverse_bind = np.tile(np.eye(4), (len(joints), 1, 1))
        bind = compute_forward_kinematics(skeleton.canonical, skeleton.joints, skeleton.parents)
        inverse_bind[:, :3] = invert_affine(bind)
        inverse_bind[:, :3, 3] -= joints
        self.root.skins.append(
            gltf.Skin(joints=list(range(root_node, len(nodes))), inverseBindMatrices=self.add_accessor(inverse_bind.mT))
        )
        return len(self.root.skins) - 1

    def add_mesh(self, saved_avatar: SavedAvatar, color: np.ndarray) -> int:
        """Add the avatar's canonical mesh with its skinning weights and an sRGB `color`, and return its index."""
        avatar, root = saved_avatar.avatar, self.root
        mesh = extract_canonical_mesh(avatar, avatar.mean_rotations, CELL_SIZE).apply_smoothing()
        weights = np.asarray(sample_weight_volume(avatar)(mesh.vertices))
        joints = np.argsort(-weights, axis=1)[:, :MAX_JOINTS_PER_VERTEX]
        weights = np.take_along_axis(weights, joints, 1)
        attributes = gltf.Attributes(
            POSITION=self.add_accessor(mesh.vertices, target=gltf.ARRAY_BUFFER),
            NORMAL=self.add_accessor(mesh.vertex_normals, target=gltf.ARRAY_BUFFER),
            JOINTS_0=self.add_accessor(joints * (weights > 0), "uint8", gltf.ARRAY_BUFFER),
            WEIGHTS_0=self.add_accessor(weights / weights.sum(1, keepdims=True), target=gltf.ARRAY_BUFFER),
        )
        pbr = gltf.PbrMetallicRoughness(baseColorFactor=[*((color / 255) ** 2.2).tolist(), 1.0], metallicFactor=0)
        root.materials.append(gltf.Material(pbrMetallicRoughness=pbr, alphaCutoff=None))
        faces = self.add_accessor(mesh.faces.ravel(), "uint32", gltf.ELEMENT_ARRAY_BUFFER)
        root.meshes.append(
            gltf.Mesh(primitives=[gltf.Primitive(attributes=attributes, indices=faces, material=len(root.meshes))])
        )
        return len(root.meshes) - 1


def write_animation(path: Path, avatars: Sequence[SavedAvatar], motions: Sequence[Pose], times: np.ndarray) -> None:
    """Write avatars and their motions as one GLB file.

    Args:
        path: The output file.
        avatars: One for each person.
        motions: Each avatar's poses, stacked along a leading frame axis, in metres with +Y up as glTF requires.
        times: (frames,) in seconds.
    """
    builder = _DocumentBuilder()
    root, time_accessor = builder.root, builder.add_accessor(times)
    for saved_avatar, poses, color in zip(avatars, motions, PERSON_COLORS, strict=False):
        skin = builder.add_skeleton(saved_avatar.avatar.skeleton, poses, time_accessor)
        mesh = builder.add_mesh(saved_avatar, color)
        root.scenes[0].nodes.append(len(root.nodes))
        root.nodes.append(gltf.Node(name=saved_avatar.name, mesh=mesh, skin=skin))
    root.buffers.append(gltf.Buffer(byteLength=len(builder.buffer)))
    root.set_binary_blob(bytes(builder.buffer))
    root.save_binary(str(path))
