"""Linear blend skinning as the glTF specification defines it, independent of the exporter."""

import numpy as np
import pygltflib
from scipy.spatial.transform import Rotation


def compute_skinned_vertices(path, frame):
    """Yield the world vertices of each skinned mesh of a GLB at one keyframe."""
    document = pygltflib.GLTF2().load(path)

    def read_accessor(index):
        accessor = document.accessors[index]
        dtype = {5126: "f4", 5125: "u4", 5121: "u1"}[accessor.componentType]
        view = document.bufferViews[accessor.bufferView]
        content = document.binary_blob()[view.byteOffset :][: view.byteLength]
        return np.frombuffer(content, dtype).reshape(accessor.count, -1)

    transforms, animation = np.tile(np.eye(4), (len(document.nodes), 1, 1)), document.animations[0]
    transforms[:, :3, 3] = [node.translation or (0, 0, 0) for node in document.nodes]
    for channel in animation.channels:
        value = read_accessor(animation.samplers[channel.sampler].output)[frame]
        if channel.target.path == "rotation":
            transforms[channel.target.node, :3, :3] = Rotation.from_quat(value.copy()).as_matrix()
        else:
            transforms[channel.target.node, :3, 3] = value
    for parent, node in enumerate(document.nodes):
        transforms[node.children] = transforms[parent] @ transforms[node.children]
    for skin, mesh in zip(document.skins, document.meshes, strict=True):
        bones = transforms[skin.joints] @ read_accessor(skin.inverseBindMatrices).reshape(-1, 4, 4).mT
        attributes = mesh.primitives[0].attributes
        weights, joints = read_accessor(attributes.WEIGHTS_0), read_accessor(attributes.JOINTS_0)
        blended = np.einsum("vk,vkab->vab", weights, bones[joints])
        yield np.einsum("vab,vb->va", blended[:, :3, :3], read_accessor(attributes.POSITION)) + blended[:, :3, 3]
