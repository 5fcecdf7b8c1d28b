"""Shared by the tests: reading results, and making variants of clips and of the body."""

import json

import numpy as np

from hi4d_jax.fitting.keypoints import LAYOUTS, UNUSED_KEYPOINT
from hi4d_jax.io.meshes import read_mesh, write_obj
from hi4d_jax.mesh.triangle_mesh import Mesh


def read_visible_files(directory):
    """The content of every file that is not hidden or in a hidden directory, by relative path."""
    names = sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
    return {name: (directory / name).read_bytes() for name in names if "/." not in f"/{name}"}


def load_labels(directory, frame):
    return np.load(directory / f"seg/mesh_seg_mask/mesh-f{frame:05d}.npz")


def load_instance(directory, person, frame):
    return read_mesh(directory / f"seg/instance/{person}/mesh-f{frame:05d}.npz")


def compute_zone_accuracy(hug, out, frames):
    """The fraction of correct labels within 5 cm of a second person, without ties. `frames` maps results to truth."""
    is_correct = []
    for frame, true_frame in frames.items():
        truth = load_labels(hug / "truth", true_frame)
        first, second = np.sort(truth["gaps"], axis=0)
        is_correct.append(
            (load_labels(out, frame)["vertices_mask"] == truth["vertices_mask"])[
                (second < 0.05) & (second - first > 0.002)
            ]
        )
    return np.concatenate(is_correct).mean()


def copy_frames(hug, directory, frames, scale=1.0):
    """A plain directory of scans. `frames` maps its numbers to the hug's."""
    for frame, source in frames.items():
        mesh = read_mesh(hug / f"input/frames/mesh-f{source:05d}.obj")
        write_obj(directory / f"scan_{frame}.obj", Mesh(mesh.vertices * scale, mesh.faces))
    return directory


def write_openpose(directory, frame, cameras, people, layout="BODY_25", noise=1.0):
    """`people` are (markers, 3). Each camera lists them in its own order, and misses a wrist."""
    rng = np.random.default_rng(frame)
    for camera in cameras:
        detections = []
        for markers in rng.permutation(people):
            points = np.where(
                np.equal(LAYOUTS[layout], UNUSED_KEYPOINT)[:, None], markers[16:18].mean(0), markers[LAYOUTS[layout], :]
            )
            pixels = np.c_[
                camera.project_points(points)[0] + rng.normal(0, noise, (len(points), 2)), np.full(len(points), 0.8)
            ]
            pixels[LAYOUTS[layout].index(20)] *= rng.random() > 0.2
            detections.append({"pose_keypoints_2d": pixels.ravel().tolist()})
        (path := directory / f"cam{camera.name}_json/take_{frame:012d}_keypoints.json").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text(json.dumps({"version": 1.3, "people": detections}))


def get_markers(stored, body):
    return np.concatenate([stored["joints_3d"][:, :22], stored["verts"][:, list(body.keypoint_vertices)]], axis=1)


def make_hand_parents(joints):
    """Of SMPL-H and SMPL-X, after the 22 that they share with SMPL."""
    first = joints - 30
    fingers = [
        wrist if k % 3 == 0 else first + 15 * side + k - 1 for side, wrist in enumerate((20, 21)) for k in range(15)
    ]
    return (first - 22) * [15] + fingers


def add_finger_joints(model, joints):
    """The arrays of a 24-joint model, with each mitten divided among five fingers of three joints."""
    template, first = model["v_template"], joints - 30
    weights = np.pad(model["weights"][:, :22], ((0, 0), (0, joints - 22)))
    regressor = np.vstack([model["J_regressor"][:22], np.tile(model["J_regressor"][15], (joints - 22, 1))])
    for side in (0, 1):
        on = np.flatnonzero(model["weights"][:, 22 + side] > 0)
        finger = np.searchsorted(np.quantile(template[on, 2], [0.2, 0.4, 0.6, 0.8]), template[on, 2])
        for k in range(5):
            own = on[finger == k][np.argsort(np.abs(template[on[finger == k], 0]))]
            for segment, part in enumerate(np.array_split(own, 3)):
                joint = first + 15 * side + 3 * k + segment
                weights[part, joint] = model["weights"][part, 22 + side]
                regressor[joint] = np.isin(np.arange(len(template)), part[:20]) / 20
    parents = [*model["kintree_table"][0, :22], *make_hand_parents(joints)]
    correctives = np.zeros((len(template), 3, 9 * joints - 9), np.float32)
    return model | {
        "weights": weights,
        "J_regressor": regressor,
        "posedirs": correctives,
        "kintree_table": np.array([parents, range(joints)]),
    }
