"""The actors and keyframes of each scene. Every scene is a loop whose first frame has no contact."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from hi4d_jax.body.prior import MIRROR_SIGNS
from hi4d_jax.mesh.triangle_mesh import normalize_vectors

LOOP_FRAME_COUNT = 64

type Vector = tuple[float, float, float]
type ArmDirections = tuple[Vector, Vector]
"""Directions of the upper arm and the forearm, for a left arm: X lateral, Y up, Z forward."""

HANGING: ArmDirections = ((0.3, -1, 0), (0.25, -1, 0.35))
OPEN_HIGH: ArmDirections = ((1, -0.05, 0.6), (0.5, 0, 1))
AROUND_SHOULDERS: ArmDirections = ((0.5, -0.2, 1), (-1, -0.4, 0.3))
OPEN_LOW: ArmDirections = ((0.8, -0.9, 0.4), (0.6, -0.3, 1))
AROUND_WAIST: ArmDirections = ((0.3, -0.7, 0.9), (-1, -0.1, 0.3))
BEHIND_OPEN: ArmDirections = ((0.8, -0.3, -0.7), (1, 0, -0.4))
BEHIND_BACK: ArmDirections = ((1, -0.35, -0.4), (1, -0.3, 0.15))
RAISED: ArmDirections = ((0.3, -0.1, 1), (0.1, 0.2, 1))
DRAPED: ArmDirections = ((-0.1, -0.2, 1), (-0.5, -0.1, 1))


@dataclass(frozen=True)
class Keyframe:
    """An authored pose at the floor position (`x`, `z`), in metres."""

    x: float
    z: float
    orientation: Vector = (0, 0, 0)
    """Euler angles about the world's X, Y and Z axes, in that order, in radians."""
    left_arm: ArmDirections = HANGING
    right_arm: ArmDirections = HANGING
    joint_rotations: dict[int, Vector] = field(default_factory=dict)
    """Axis-angle overrides, by joint index."""

    def compute_rotations(self, joint_count: int) -> np.ndarray:
        """Return the (joint_count, 3) axis-angle rotations of an SMPL skeleton."""
        rotations = np.zeros((joint_count, 3))
        rotations[0] = Rotation.from_euler("xyz", self.orientation).as_rotvec()
        rotations[[1, 2], 2] = 0.07, -0.07
        for side, (arm, mirror) in enumerate(((self.left_arm, 1), (self.right_arm, MIRROR_SIGNS))):
            upper_arm, forearm = normalize_vectors(np.array(arm, float))
            bend_direction = normalize_vectors(forearm - (forearm @ upper_arm) * upper_arm)
            shoulder_matrix = np.c_[upper_arm, np.cross(bend_direction, upper_arm), bend_direction]
            rotations[16 + side] = mirror * Rotation.from_matrix(shoulder_matrix).as_rotvec()
            rotations[18 + side] = mirror * np.array([0, -np.arccos(forearm @ upper_arm), 0])
        for joint, angles in self.joint_rotations.items():
            rotations[joint] = angles
        return rotations


@dataclass(frozen=True)
class ActorSpec:
    """The motion and appearance of one person in a scene."""

    keyframes: dict[int, Keyframe]
    """By frame index, from 0 to `LOOP_FRAME_COUNT` - 1."""
    stature: float
    """Metres."""
    girth: float = 0.0
    """Standard deviations from the mean."""
    skirt: bool = False

    def translate_x(self, offset: float) -> Self:
        """Return a copy with every keyframe translated by `offset` metres along X."""
        return replace(self, keyframes={frame: replace(key, x=key.x + offset) for frame, key in self.keyframes.items()})


def _make_hug_keyframes(
    side: int, open_arms: ArmDirections, closed_arms: ArmDirections, hug_distance: float
) -> dict[int, Keyframe]:
    def make_keyframe(distance: float, arms: ArmDirections, joints: dict[int, Vector], twist: float = 0) -> Keyframe:
        return Keyframe(side * distance, 0.07 * side, (0, twist - side * np.pi / 2, 0), arms, arms, joints)

    stride: dict[int, Vector] = {1: (-0.4, 0, 0.07), 2: (0.25, 0, -0.07), 5: (0.4, 0, 0)}
    leaning: dict[int, Vector] = {
        1: (0.08, 0, 0.07),
        2: (0.08, 0, -0.07),
        3: (0.1, 0, 0),
        12: (0, 0, -0.2),
        15: (0, 0.4, -0.1),
    }
    return {
        0: make_keyframe(0.75, HANGING, {}),
        7: make_keyframe(0.55, open_arms, stride),
        15: make_keyframe(hug_distance, open_arms, leaning),
        22: make_keyframe(hug_distance, closed_arms, leaning),
        32: make_keyframe(hug_distance, closed_arms, leaning, 0.2),
        42: make_keyframe(hug_distance, closed_arms, leaning, -0.15),
        49: make_keyframe(hug_distance, open_arms, leaning),
        57: make_keyframe(0.55, open_arms, stride),
    }


def _make_hug_scene(
    first_shape: tuple[float, float], second_shape: tuple[float, float], hug_distance: float, skirt: bool
) -> list[ActorSpec]:
    """Shapes are (stature, girth). During the hug, each root is `hug_distance` metres from the plane x = 0."""
    return [
        ActorSpec(_make_hug_keyframes(-1, OPEN_HIGH, AROUND_SHOULDERS, hug_distance), *first_shape),
        ActorSpec(_make_hug_keyframes(1, OPEN_LOW, AROUND_WAIST, hug_distance), *second_shape, skirt),
    ]


def _make_side_by_side_scene() -> list[ActorSpec]:
    left = {
        0: Keyframe(-0.6, 0),
        16: Keyframe(-0.55, 0, left_arm=BEHIND_OPEN),
        26: Keyframe(-0.19, 0, left_arm=BEHIND_OPEN),
    }
    left |= {
        32: Keyframe(-0.19, 0, left_arm=BEHIND_BACK),
        46: Keyframe(-0.19, 0, left_arm=BEHIND_BACK),
        52: Keyframe(-0.3, 0, left_arm=BEHIND_OPEN),
    }
    right = {
        0: Keyframe(0.6, 0),
        16: Keyframe(0.55, 0),
        26: Keyframe(0.19, 0.04),
        38: Keyframe(0.19, 0.04, left_arm=OPEN_HIGH),
        50: Keyframe(0.19, 0.04),
    }
    return [ActorSpec(left, 1.88, 0.5), ActorSpec(right, 1.6, -0.5)]


def _make_floor_scene() -> list[ActorSpec]:
    """One actor lies supine. The other rolls towards them, and lays an arm and a leg over them."""
    supine, rolled = (-np.pi / 2, 0, 0), (-np.pi / 2, 0, 1.2)
    supine_keyframes = {
        0: Keyframe(-0.4, 0, supine),
        16: Keyframe(-0.2, 0, supine),
        36: Keyframe(-0.2, 0, supine, joint_rotations={2: (-0.6, 0, -0.1), 5: (1.1, 0, 0)}),
    }
    lifted: dict[int, Vector] = {1: (-0.8, 0, 0.5), 4: (0.8, 0, 0)}
    laid: dict[int, Vector] = {1: (-0.8, 0, 0.0), 4: (0.8, 0, 0)}
    rolling_keyframes = {
        0: Keyframe(0.6, 0, supine),
        8: Keyframe(0.5, 0, supine, RAISED),
        18: Keyframe(0.2, 0, rolled, OPEN_HIGH, joint_rotations=lifted),
    }
    rolling_keyframes |= {frame: Keyframe(0.17, 0, rolled, DRAPED, joint_rotations=laid) for frame in (26, 44)}
    rolling_keyframes |= {52: Keyframe(0.2, 0, rolled, OPEN_HIGH, joint_rotations=lifted)}
    return [ActorSpec(supine_keyframes | {52: supine_keyframes[16]}, 1.78), ActorSpec(rolling_keyframes, 1.68, -0.3)]


_HUG_ACTORS = _make_hug_scene((1.82, 0.2), (1.66, -0.3), 0.12, skirt=True)
SCENES = {
    "hug": _HUG_ACTORS,
    "floor": _make_floor_scene(),
    "mismatch": _make_hug_scene((1.92, 2.5), (1.55, -1.5), 0.14, skirt=False),
    "three": [*_HUG_ACTORS, _make_side_by_side_scene()[1].translate_x(1.2)],
    "four": [actor.translate_x(-1.1) for actor in _HUG_ACTORS]
    + [actor.translate_x(1.1) for actor in _make_side_by_side_scene()],
    "solo": _HUG_ACTORS[:1],
}
