"""Staging a command's single output file, under the same rules as `staging` applies to a directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hi4d_jax.errors import InputError
from hi4d_jax.io.atomic import replace_atomically
from hi4d_jax.io.digests import hash_files
from hi4d_jax.results.manifest import (
    FINGERPRINT_FILE,
    MANIFEST_FILE,
    Manifest,
    back_up_file,
    is_unmodified,
    read_manifest,
    write_manifest,
)
from hi4d_jax.results.staging import refuse_work_directory


def _get_manifest_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.hi4d")


def _is_replaceable(path: Path) -> bool:
    """Whether nothing is lost by replacing `path`: it is absent, empty, or as hi4d wrote it."""
    manifest_path = _get_manifest_path(path)
    return (
        not path.exists()
        or not path.stat().st_size
        or is_unmodified(manifest_path, read_manifest(manifest_path), path.name)
    )


def check_output_file(path: Path, command: str, overwrite: bool | None) -> None:
    """Raise `InputError` if `stage_file`, with the same arguments, would refuse to write `path`."""
    refuse_work_directory(path)
    if path.is_dir() or path.name in (MANIFEST_FILE, FINGERPRINT_FILE):
        raise InputError(f"Cannot write {path}: it is a directory or a reserved name. Choose another name.")
    own_manifest = read_manifest(_get_manifest_path(path)) if path.exists() else None
    owners = [own_manifest.command] if own_manifest else []
    resolved = path.parent.resolve() / path.name
    for parent in resolved.parents:
        if (manifest := read_manifest(parent / MANIFEST_FILE)) and resolved.relative_to(
            parent
        ).as_posix() in manifest.files:
            owners.append(manifest.command)
    if owner := next((owner for owner in owners if owner != command), None):
        raise InputError(f"{path} is output of hi4d {owner}, which hi4d {command} never replaces. Choose another name.")
    if overwrite is None and not _is_replaceable(path):
        cause = (
            "has been edited since hi4d wrote it" if own_manifest else "exists, and hi4d has no record of writing it"
        )
        raise InputError(f"{path} {cause}. Choose another name, or delete it.")
    if overwrite is False and path.exists():
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite to replace it.")


@contextmanager
def stage_file(path: Path, command: str, overwrite: bool | None) -> Iterator[Path]:
    """Yield a temporary path whose file replaces `path` if the `with` block succeeds.

    A hidden manifest beside `path` records what was written. Any other content that is replaced is backed up.

    Args:
        path: The output file.
        command: The name of the command. No command replaces another's output.
        overwrite: Whether an existing file may be replaced. None, for a command without that option, replaces only
            its own unmodified output.

    Raises:
        InputError: The file may not be replaced.
    """
    check_output_file(path, command, overwrite)
    with replace_atomically(path) as temporary_path:
        yield temporary_path
        manifest = Manifest(command, {path.name: hash_files([temporary_path])})
        if not _is_replaceable(path):
            back_up_file(path, path.parent, path.name)
    write_manifest(_get_manifest_path(path), manifest)
