"""Paths as users pass them."""

from collections.abc import Sequence
from pathlib import Path

from hi4d_jax.errors import InputError

PathLike = str | Path


def expand_path(raw_path: PathLike) -> Path:
    """Return `raw_path` with a leading `~` expanded."""
    return Path(raw_path).expanduser()


def expand_optional_path(raw_path: PathLike | None) -> Path | None:
    """Like `expand_path`, but return None for None or an empty string."""
    return expand_path(raw_path) if raw_path else None


def require_disjoint(output_directory: Path, source: Path, entries: Sequence[str]) -> None:
    """Raise `InputError` if `output_directory` lies in `source`, or `source` in one of its top-level `entries`."""
    output, resolved_source = output_directory.resolve(), source.resolve()
    if output.is_relative_to(resolved_source) or any(resolved_source.is_relative_to(output / name) for name in entries):
        raise InputError(
            f"Output in {output_directory} would be mixed with the input in {source}. Choose a directory outside it."
        )
