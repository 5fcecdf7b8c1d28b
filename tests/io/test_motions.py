"""Motion files as AMASS and other tools save them."""

import numpy as np
import pytest

from hi4d_jax import InputError
from hi4d_jax.io.motions import read_motion

RNG = np.random.default_rng(0)
ROOT, BODY, FACE, HANDS, TRANSLATION = (RNG.normal(0, 0.3, (4, width)) for width in (3, 63, 9, 90, 3))
SMPL, SMPLH, SMPLX = np.c_[ROOT, BODY, FACE[:, :6]], np.c_[ROOT, BODY, HANDS], np.c_[ROOT, BODY, FACE, HANDS]
SEPARATE = {"global_orient": ROOT, "body_pose": BODY}
SEPARATE_HANDS = {"left_hand_pose": HANDS[:, :45], "right_hand_pose": HANDS[:, 45:]}
PELVIS_HEIGHTS = {"SMPL": -0.223, "SMPL-H": -0.223, "SMPL-X": -0.351}


@pytest.mark.parametrize(
    ("family", "has_fingers", "arrays"),
    [
        ("SMPL", False, {"poses": SMPL}),
        ("SMPL", False, {"poses": SMPL[:, :66]}),
        ("SMPL", False, {"global_orient": ROOT, "body_pose": SMPL[:, 3:]}),
        ("SMPL-H", True, {"poses": SMPLH, "gender": "male", "betas": np.ones(16)}),
        ("SMPL-H", True, SEPARATE | SEPARATE_HANDS | {"model_type": "SMPL+H"}),
        ("SMPL-X", True, {"poses": SMPLX}),
        ("SMPL-X", True, {"poses": SMPLX.reshape(4, 55, 3)}),
        ("SMPL-X", True, {"poses": SMPLX, "surface_model_type": "smplx_locked_head"}),
        ("SMPL-X", False, {"poses": SMPLX[:, :66], "surface_model_type": b"smplx"}),
        ("SMPL-X", True, {"root_orient": ROOT, "pose_body": BODY, "pose_hand": HANDS, "pose_jaw": FACE[:, :3]}),
        ("SMPL-X", True, SEPARATE | SEPARATE_HANDS | {"jaw_pose": FACE[:, :3]}),
        ("SMPL-X", False, SEPARATE | dict.fromkeys(SEPARATE_HANDS, HANDS[:, :12]) | {"expression": FACE}),
    ],
)
def test_read_motion_offsets_the_pelvis_by_model_family(family, has_fingers, arrays, tmp_path):
    translation_key = "transl" if "body_pose" in arrays else "trans"
    np.savez(tmp_path / "motion.npz", **arrays, **{translation_key: TRANSLATION})
    motion = read_motion(tmp_path / "motion.npz")
    assert motion.family == family and motion.frame_rate is None
    np.testing.assert_allclose(motion.pelvis_positions[:, 1], TRANSLATION[:, 1] + PELVIS_HEIGHTS[family])
    np.testing.assert_array_equal(motion.body_rotations.reshape(4, -1), np.c_[ROOT, BODY])
    np.testing.assert_equal(motion.finger_rotations, HANDS.reshape(4, 30, 3) if has_fingers else None)


@pytest.mark.parametrize("key", ["mocap_framerate", "mocap_frame_rate", "fps"])
def test_read_motion_reads_the_frame_rate(key, tmp_path):
    np.savez(tmp_path / "motion.npz", poses=SMPL, trans=TRANSLATION, **{key: [120]})
    assert read_motion(tmp_path / "motion.npz").frame_rate == 120


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (SEPARATE | SEPARATE_HANDS, "surface_model_type"),
        ({"poses": SMPLX[:, :87]}, "surface_model_type"),
        ({"poses": SMPL, "model_type": "star"}, "surface_model_type"),
        ({"poses": SMPL[:, :63]}, "21 joints"),
        ({"poses": SMPL[:3]}, r"shape \(3, 72\)"),
        ({"poses": np.zeros((4, 24, 3, 3))}, "rotation vectors"),
        ({"poses": SMPL, "fps": 0}, "frame rate"),
        ({"poses": SMPL, "trans": TRANSLATION[0]}, "no translations"),
        ({"body_pose": BODY}, "no poses"),
    ],
)
def test_read_motion_refuses_an_ambiguous_or_malformed_file(arrays, message, tmp_path):
    np.savez(tmp_path / "motion.npz", **{"trans": TRANSLATION} | arrays)
    with pytest.raises(InputError, match=message) as error:
        read_motion(tmp_path / "motion.npz")
    assert "motion.npz" in str(error.value)
