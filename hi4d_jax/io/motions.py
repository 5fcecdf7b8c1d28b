"""Motion files of SMPL, SMPL-H and SMPL-X, with the keys of AMASS or of the smplx package."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hi4d_jax.body.prior import BODY_JOINT_COUNT
from hi4d_jax.errors import InputError
from hi4d_jax.io.arrays import read_arrays

FINGER_JOINT_COUNT = 30
REST_PELVIS = {"SMPL": (0.0, -0.223, 0.028), "SMPL-H": (0.0, -0.223, 0.028), "SMPL-X": (0.003, -0.351, 0.012)}
"""The pelvis joint of each family's neutral mean shape, in metres. A file's translation is relative to it."""
FAMILY_BY_JOINT_COUNT = {22: "SMPL", 24: "SMPL", 52: "SMPL-H", 55: "SMPL-X"}
FAMILY_BY_MODEL_TYPE = {"smpl": "SMPL", "smplh": "SMPL-H", "smplx": "SMPL-X"}

MODEL_TYPE_KEYS = ("surface_model_type", "model_type")
FRAME_RATE_KEYS = ("mocap_framerate", "mocap_frame_rate", "fps")
TRANSLATION_KEYS = ("trans", "transl")
ROOT_KEYS = ("root_orient", "global_orient")
BODY_KEYS = ("pose_body", "body_pose")
HAND_KEYS = ("pose_hand", "left_hand_pose", "right_hand_pose")
FACE_KEYS = ("pose_jaw", "jaw_pose", "pose_eye", "leye_pose", "reye_pose", "expression")
"""Only SMPL-X has these."""


@dataclass(frozen=True)
class Motion:
    """One person's motion, in the axes of its file."""

    family: str
    """A key of `REST_PELVIS`."""
    body_rotations: np.ndarray
    """(frames, 22, 3) rotation vectors of the joints that all families share. Joint 0 is the global orientation."""
    finger_rotations: np.ndarray | None
    """(frames, 30, 3), left hand first."""
    pelvis_positions: np.ndarray
    """(frames, 3), in metres."""
    frame_rate: float | None


def _get_first(arrays: dict[str, np.ndarray], keys: tuple[str, ...]) -> np.ndarray | None:
    return next((arrays[key] for key in keys if key in arrays), None)


def _reshape_rotations(path: Path, array: np.ndarray, frame_count: int) -> np.ndarray:
    """Return (frames, joints, 3) from that shape or from (frames, 3 * joints)."""
    is_flat = array.ndim == 2 and array.shape[1] % 3 == 0
    if not (is_flat or array.shape[2:] == (3,)) or len(array) != frame_count:
        raise InputError(
            f"A pose array in {path} has the shape {array.shape}. Save rotation vectors as ({frame_count}, 3 * joints) "
            f"or ({frame_count}, joints, 3), with one row for each translation."
        )
    return array.reshape(frame_count, -1, 3)


def _extract_rotations(path: Path, arrays: dict[str, np.ndarray], frame_count: int) -> np.ndarray:
    """Return (frames, joints, 3), from `poses` or from separate arrays for the root, body and hands."""
    if "poses" in arrays:
        return _reshape_rotations(path, arrays["poses"], frame_count)
    root, body = _get_first(arrays, ROOT_KEYS), _get_first(arrays, BODY_KEYS)
    if root is None or body is None:
        raise InputError(f"{path} has no poses. Save `poses`, or `global_orient` and `body_pose`.")
    rotations = np.concatenate([_reshape_rotations(path, part, frame_count) for part in (root, body)], axis=1)
    hands = [arrays[key] for key in HAND_KEYS if key in arrays]
    # Hands with fewer values are PCA coefficients, which cannot be decoded without the licensed model.
    if rotations.shape[1] != BODY_JOINT_COUNT or sum(x.size for x in hands) != frame_count * FINGER_JOINT_COUNT * 3:
        return rotations
    return np.concatenate([rotations, *(_reshape_rotations(path, hand, frame_count) for hand in hands)], axis=1)


def _detect_family(path: Path, arrays: dict[str, np.ndarray], joint_count: int) -> str:
    """Use the declared model type, or else the face parameters, or else the number of joints."""
    if (declared := _get_first(arrays, MODEL_TYPE_KEYS)) is not None:
        match = re.match("smpl[hx]?", re.sub("[-+_ ]", "", "".join(declared.ravel()).lower()))
        family = FAMILY_BY_MODEL_TYPE[match[0]] if match else None
    elif _get_first(arrays, FACE_KEYS) is not None:
        family = "SMPL-X"
    elif "poses" in arrays or joint_count == 24:
        family = FAMILY_BY_JOINT_COUNT.get(joint_count)
    else:  # SMPL-H and SMPL-X have the same separate arrays for the body and hands
        family = None
    if family is None:
        raise InputError(
            f"The body model of {path}, which has {joint_count} joints, is unknown, and the pelvis height depends on "
            "it. Save `surface_model_type` in the file as 'smpl', 'smplh' or 'smplx'."
        )
    return family


def read_motion(path: Path) -> Motion:
    """Read a motion from an npz file or a pickled dict.

    Raises:
        InputError: An array is missing or has the wrong shape, the frame rate is not positive, or the body model
            cannot be determined.
    """
    keys = ("poses", *ROOT_KEYS, *BODY_KEYS, *HAND_KEYS, *FACE_KEYS, *TRANSLATION_KEYS, *FRAME_RATE_KEYS)
    arrays = read_arrays(path, optional=keys, string_keys=MODEL_TYPE_KEYS)
    translations, rate = _get_first(arrays, TRANSLATION_KEYS), _get_first(arrays, FRAME_RATE_KEYS)
    if translations is None or translations.shape[1:] != (3,) or not len(translations):
        raise InputError(f"{path} has no translations. Save `trans` or `transl` as (frames, 3), in metres.")
    if rate is not None and not (rate.size == 1 and rate.item() > 0):
        raise InputError(f"The frame rate in {path} is {rate}. Save it as one positive number.")
    rotations = _extract_rotations(path, arrays, len(translations))
    if (joint_count := rotations.shape[1]) < BODY_JOINT_COUNT:
        raise InputError(f"The poses in {path} have {joint_count} joints. Save at least SMPL's first 22.")
    family = _detect_family(path, arrays, joint_count)
    return Motion(
        family,
        rotations[:, :BODY_JOINT_COUNT],
        rotations[:, -FINGER_JOINT_COUNT:] if joint_count in (52, 55) else None,
        translations + REST_PELVIS[family],
        None if rate is None else rate.item(),
    )
