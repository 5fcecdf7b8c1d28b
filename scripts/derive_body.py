"""Derive the default body from Anny, in the array layout of an SMPL file.

Needs `pip install anny==0.6.2 scipy trimesh`, which the package itself does not need:

    python scripts/derive_body.py hi4d_jax/assets/default_body.npz
"""

import sys

import anny
import numpy as np
import torch
import trimesh
from scipy.spatial.transform import Rotation

SAMPLE_COUNT = 1500
COMPONENT_COUNT = 10
MIN_STATURE, MAX_STATURE = 1.45, 2.05  # metres
Y_UP_FROM_Z_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
PARENTS = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21]
KEYPOINTS = ["nose", "right_eye", "left_eye", "right_ear", "left_ear"] + [
    f"{side}_{part}" for side in ("left", "right") for part in ("big_toe", "small_toe", "heel")
]
LOCAL_CHANGES = [
    "measure-upperarm-length-incr",
    "measure-lowerarm-length-incr",
    "measure-lowerleg-height-incr",
    "measure-upperleg-height-incr",
    "measure-shoulder-dist-incr",
    "measure-hips-circ-incr",
    "measure-waist-circ-incr",
    "measure-napetowaist-dist-incr",
    "torso-scale-depth-incr",
    "torso-scale-horiz-incr",
]


def make_bilateral_entries(left_joint: int, *names: str) -> dict[int, list[str]]:
    """Map `left_joint` to the left bones of `names`, and the next joint to the right ones."""
    return {left_joint + k: [f"{name}.{side}" for name in names] for k, side in enumerate("LR")}


# Each joint lies at the mean of the heads of these Anny bones.
JOINT_BONES = (
    {0: ["root", "spine03"], 3: ["spine03"], 6: ["spine02"], 9: ["spine01"], 12: ["neck01"], 15: ["head"]}
    | make_bilateral_entries(1, "upperleg01")
    | make_bilateral_entries(4, "lowerleg01")
    | make_bilateral_entries(7, "foot")
    | make_bilateral_entries(10, "toe3-1")
    | make_bilateral_entries(13, "clavicle", "shoulder01")
    | make_bilateral_entries(16, "upperarm01")
    | make_bilateral_entries(18, "lowerarm01")
    | make_bilateral_entries(20, "wrist")
    | make_bilateral_entries(22, "finger3-1")
)
# The joints that share the skin of each Anny bone, by the prefix of its name. The first match applies.
SKIN_JOINTS = {
    "root": [0], "spine05": [0], "spine04": [0], "spine03": [3], "spine02": [6], "spine01": [9], "neck": [12],
    "head": [15], "upperleg": [1], "lowerleg": [4], "foot": [7], "toe": [10], "clavicle": [13],
    "shoulder": [13, 16], "upperarm": [16], "lowerarm": [18], "wrist": [20], "metacarpal": [20],
    "finger1": [20], "finger": [22], "pelvis": [0], "eye": [15],
}  # fmt: skip


def sample_adults(model: anny.Anny, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Sample random adults in the rest pose, in metres, +Y up and facing +Z.

    Returns:
        Vertices (adults, vertices, 3) and bone heads (adults, bones, 3).
    """
    ranges = {"gender": (0, 1), "age": (0.67, 1), "muscle": (0.1, 0.9), "weight": (0, 1), "height": (0.1, 0.75)}
    vertices, heads = [], []
    for _ in range(SAMPLE_COUNT // 50):
        phenotype = {name: torch.tensor(rng.uniform(*bounds, 50)) for name, bounds in ranges.items()}
        local = {name: torch.tensor(rng.normal(0, 0.3, 50).clip(-1, 1)) for name in LOCAL_CHANGES}
        output = model(phenotype_kwargs=phenotype, local_changes_kwargs=local)
        vertices.append(output["rest_vertices"].numpy() @ Y_UP_FROM_Z_UP.T)
        heads.append(output["rest_bone_heads"].numpy() @ Y_UP_FROM_Z_UP.T)
    stature = np.ptp(np.concatenate(vertices)[..., 1], axis=1)
    is_adult = (stature > MIN_STATURE) & (stature < MAX_STATURE)
    return np.concatenate(vertices)[is_adult], np.concatenate(heads)[is_adult]


def apply_t_pose(
    model: anny.Anny, weights: np.ndarray, vertices: np.ndarray, heads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pose one adult with horizontal arms and the legs under the hips, using Anny's skeleton.

    Args:
        model: The Anny model.
        weights: (vertices, bones) skinning weights.
        vertices: (vertices, 3) positions in the rest pose.
        heads: (bones, 3) bone heads in the rest pose.

    Returns:
        The posed vertices and bone heads, with the root at the origin.
    """
    names = list(model.bone_labels)
    targets: dict[str, tuple[str, list[float]]] = {}
    abduction_angles: dict[str, float] = {}
    for side, sign in (("L", 1.0), ("R", -1.0)):
        abduction_angles |= {f"clavicle.{side}": sign * np.radians(6), f"shoulder01.{side}": sign * np.radians(12)}
        for name, child in (("upperarm01", "lowerarm01"), ("lowerarm01", "wrist"), ("wrist", "finger3-1")):
            targets[f"{name}.{side}"] = (f"{child}.{side}", [sign, 0, 0])
        targets[f"upperleg01.{side}"] = (f"foot.{side}", [0.01 * sign, -1, 0])
    rotations: list[Rotation] = []
    posed = np.zeros_like(heads)
    for bone, (name, parent) in enumerate(zip(names, model.bone_parents, strict=True)):
        rotation = rotations[parent] if parent >= 0 else Rotation.identity()
        posed[bone] = posed[parent] + rotation.apply(heads[bone] - heads[parent]) if parent >= 0 else 0
        if name in targets:
            child, direction = targets[name]
            rotation = (
                Rotation.align_vectors(direction, rotation.apply(heads[names.index(child)] - heads[bone]))[0] * rotation
            )
        elif name in abduction_angles:
            rotation = Rotation.from_rotvec([0, 0, abduction_angles[name]]) * rotation
        elif name.startswith("foot"):
            rotation = Rotation.identity()  # soles stay flat
        rotations.append(rotation)
    matrices = Rotation.concatenate(rotations).as_matrix()
    translations = posed - np.einsum("bij,bj->bi", matrices, heads)
    blended = (weights @ matrices.reshape(-1, 9)).reshape(-1, 3, 3)
    return np.einsum("vij,vj->vi", blended, vertices) + weights @ translations, posed


def merge_weights(names: list[str], weights: np.ndarray) -> np.ndarray:
    """Convert (vertices, bones) skinning weights of the bones `names` to normalized (vertices, 24) SMPL weights."""
    joint_from_bone = np.zeros((len(names), len(PARENTS)))
    for bone, name in enumerate(names):
        joints = next(joints for prefix, joints in SKIN_JOINTS.items() if name.startswith(prefix))
        for joint in joints:
            joint_from_bone[bone, joint + (name.endswith(".R") and joint not in (0, 15))] = 1 / len(joints)
    merged = weights @ joint_from_bone
    return merged / merged.sum(1, keepdims=True)


def fit_joint_regressor(vertices: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """Fit each joint as an affine combination of its 300 nearest vertices, by ridge regression.

    Args:
        vertices: (adults, vertices, 3) positions.
        joints: (adults, joints, 3) positions.

    Returns:
        (joints, vertices) weights whose rows sum to one.
    """
    regressor = np.zeros((joints.shape[1], vertices.shape[1]))
    for j, row in enumerate(regressor):
        nearest = np.argsort(np.linalg.norm(vertices.mean(0) - joints[:, j].mean(0), axis=1))[:300]
        offsets = (vertices[:, nearest] - joints[:, j, None]).transpose(0, 2, 1).reshape(-1, len(nearest))
        covariance = offsets.T @ offsets / len(offsets)
        row[nearest] = np.linalg.solve(covariance + 1e-5 * np.eye(len(nearest)), np.ones(len(nearest)))
    return regressor / regressor.sum(1, keepdims=True)


def main(path: str) -> None:
    """Write the body model to the NPZ file `path`."""
    model = anny.Anny(local_changes="default")
    names = list(model.bone_labels)
    weights = np.zeros((len(model.template_vertices), len(names)))
    np.add.at(weights, (np.arange(len(weights))[:, None], model.vertex_bone_indices), model.vertex_bone_weights.numpy())
    full_mesh = trimesh.Trimesh(model.template_vertices.numpy(), model.faces.numpy(), process=False)
    skin = np.sort(max(trimesh.graph.connected_components(full_mesh.edges), key=len))  # drops eyes and tongue
    faces = np.searchsorted(skin, full_mesh.faces[np.isin(full_mesh.faces, skin).all(1)])

    rest, rest_heads = sample_adults(model, np.random.default_rng(0))
    posed = [apply_t_pose(model, weights, *adult) for adult in zip(rest, rest_heads, strict=True)]
    vertices, heads = np.array([v[skin] for v, _ in posed]), np.array([h for _, h in posed])
    joints = np.stack([heads[:, [names.index(n) for n in JOINT_BONES[j]]].mean(1) for j in range(len(PARENTS))], 1)

    template = vertices.mean(0)
    # Weighting by area keeps the densely meshed face and fingers from dominating the components.
    area = np.bincount(faces.ravel(), np.repeat(trimesh.Trimesh(template, faces, process=False).area_faces, 3))
    centered = vertices - template
    scores = np.linalg.svd((centered * np.sqrt(area)[:, None]).reshape(len(centered), -1), full_matrices=False)[0]
    shapedirs = np.einsum("svi,sk->vik", centered, scores[:, :COMPONENT_COUNT]) / np.sqrt(len(centered))
    shapedirs *= np.sign(np.einsum("vik,vi->k", shapedirs, template))  # a positive value enlarges

    keypoints = anny.KeypointsRegressor.coco(model, KEYPOINTS).regression_weights.numpy() @ rest.mean(0)
    np.savez_compressed(
        path,
        name="hi4d-anny-1",
        v_template=template.astype(np.float32),
        f=faces.astype(np.int32),
        shapedirs=shapedirs.astype(np.float32),
        posedirs=np.zeros((len(skin), 3, 9 * (len(PARENTS) - 1)), np.float32),
        J_regressor=fit_joint_regressor(vertices, joints).astype(np.float32),
        weights=merge_weights(names, weights[skin]).astype(np.float32),
        kintree_table=np.array([PARENTS, range(len(PARENTS))]),
        keypoint_vertices=np.linalg.norm(rest.mean(0)[skin] - keypoints[:, None], axis=2).argmin(1),
    )


if __name__ == "__main__":
    main(sys.argv[1])
