"""The schema of a saved avatar, and its migrations: a directory with avatar.json and an Orbax checkpoint."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypedDict

import jax
import msgspec
import numpy as np
import orbax.checkpoint as ocp

from hi4d_jax.avatar.fields import Volume
from hi4d_jax.avatar.model import Avatar
from hi4d_jax.body.model import Body, Skeleton
from hi4d_jax.errors import InputError
from hi4d_jax.geometry.grid import Grid

AVATAR_FORMAT = 2
HEADER_FILE = "avatar.json"


class BodyRecord(TypedDict):
    """The body model that an avatar was trained on."""

    name: str
    sha256: str


class AvatarHeader(TypedDict):
    """The schema of avatar.json."""

    format: int
    network: Literal["grid", "snarf"]
    body: BodyRecord


@dataclass(frozen=True)
class SavedAvatar:
    """An avatar, its body model, and the name of the directory that it was loaded from."""

    avatar: Avatar
    body: Body
    name: str


def _encode_volume(volume: Volume) -> dict[str, Any]:
    grid = volume.grid
    return {"origin": grid.origin, "cell": grid.cell, "values": volume.values.reshape(*grid.shape, -1)}


def _decode_volume(stored: dict[str, Any]) -> Volume:
    values = stored["values"]
    return Volume(Grid(stored["origin"], stored["cell"], values.shape[:3]), values.reshape(-1, values.shape[3]))


def _encode_avatar(avatar: Avatar) -> dict[str, Any]:
    """Return the tree of the Orbax checkpoint."""
    return {
        "betas": avatar.betas,
        "joints": avatar.skeleton.joints,
        "canonical": avatar.skeleton.canonical,
        "body_distance": _encode_volume(avatar.body_distance),
        "body_weights": _encode_volume(avatar.body_weights),
        "landmarks": avatar.landmarks,
        "mean_rotations": avatar.mean_rotations,
        "shape_params": avatar.shape_params,
        "skinning_params": avatar.skinning_params,
    }


def _decode_avatar(stored: dict[str, Any], body: Body, network: str) -> Avatar:
    return Avatar(
        betas=stored["betas"],
        skeleton=Skeleton(stored["joints"], stored["canonical"], body.parents, body.prior),
        body_distance=_decode_volume(stored["body_distance"]),
        body_weights=_decode_volume(stored["body_weights"]),
        landmarks=stored["landmarks"],
        mean_rotations=stored["mean_rotations"],
        shape_params=stored["shape_params"],
        skinning_params=stored["skinning_params"],
        network=network,
    )


def _ignore_closed_loop(previous_hook: Callable[[Any], object], unraisable: Any) -> None:
    if str(unraisable.exc_value) != "Event loop is closed":
        previous_hook(unraisable)


@contextmanager
def _open_checkpointer() -> Iterator[ocp.PyTreeCheckpointer]:
    """Silence the tracebacks that accompany the one error that Orbax raises.

    It logs one for each array that fails. Transfers that are still in flight then each print one, as they call back
    into its closed event loop. They outlast this block, so after a failure that hook stays in place.
    """
    previous_level, previous_hook = logging.root.manager.disable, sys.unraisablehook
    sys.unraisablehook = partial(_ignore_closed_loop, previous_hook)
    logging.disable(logging.ERROR)
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            yield checkpointer
        sys.unraisablehook = previous_hook
    finally:
        logging.disable(previous_level)


def save_avatar(directory: Path, avatar: Avatar, body: Body) -> None:
    """Write `avatar`, which was trained on `body`, to `directory`.

    Raises:
        OSError: It cannot be written.
    """
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with _open_checkpointer() as checkpointer:
            # Host arrays carry no device, so an avatar trained on a GPU opens on a laptop.
            checkpointer.save(directory.resolve() / "checkpoint", jax.tree.map(np.asarray, _encode_avatar(avatar)))
    except ValueError as error:  # how Orbax's storage reports a full disk
        raise OSError(f"Cannot write {directory}: {str(error).partition(' [')[0]}") from error
    header = {"format": AVATAR_FORMAT, "network": avatar.network, "body": {"name": body.name, "sha256": body.digest}}
    (directory / HEADER_FILE).write_text(json.dumps(header, indent=2))


def _read_header(directory: Path) -> AvatarHeader:
    stored = json.loads((directory / HEADER_FILE).read_bytes())
    if stored["format"] > AVATAR_FORMAT:
        raise InputError(f"{directory} was saved by a newer hi4d-jax. Upgrade to open it.")
    if stored["format"] < 2:
        stored["network"] = "grid"
    return msgspec.convert(stored, AvatarHeader)


def load_avatar(directory: Path, body_models: Sequence[Body]) -> SavedAvatar:
    """Load an avatar of any format up to `AVATAR_FORMAT` onto the default device.

    Raises:
        InputError: It is damaged, is from a newer release, or was not trained on one of `body_models`.
    """
    try:
        header = _read_header(directory)
        body = next((body for body in body_models if body.digest == header["body"]["sha256"]), None)
        if body is None:
            raise InputError(f"{directory} was learned on another body, {header['body']['name']}. Pass it as --body.")
        with _open_checkpointer() as checkpointer:
            stored = checkpointer.restore(directory.resolve() / "checkpoint")
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(stored)):
            raise ValueError("a value is not finite")
        avatar = _decode_avatar(jax.device_put(stored), body, header["network"])
    except InputError:
        raise
    except Exception as error:  # Orbax raises a bare Exception for damaged arrays
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"Cannot read the avatar in {directory}: {cause}. Copy the whole directory again.") from error
    if len(avatar.betas) != body.shape_directions.shape[-1]:
        raise InputError(f"{directory} was learned with --shape_components {len(avatar.betas)}. Pass the same value.")
    return SavedAvatar(avatar, body, directory.resolve().name)


def load_avatars(directory: Path, body_models: Sequence[Body]) -> list[SavedAvatar]:
    """Load the avatars of a result, of a directory of avatars, or one avatar, sorted by directory name.

    Raises:
        InputError: There are none, one cannot be loaded, or their networks differ.
    """
    directory = directory / "avatars" if (directory / "avatars").is_dir() else directory
    headers = list(directory.glob(HEADER_FILE)) or sorted(directory.glob(f"[!.]*/{HEADER_FILE}"))
    if not headers:
        raise InputError(f"{directory} holds no avatars. Pass an earlier result, or a directory of avatar directories.")
    avatars = [load_avatar(header.parent, body_models) for header in headers]
    if len({saved.avatar.network for saved in avatars}) > 1:
        raise InputError(f"The avatars in {directory} have different networks. Learn them with the same settings.")
    return avatars
