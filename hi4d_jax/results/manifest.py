"""The record of which files a command wrote, by which a later run tells them from the user's files and edits."""

import logging
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from hi4d_jax.errors import InputError
from hi4d_jax.io.atomic import read_json, write_json
from hi4d_jax.io.digests import hash_files

MANIFEST_FORMAT = 2
MANIFEST_FILE, FINGERPRINT_FILE = ".hi4d-files.json", ".hi4d-run.json"
MTIME_TOLERANCE = 2.0  # seconds: the resolution of FAT file systems
# Format 1 is a bare list of names. A top-level name, or else a key of the fingerprint, identifies its command.
FORMAT_1_ENTRIES = {
    "report.json": "track",
    "input": "generate",
    "contact.json": "stats",
    "registration.json": "register",
    "training.json": "avatar",
    "keypoints.json": "keypoints",
}
FORMAT_1_KEYS = {"motion": "animate", "fps": "export", "cameras": "overlay"}


@dataclass(frozen=True)
class Manifest:
    """The schema of a manifest file."""

    command: str
    files: dict[str, str | None]
    """Each file's digest, by its POSIX path relative to the manifest. Format 1 has no digests."""
    format: int = MANIFEST_FORMAT


def migrate_manifest(names: list[str], fingerprint: Any) -> Manifest:
    """Convert the list of names of format 1, given the `fingerprint` that was stored with it."""
    entries, keys = {name.partition("/")[0] for name in names}, fingerprint if isinstance(fingerprint, dict) else {}
    commands = [command for entry, command in FORMAT_1_ENTRIES.items() if entry in entries]
    commands += [command for key, command in FORMAT_1_KEYS.items() if key in keys]
    return Manifest(next(iter(commands), "of an earlier release"), dict.fromkeys(names))


def read_manifest(path: Path) -> Manifest | None:
    """Return the manifest at `path`, of any format, or None if there is no such file.

    Raises:
        InputError: It is damaged, or from a newer release.
    """
    if not path.exists():
        return None
    try:
        stored = msgspec.convert(read_json(path), list[str] | Manifest)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{path} is damaged, so hi4d cannot tell its own output from your files. "
            "Choose another output path, or delete that file and the earlier output."
        ) from error
    if isinstance(stored, list):
        return migrate_manifest(stored, read_json(path.with_name(FINGERPRINT_FILE)))
    if stored.format > MANIFEST_FORMAT:
        raise InputError(f"{path} was written by a newer hi4d-jax. Upgrade, or choose another output path.")
    return stored


def write_manifest(path: Path, manifest: Manifest) -> None:
    """Replace the manifest at `path` atomically."""
    write_json(path, {"format": MANIFEST_FORMAT, "command": manifest.command, "files": manifest.files})


def is_unmodified(manifest_path: Path, manifest: Manifest | None, name: str) -> bool:
    """Return whether the existing file `name` is listed in `manifest`, and still has the content that was written."""
    path = manifest_path.parent / name
    if manifest is None or name not in manifest.files or not path.is_file():
        return False
    if (digest := manifest.files[name]) is not None:
        return hash_files([path]) == digest
    return path.stat().st_size > 0 and path.stat().st_mtime <= manifest_path.stat().st_mtime + MTIME_TOLERANCE


def back_up_file(path: Path, directory: Path, name: str) -> None:
    """Move `path` to `directory`/edited-N/`name` with the first free N, and log that. An empty file stays."""
    if path.is_file() and not path.stat().st_size:
        return
    candidates = (directory / f"edited-{number}" / name for number in count(1))
    backup_path = next(p for p in candidates if not p.exists(follow_symlinks=False) and not p.parent.is_file())
    backup_path.parent.mkdir(exist_ok=True)
    path.rename(backup_path)
    logging.getLogger("hi4d_jax").warning("%s is not as hi4d wrote it, so it is kept as %s.", path, backup_path)
