"""The files of `smpl/`: every person's body parameters in one frame, under the names that smplx takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from hi4d_jax.annotate.frame import PosedBody
from hi4d_jax.body.model import Body, BodyParams, Pose
from hi4d_jax.body.prior import BODY_JOINT_COUNT
from hi4d_jax.errors import InputError
from hi4d_jax.geometry.coordinates import CoordinateSystem
from hi4d_jax.io.arrays import read_arrays, write_arrays
from hi4d_jax.io.sequence import index_by_frame, list_visible_files

_HAND_KEYS = {"left_hand_pose": 15, "right_hand_pose": 15}
POSE_KEYS = {
    24: {"global_orient": 1, "body_pose": 23},
    52: {"global_orient": 1, "body_pose": 21, **_HAND_KEYS},
    55: {"global_orient": 1, "body_pose": 21, "jaw_pose": 1, "leye_pose": 1, "reye_pose": 1, **_HAND_KEYS},
}
"""For each model's joint count, the number of joints under each key."""
MAX_FLOAT32_OFFSET = 100.0  # metres from the origin, within which float32 resolves a hundredth of a millimetre


def select_float_type(world: CoordinateSystem) -> type[np.floating]:
    """Return the type in which positions are stored: float64 only for scans far from their origin."""
    return np.float32 if np.abs(world.origin).max() < MAX_FLOAT32_OFFSET else np.float64


def write_bodies(
    directory: Path, frame: int, bodies: Sequence[PosedBody], world: CoordinateSystem, **extra_arrays: np.ndarray
) -> None:
    """Write the file of frame number `frame` to `directory`/smpl/, converted from internal coordinates to `world`."""
    rotations = np.array([body.fit.pose.rotations for body in bodies], np.float32)
    translations = np.array([body.fit.pose.translation for body in bodies], float)
    rest_pelvises = np.array([body.joints[0] for body in bodies]) - translations
    rotations[:, 0], translations = world.root_to_source(rotations[:, 0], translations, rest_pelvises)
    joint_counts, float_type = POSE_KEYS[rotations.shape[1]], select_float_type(world)
    angles = np.split(rotations.reshape(len(bodies), -1), 3 * np.cumsum(list(joint_counts.values()))[:-1], axis=1)
    write_arrays(
        directory / f"smpl/{frame:06d}.npz",
        betas=np.array([body.fit.betas for body in bodies], np.float32),
        **dict(zip(joint_counts, angles, strict=True)),
        transl=translations.astype(float_type),
        scale=1 / world.unit,
        joints_3d=world.outward(np.array([body.joints for body in bodies])).astype(float_type),
        verts=world.outward(np.array([body.mesh.vertices for body in bodies])).astype(float_type),
        **extra_arrays,
    )


@dataclass(frozen=True)
class StoredBodyParams:
    """Parameters as a file has them, in metres and in the scans' axes. They may be for another body model."""

    rotations: np.ndarray
    """(people, joints, 3) rotation vectors."""
    translation: np.ndarray
    """(people, 3)."""
    betas: np.ndarray
    """(people, any)."""
    joints: np.ndarray | None
    """(people, BODY_JOINT_COUNT, 3) positions, if the file has them."""

    def __len__(self) -> int:
        return len(self.translation)

    def to_body_params(self, person: int, body: Body, world: CoordinateSystem) -> BodyParams:
        """Return one person's parameters for `body`, converted from `world` to internal coordinates."""
        beta_count = body.shape_directions.shape[-1]
        betas = jnp.asarray(np.pad(self.betas[person], (0, beta_count))[:beta_count].astype(np.float32))
        rotations, pelvis = self.rotations[person].copy(), np.array(body.make_skeleton(betas).joints[0], float)
        rotations[0], translation = world.root_to_internal(rotations[0], self.translation[person], pelvis)
        return BodyParams(Pose.from_arrays(rotations, translation), betas)


def read_body_params(path: Path, joint_count: int) -> StoredBodyParams:
    """Read a file of smpl/ for a body with `joint_count` joints.

    Joints past the wrists carry over only from a model of the same family.

    Raises:
        InputError: An array is missing or has the wrong shape.
    """
    required = ("global_orient", "body_pose", "transl")
    arrays = read_arrays(path, required, ("betas", "joints_3d", "scale", *list(POSE_KEYS[joint_count])[2:]))
    try:
        translation = arrays["transl"].reshape(-1, 3)
        person_count, parts = len(translation), []
        if arrays["body_pose"].size not in (3 * person_count * (BODY_JOINT_COUNT - 1), 3 * person_count * 23):
            raise ValueError
        for key, count in POSE_KEYS[joint_count].items():
            angles = arrays.get(key, np.zeros((person_count, 0))).reshape(person_count, -1)
            if key != "body_pose" and key in arrays and angles.shape[1] != 3 * count:
                raise ValueError
            parts.append(np.pad(angles, ((0, 0), (0, 3 * count)))[:, : 3 * count])
        joints = None
        if "joints_3d" in arrays:
            joints = arrays["joints_3d"].reshape(person_count, -1, 3)[:, np.arange(BODY_JOINT_COUNT)]
            joints = joints / arrays.get("scale", 1.0)
        betas = arrays.get("betas", np.zeros((person_count, 0))).reshape(person_count, -1)
    except (ValueError, IndexError) as error:
        raise InputError(
            f"The arrays in {path} have the wrong shapes. For P people, transl and global_orient must be (P, 3), "
            "body_pose (P, 69) or (P, 63), each hand's pose (P, 45) and betas (P, any)."
        ) from error
    return StoredBodyParams(np.concatenate(parts, 1).reshape(person_count, joint_count, 3), translation, betas, joints)


def find_parameter_files(path: Path) -> dict[int, Path]:
    """Return files by frame number, from one file, an smpl/ directory, or a directory that has one.

    Raises:
        InputError: There is no such file.
    """
    directory = path / "smpl" if (path / "smpl").is_dir() else path
    paths = list_visible_files(directory, ".npz") if directory.is_dir() else [path]
    if not paths or not paths[0].exists():
        raise InputError(f"{path} holds no poses. Pass an smpl/ directory, or one of its files.")
    return index_by_frame(paths) if any(map(str.isdigit, paths[0].stem)) else {}


def read_initial_params(path: Path, frames: Sequence[int], joint_count: int) -> tuple[int, StoredBodyParams]:
    """Return the first of the frame numbers `frames` that has a file under `path`, and that file's content.

    Raises:
        InputError: None has.
    """
    files = find_parameter_files(path)
    frame = next((frame for frame in frames if frame in files), None)
    if frame is None:
        raise InputError(
            f"No file of {path} is named for a frame of the clip. Name it as in smpl/, such as {frames[0]:06d}.npz."
        )
    return frame, read_body_params(files[frame], joint_count)
