"""Staging a command's output directory, so that no run loses a file.

A command writes to a hidden work directory inside the output directory, which survives an interruption. Once every
file is complete, they are committed: moved into place, replacing only what the same command wrote before. A file
that has been modified since is never deleted.
"""

import json
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from hi4d_jax.errors import InputError, UnrecoverableRunError
from hi4d_jax.io.atomic import read_json, write_json
from hi4d_jax.io.digests import hash_files
from hi4d_jax.io.paths import require_disjoint
from hi4d_jax.results.manifest import (
    FINGERPRINT_FILE,
    MANIFEST_FILE,
    Manifest,
    back_up_file,
    is_unmodified,
    migrate_manifest,
    read_manifest,
    write_manifest,
)
from hi4d_jax.results.report import REPORT_FILE

WORK_DIRECTORY, TRASH_DIRECTORY = ".hi4d-partial", ".hi4d-trash"
PLAN_FILE, CHECKPOINT_FILE, LOCK_FILE = "plan.json", "checkpoint.npz", ".hi4d-lock"
RESUMABLE_COMMAND = "track"  # the only one that writes a checkpoint


@dataclass(frozen=True)
class StagingDirectory:
    """Where a command writes until it is committed."""

    work: Path
    """For what a run needs to resume. It is kept after a failure once it holds a checkpoint."""
    is_done: bool = False
    """Whether the output directory already holds this very output, intact, so that nothing need be written."""

    @property
    def files(self) -> Path:
        """What is written here becomes the output."""
        return self.work / "files"

    @property
    def checkpoint_path(self) -> Path:
        """It exists once the run can be resumed."""
        return self.work / CHECKPOINT_FILE


@dataclass(frozen=True)
class CommitPlan:
    """The schema of plan.json, which exists from the start of a commit to its end."""

    new: Manifest | list[str]
    identity: dict[str, Any]
    """The fingerprint."""


def _list_files(directory: Path) -> set[str]:
    paths = (path.relative_to(directory) for path in directory.rglob("*") if not path.is_dir())
    return {path.as_posix() for path in paths if path.parts[0] != WORK_DIRECTORY}


def _discard_work(directory: Path) -> None:
    """Renaming comes first, so that a half-deleted work directory is never resumed from."""
    shutil.rmtree(directory / TRASH_DIRECTORY, ignore_errors=True)
    with suppress(FileNotFoundError):
        (directory / WORK_DIRECTORY).rename(directory / TRASH_DIRECTORY)
    shutil.rmtree(directory / TRASH_DIRECTORY, ignore_errors=True)


def _commit_files(directory: Path, plan: CommitPlan) -> None:
    """Move the staged files into place. This is idempotent, so it may be interrupted anywhere and repeated."""
    staging, manifest_path = StagingDirectory(directory / WORK_DIRECTORY), directory / MANIFEST_FILE
    old, new = read_manifest(manifest_path), plan.new
    new = migrate_manifest(new, plan.identity) if isinstance(new, list) else new
    existing, staged = _list_files(directory), _list_files(staging.files)
    obsolete = existing & set(old.files if old else ()) - set(new.files)
    for name in sorted(obsolete | existing & staged):
        if not is_unmodified(manifest_path, old, name):  # checked again here, as a run takes long
            back_up_file(directory / name, directory, name.replace("/", "--"))
    for name in obsolete:
        (directory / name).unlink(missing_ok=True)
    for parent in sorted({parent for name in obsolete for parent in Path(name).parents[:-1]}, reverse=True):
        if not any((directory / parent).iterdir()):
            (directory / parent).rmdir()
    for name in sorted(staged, key=lambda name: name == REPORT_FILE):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staging.files / name, directory / name)
    write_manifest(manifest_path, new)
    write_json(directory / FINGERPRINT_FILE, plan.identity)
    _discard_work(directory)


def _refuse_foreign(directory: Path, names: Collection[str]) -> None:
    for name in sorted(names):
        if (directory / name).exists(follow_symlinks=False):
            raise InputError(
                f"{directory / name} exists, and hi4d did not write it. Choose another output directory, or move it."
            )


def _refuse_other_command(directory: Path, earlier_command: str, command: str) -> None:
    if earlier_command != command:
        raise InputError(
            f"{directory} holds the output of hi4d {earlier_command}, which hi4d {command} never replaces. "
            "Choose another output directory."
        )


def _refuse_modified(directory: Path, manifest: Manifest, names: Collection[str]) -> None:
    if modified := [name for name in sorted(names) if not is_unmodified(directory / MANIFEST_FILE, manifest, name)]:
        others = f" and {len(modified) - 1} more" if len(modified) > 1 else ""
        raise InputError(
            f"Edited or damaged since hi4d wrote it: {directory / modified[0]}{others}. Choose another output "
            f"directory, or pass --overwrite to recompute; modified files are then kept in {directory / 'edited-N'}."
        )


def _refuse_other_input(
    directory: Path, description: str, earlier: Any, fingerprint: Mapping[str, Any], may_differ: Collection[str]
) -> None:
    earlier = earlier if isinstance(earlier, dict) else {}
    keys = {*fingerprint, *earlier} - {*may_differ}
    if changed := sorted(key for key in keys if earlier.get(key) != fingerprint.get(key)):
        cause = f"that differs in {', '.join(changed[:4])}" if earlier else "whose input is not known"
        raise InputError(
            f"{directory} holds {description} {cause}. Choose another directory, or pass --overwrite to replace it."
        )


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    is_new, lock = not directory.exists(), FileLock(directory / LOCK_FILE, blocking=False)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another run is writing to {directory}. Wait for it, or choose another directory.") from error
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}. Choose another output directory.") from error
    try:
        yield
    finally:
        with suppress(OSError):
            (directory / LOCK_FILE).unlink()
        lock.release()
        if is_new and not any(directory.iterdir()):
            directory.rmdir()


def refuse_work_directory(path: Path) -> None:
    """Raise `InputError` if the output `path` lies in another run's work directory, which that run deletes."""
    if {WORK_DIRECTORY, TRASH_DIRECTORY} & set(path.resolve().parts):
        raise InputError(f"{path} lies in the temporary files of another run. Choose another output path.")


def finish_interrupted(directory: Path, overwrite: bool) -> None:
    """Complete a commit to `directory` that was interrupted.

    Raises:
        InputError: Its plan is damaged. With `overwrite`, the unfinished run is discarded instead.
    """
    if not (path := directory / WORK_DIRECTORY / PLAN_FILE).exists():
        return
    with _lock_directory(directory):
        try:
            plan = msgspec.convert(read_json(path), CommitPlan)
        except msgspec.ValidationError as error:
            if not overwrite:
                raise InputError(f"{path} is damaged. Pass --overwrite to recompute the output.") from error
            return _discard_work(directory)
        _commit_files(directory, plan)


@contextmanager
def stage_output(
    directory: Path,
    command: str,
    entries: Sequence[str],
    fingerprint: Mapping[str, Any],
    overwrite: bool,
    *,
    may_differ: Collection[str] = (),
    sources: Sequence[Path] = (),
) -> Iterator[StagingDirectory]:
    """Lock `directory`, yield where to write, and commit what was written if the `with` block succeeds.

    Args:
        directory: The output directory.
        command: The name of the command. No command replaces another's output.
        entries: The top-level names that will be written.
        fingerprint: JSON values that decide the output's content.
        overwrite: Whether output with another fingerprint, or with modified files, may be replaced.
        may_differ: Keys of `fingerprint` that may differ without `overwrite`.
        sources: Input directories, which must neither contain the output nor lie in what it replaces.

    Raises:
        InputError: Writing would replace a file that it may not, or another run holds the lock.
    """
    fingerprint = json.loads(json.dumps(fingerprint, default=str))
    refuse_work_directory(directory)
    for source in sources:
        require_disjoint(directory, source, entries)
    finish_interrupted(directory, overwrite)
    with _lock_directory(directory):
        manifest, staging = read_manifest(directory / MANIFEST_FILE), StagingDirectory(directory / WORK_DIRECTORY)
        earlier = _list_files(directory) & set(manifest.files) if manifest else set()
        earlier_entries, can_resume = {Path(name).parts[0] for name in earlier}, staging.checkpoint_path.exists()
        stored, unfinished = (read_json(parent / FINGERPRINT_FILE) for parent in (directory, staging.work))
        if manifest and earlier:
            _refuse_other_command(directory, manifest.command, command)
            for source in sources:
                require_disjoint(directory, source, sorted(earlier_entries))
            if not overwrite:
                _refuse_other_input(directory, "a result", stored, fingerprint, may_differ)
                _refuse_modified(directory, manifest, earlier)
                staging = StagingDirectory(staging.work, stored == fingerprint and earlier == set(manifest.files))
        if can_resume:
            _refuse_other_command(directory, RESUMABLE_COMMAND, command)
            if not overwrite:
                _refuse_other_input(directory, "an unfinished run", unfinished, fingerprint, may_differ)
        _refuse_foreign(directory, set(entries) - earlier_entries)
        if not can_resume or unfinished != fingerprint:
            _discard_work(directory)
        try:
            staging.files.mkdir(parents=True, exist_ok=True)
            write_json(staging.work / FINGERPRINT_FILE, fingerprint)
            yield staging
            if not (written := _list_files(staging.files)):
                return _discard_work(directory)
            parents = {parent.as_posix() for name in written for parent in Path(name).parents[:-1]}
            _refuse_foreign(directory, (written | {p for p in parents if not (directory / p).is_dir()}) - earlier)
            digests = {name: hash_files([staging.files / name]) for name in sorted(written)}
            plan = CommitPlan(Manifest(command, {**digests}), dict(fingerprint))
            write_json(staging.work / PLAN_FILE, msgspec.to_builtins(plan))
        except BaseException as error:
            if isinstance(error, UnrecoverableRunError) or not staging.checkpoint_path.exists():
                _discard_work(directory)
            raise
        _commit_files(directory, plan)
