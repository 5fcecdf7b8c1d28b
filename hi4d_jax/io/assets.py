"""Resolving the files that a mesh references. No file outside the mesh's directory is opened."""

import os
import unicodedata
from pathlib import Path, PurePosixPath

MAX_PATH_DEPTH = 8  # trailing components of a foreign path that are tried


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _find_file(root: Path, relative_path: str) -> Path | None:
    """Find a file under `root`, ignoring letter case and Unicode normalization unless that is ambiguous."""
    if not (target := Path(os.path.normpath(root / relative_path))).is_relative_to(root):
        return None
    path = root
    for part in target.relative_to(root).parts:
        if not os.path.isdir(path):
            return None
        if not os.path.lexists(path / part):
            if len(matches := [name for name in os.listdir(path) if _fold_name(name) == _fold_name(part)]) != 1:
                return None
            part = matches[0]
        path /= part
    return Path(os.path.realpath(path)) if os.path.isfile(path) else None


def resolve_asset_path(mesh_path: Path, name: str, subdirectory: str = "") -> Path | None:
    """Return the file that a mesh references, or None if it is not in or under the mesh's directory.

    Args:
        mesh_path: The mesh. If it is a symbolic link, its target's directory is searched too.
        name: The reference. A path from another computer is resolved by its last components.
        subdirectory: The directory of the referencing file, relative to the mesh's. It is searched first.
    """
    reference = PurePosixPath(name.strip().strip('"').replace("\\", "/").replace("\0", ""))
    tails = [reference.parts[-depth:] for depth in range(min(len(reference.parts), MAX_PATH_DEPTH), 0, -1)]
    candidates = [str(PurePosixPath(subdirectory, reference)), *(str(PurePosixPath(*tail)) for tail in tails)]
    roots = list(dict.fromkeys([mesh_path.parent.resolve(), mesh_path.resolve().parent]))
    for root in roots:
        for candidate in dict.fromkeys(candidates):
            if (path := _find_file(root, candidate)) and any(map(path.is_relative_to, roots)):
                return path
    return None


def require_asset_path(mesh_path: Path, name: str, subdirectory: str = "") -> Path:
    """Like `resolve_asset_path`, but raise ValueError in place of returning None."""
    if (path := resolve_asset_path(mesh_path, name, subdirectory)) is None:
        raise ValueError(f"{name} is not in or under {mesh_path.parent}")
    return path
