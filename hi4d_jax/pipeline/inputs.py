"""The first stage: load the small inputs of a run, so that a fault in one shows before any scan is read."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from hi4d_jax.body.model import Body, Pose
from hi4d_jax.config import Config
from hi4d_jax.errors import InputError
from hi4d_jax.fitting.pose_terms import TERM_POINT_COUNT, PoseTerm
from hi4d_jax.io.bodies import load_bodies
from hi4d_jax.io.digests import hash_arrays, hash_files
from hi4d_jax.io.keypoints import list_keypoint_sources
from hi4d_jax.io.pins import Pins, read_pins
from hi4d_jax.io.sequence import Clip, find_clip
from hi4d_jax.results.avatars import SavedAvatar, load_avatars
from hi4d_jax.results.parameters import read_initial_params

PIN_CORRECTION_KEYS = ("pins", "avatars", "solo scans", "init")
"""The keys of the fingerprint that may differ when a result is tracked again with pins."""


@dataclass(frozen=True)
class OptionalInputs:
    """The paths that may accompany the scans. `hi4d_jax.track` describes each."""

    avatars: Path | None = None
    solo: Path | None = None
    init: Path | None = None
    pins: Path | None = None
    keypoints: Path | None = None
    cameras: Path | None = None


@dataclass(frozen=True)
class Inputs:
    """Everything that decides a result. The scans are located, but not yet read."""

    clip: Clip
    config: Config
    paths: OptionalInputs
    terms: Sequence[PoseTerm]
    body_models: list[Body]
    """One, or one for each gender."""
    pins: Pins
    saved_avatars: list[SavedAvatar]
    solo_clips: dict[str, Clip]
    """By the name of each person's directory."""

    @property
    def joint_count(self) -> int:
        """Of the body models."""
        return len(self.body_models[0].parents)


def load_inputs(sequence_path: Path, config: Config, paths: OptionalInputs, terms: Sequence[PoseTerm]) -> Inputs:
    """Locate the scans at `sequence_path`, and load the body models, pins and avatars.

    Raises:
        InputError: An input is missing or malformed, or two of them conflict.
    """
    if paths.avatars and paths.solo:
        raise InputError("--avatars and --solo both provide the avatars. Pass only one.")
    clip, body_models = find_clip(sequence_path), load_bodies(config)
    pins = read_pins(paths.pins) if paths.pins else {}
    saved_avatars = load_avatars(paths.avatars, body_models) if paths.avatars else []
    solo_paths = sorted(paths.solo.glob("[!.]*")) if paths.solo else []
    solo_clips = {path.name: find_clip(path) for path in solo_paths if path.is_dir()}
    if paths.solo and not solo_clips:
        raise InputError(f"{paths.solo} has no subdirectories. --solo needs one directory of scans for each person.")
    return Inputs(clip, config, paths, terms, body_models, pins, saved_avatars, solo_clips)


def fingerprint_settings(config: Config, body_models: Sequence[Body]) -> dict[str, Any]:
    """Return the settings by their dotted names, with each file name replaced by a digest of its content."""
    digests = {"body": [body.digest for body in body_models], "pose_prior": hash_arrays(body_models[0].prior)}
    return flatten_dict(asdict(config), sep=".") | digests


def fingerprint_inputs(inputs: Inputs) -> dict[str, Any]:
    """Return JSON values that change whenever the result would.

    They are stored with results and unfinished runs, so neither a key nor the way its value is computed may change.
    """
    clip, paths, initial_params = inputs.clip, inputs.paths, None
    if paths.init:
        stored = read_initial_params(paths.init, list(clip.files), inputs.joint_count)[1]
        initial_params = hash_arrays([stored.betas, stored.joints, stored.rotations, stored.translation])
    points, pose = jnp.zeros((TERM_POINT_COUNT, 3)), Pose(jnp.zeros((inputs.joint_count, 3)), jnp.zeros(3))
    programs = [jax.make_jaxpr(term)(points, pose) for term in inputs.terms]
    metadata = [clip.directory / "meta.npz", *list_keypoint_sources(clip.directory, paths.keypoints, paths.cameras)]
    return fingerprint_settings(inputs.config, inputs.body_models) | {
        "scans": [hash_arrays(list(clip.files)), hash_files(clip.files.values())],
        "meta, cameras or keypoints": hash_files(path for path in metadata if path.is_file()),
        "avatars": hash_arrays([saved.avatar for saved in inputs.saved_avatars]),
        "solo scans": [hash_files(solo.files.values()) for solo in inputs.solo_clips.values()],
        "init": initial_params,
        "pins": inputs.pins,
        "terms": [hash_arrays([str(program), program.consts]) for program in programs],
    }
