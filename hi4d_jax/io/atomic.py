"""Atomic file replacement, and JSON files written that way."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, whose file replaces `path` if the `with` block succeeds."""
    temporary_path = path.with_name(f".writing-{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:  # or a power loss could leave the new name on an empty file
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    """Replace the file at `path` atomically with `content` as JSON."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=1, allow_nan=False), encoding="utf-8")


def read_json(path: Path) -> Any:
    """Return the content of a JSON file, or None if it is missing or malformed."""
    with suppress(FileNotFoundError, ValueError, RecursionError):
        return json.loads(path.read_bytes())
