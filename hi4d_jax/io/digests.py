"""SHA-256 digests of input, by which a later command detects a change. File names and dates do not count."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hi4d_jax.mesh.triangle_mesh import Mesh


def hash_files(paths: Iterable[Path]) -> str:
    """Return one digest of the contents of `paths`, in order."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def hash_arrays(tree: Any) -> str:
    """Return one digest of the bytes of a pytree's leaves."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()


def hash_vertices(mesh: Mesh) -> str:
    """Return a digest of the vertices as float32, so that a copy in another format or with a new texture matches."""
    return hash_arrays(mesh.vertices.astype("<f4") + np.float32(0))  # the sum turns -0.0 into 0.0
