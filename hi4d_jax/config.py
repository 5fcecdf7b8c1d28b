"""Every setting, with its default. Importing this module does not import JAX."""

import sys
from dataclasses import dataclass, field, fields
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from hi4d_jax.errors import InputError

MAX_PEOPLE = 8
MAX_FRAMES = 100_000
MAX_FACES = 5_000_000
MAX_FILE_BYTES = 600_000_000  # of one scan
MAX_IMAGE_SIDE = 16_384  # pixels
MAX_TRACKING_STEPS = 1000
MAX_AVATAR_VERTICES = 524_288
NON_NEGATIVE = (0, sys.float_info.max)


def _validate_section(section: Any, prefix: str, default: tuple[float, float], **ranges: tuple[float, float]) -> None:
    """Require each number to lie in its inclusive range, or else in `default`, and each choice to be listed."""
    for setting in fields(section):
        name, value, choices = prefix + setting.name, getattr(section, setting.name), get_args(setting.type)
        minimum, maximum = ranges.get(setting.name, default)
        if value is None and NoneType not in choices:
            raise InputError(f"{name} has no value. Set one, or omit the setting.")
        if get_origin(setting.type) is Literal and value not in choices:
            raise InputError(f"{name} is {value!r}. Set it to {' or '.join(map(repr, choices))}.")
        if isinstance(value, int | float) and not minimum <= value <= maximum:
            limit = f"from {minimum:,} to {maximum:,}" if maximum < sys.float_info.max else f"of at least {minimum}"
            raise InputError(f"{name} is {value}. Set it to a number {limit}.")


@dataclass(frozen=True)
class Weights:
    """Loss weights. They are traced, so changing one compiles nothing."""

    model_to_scan: float = 0.5
    """The surface term from the model to the scan. The other direction has weight 1."""
    penetration: float = 0.5
    """Penalises deep penetration of one person into another in the pose step."""
    pose_prior: float = 1e-4
    """Plausible joint angles (eq. 1 and 5)."""
    shape_prior: float = 5e-4
    """Plausible body shapes (eq. 1)."""
    keypoints: float = 1.0
    """The joint term of eq. 1, where there are keypoints."""
    normals: float = 1.0
    """The weight of surface normals in the correspondence search, from 0 to 1."""
    detail: float = 3.0
    """The factor by which fingers, hems and creases are oversampled."""
    inertia: float = 2e-3
    """Keeps an occluded joint near its predicted angle."""
    body: float = 0.05
    """Keeps the body under the avatar's surface (eq. 5)."""
    collision: float = 0.5
    """Flattens avatars where they overlap (eq. 8)."""
    smoothness: float = 1.0
    """Keeps the shape refinement smooth, which extends it from visible into hidden surface."""
    avatar_prior: float = 1.0
    """Keeps the refined shape near its prediction."""
    skin_prior: float = 20.0
    """How many times stronger that prior is on skin and tight clothes than on loose cloth."""
    cloth_persistence: float = 0.97
    """The fraction of one frame's refinement of loose cloth that is predicted for the next, from 0 to 1."""
    skin_persistence: float = 0.4
    """The same for skin and tight clothes."""
    learning: float = 1.0
    """The weight of one frame in the running mean of a surface's displacement, and in training the avatars further."""
    momentum: float = 0.7
    """The fraction of one frame's motion that is predicted for the next, from 0 to 1."""
    web: float = 0.019
    """Twice the width, in metres, of the gaps between people that a dense rig rounds off. 0 gives eq. 6 as printed."""


@dataclass(frozen=True)
class AvatarConfig:
    """Avatar training on a clip's own contact-free frames."""

    network: Literal["grid", "snarf"] = "grid"
    """The fields: feature grids over the body, or SNARF's deep networks with their search and training."""
    alignment: bool = True
    """Whether each scan learns a correction to its pose and a coarse offset of its clothes."""
    frames: int = 12
    """The maximum number of scans to train on."""
    samples: int = 196_608
    """Labelled points over all those frames."""
    batch: int = 12_288
    """Points in one step."""
    steps: int = 135
    """Adam steps. With none, the avatar is the bare body."""

    def __post_init__(self) -> None:
        prefix = "solo_avatar." if isinstance(self, SoloConfig) else "avatar."
        ranges = {"frames": (1, 1000), "batch": (self.frames, 1_000_000), "samples": (self.batch, 50_000_000)}
        _validate_section(self, prefix, (0, 10_000_000), **ranges)


@dataclass(frozen=True)
class SoloConfig(AvatarConfig):
    """Avatar training on scans of one person alone, which are more numerous and varied."""

    frames: int = 24
    """The maximum number of scans to train on."""
    samples: int = 589_824
    """Labelled points over all those scans."""
    steps: int = 360
    """Adam steps."""


@dataclass(frozen=True)
class TrackingConfig:
    """Sizes of Algorithm 1. Changing one compiles it again."""

    vertices: int = 32_768
    """Vertices of each avatar's mesh."""
    pose_samples: int = 3072
    """Scan points for each person in a pose step."""
    shape_samples: int = 8192
    """Scan points for each person in a shape step."""
    approach_steps: int = 6
    """Pose steps that catch up with the motion, before the alternation."""
    rounds: int = 3
    """Alternations of pose and shape: the N of Algorithm 1."""
    pose_steps: int = 1
    """Pose steps in each round."""
    shape_steps: int = 12
    """Shape steps in each round."""
    restarts: int = 3
    """The maximum number of lost limbs to reinitialise in one frame."""
    reseat_hands: bool = True
    """Whether a poorly fitted hand in contact with another person is refitted from several nearby poses."""
    pose_optimiser: Literal["gauss-newton", "adam"] = "gauss-newton"
    """The optimiser of the pose steps."""
    refine: Literal["displacement", "network"] = "displacement"
    """What the shape steps change: a displacement of canonical space, or the shape network's weights."""
    concurrent: bool = False
    """Whether pose and shape always step together from the same state, in place of alternating."""

    def __post_init__(self) -> None:
        _validate_section(
            self,
            "tracking.",
            (0, MAX_TRACKING_STEPS),
            vertices=(max(4096, self.shape_samples or 0), MAX_AVATAR_VERTICES),
            pose_samples=(2048, MAX_AVATAR_VERTICES),
            shape_samples=(self.pose_samples, MAX_AVATAR_VERTICES),
            rounds=(1, MAX_TRACKING_STEPS),
        )


@dataclass(frozen=True)
class Config:
    """The settings of one run."""

    people: int | None = None
    """How many people the clip holds. By default: what meta.npz says, or else the most that stand apart in a frame."""
    unit: float | None = None
    """Metres in one unit of the scans. By default the size of the people picks metres, centimetres or millimetres."""
    up: Literal["auto", "x", "y", "z", "-x", "-y", "-z"] = "auto"
    """The axis of the scans that points up."""
    body: str | None = None
    """An SMPL, SMPL-H or SMPL-X file, or a directory with one for each gender. By default, our own body."""
    genders: list[str] | None = None
    """Each person's gender, which picks their model from that directory. By default, what meta.npz says."""
    shape_components: int = 10
    """How many of the body's shape components are fitted."""
    pose_prior: str | None = None
    """SMPLify's gmm_08.pkl, to use in place of our table of joint ranges."""
    keypoint_layout: Literal["auto", "BODY_25", "BODY_25B", "COCO-17", "COCO-18", "COCO-133", "HALPE_26"] = "auto"
    """The order of the keypoints in OpenPose files."""
    masks: bool = True
    """Whether to draw image masks, if the clip has cameras."""
    image_size: list[int] | None = None
    """The cameras' width and height. By default, that of the clip's images."""
    return_passes: bool = True
    """Whether each contact episode is also tracked back from its far end, and from pins."""
    seed: int = 0
    """The random seed of avatar training's samples and initial weights."""
    instances: Literal["scan", "avatar"] = "scan"
    """Each person's mesh: the scan cut between the avatars, or the posed avatar itself, as in the paper."""
    cut_cell: float = 0.007
    """The resolution of the cut, in metres."""
    weights: Weights = field(default_factory=Weights)
    avatar: AvatarConfig = field(default_factory=AvatarConfig)
    solo_avatar: SoloConfig = field(default_factory=SoloConfig)
    tracking: TrackingConfig = field(default_factory=TrackingConfig)

    def __post_init__(self) -> None:
        if self.people is not None and self.people > MAX_PEOPLE:
            raise InputError(f"people is {self.people}, but at most {MAX_PEOPLE} can be tracked.")
        _validate_section(
            self,
            "",
            (0, 2**63 - 1),
            people=(1, MAX_PEOPLE),
            unit=(1e-9, 1000),
            shape_components=(1, 400),
            cut_cell=(0.002, 0.05),
        )
        # Weights cannot validate itself, because JAX rebuilds it from tracers.
        fractions = dict.fromkeys(("cloth_persistence", "skin_persistence", "momentum", "normals"), (0, 1))
        _validate_section(self.weights, "weights.", NON_NEGATIVE, detail=(1, 1000), web=(0, 0.5), **fractions)
        if (size := self.image_size) is not None and not (
            len(size) == 2 and 0 < min(size) <= max(size) <= MAX_IMAGE_SIDE
        ):
            raise InputError(f"image_size is {size}. Set it to [width, height], each from 1 to {MAX_IMAGE_SIDE}.")
