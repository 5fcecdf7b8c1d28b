"""Reading and writing mesh files. Vertices keep the file's order, and no file outside the clip is opened."""

import io
from pathlib import Path

import numpy as np
import trimesh

from hi4d_jax.config import MAX_FACES
from hi4d_jax.errors import DamagedFrameError, InputError
from hi4d_jax.io.appearance import Appearance
from hi4d_jax.io.arrays import read_arrays, require_shapes
from hi4d_jax.io.draco import read_draco
from hi4d_jax.io.gltf import read_gltf
from hi4d_jax.io.mesh_limits import MAX_PART_COUNT, check_count, check_file_size
from hi4d_jax.io.mtl import read_obj_appearance
from hi4d_jax.io.obj import ObjDocument, format_obj
from hi4d_jax.io.off import parse_off
from hi4d_jax.io.ply import read_ply
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes

MESH_SUFFIXES = (".obj", ".ply", ".off", ".stl", ".glb", ".gltf", ".drc")
"""In order of preference, where a frame is stored twice."""
MAX_COORDINATE = 1e12  # larger coordinates overflow face areas


def _read_stl(path: Path) -> Mesh:
    data = path.read_bytes()
    if len(data) != 84 + 50 * int.from_bytes(data[80:84], "little"):  # text, where only names can be non-ASCII
        data = data.decode("ascii", "ignore").encode()
        check_count(path, data.lower().count(b"endsolid"), MAX_PART_COUNT, "solids")
    geometries = trimesh.load_scene(io.BytesIO(data), "stl", process=False).dump()
    if not (parts := [part for part in geometries if isinstance(part, trimesh.Trimesh)]):
        raise ValueError("it has no faces")
    return concatenate_meshes([Mesh.from_arrays(part.vertices, part.faces) for part in parts])


def parse_mesh_file(path: Path, with_appearance: bool) -> tuple[Mesh, Appearance]:
    """Parse a mesh file by its suffix, without validating the geometry or opening any image.

    Args:
        path: A file with one of MESH_SUFFIXES, or an .npz file with `vertices` and `faces`.
        with_appearance: Whether to parse colours and texture references. If not, the appearance is empty.

    Raises:
        InputError: The file exceeds a size limit. A corrupt file raises arbitrary other exceptions.
    """
    match path.suffix.lower():
        case ".obj":
            document = ObjDocument.from_text(path.read_text("utf-8-sig", "replace"))
            check_count(path, document.text.count("\nf"), MAX_FACES, "faces")
            return document.parse_mesh(), read_obj_appearance(path, document) if with_appearance else Appearance()
        case ".ply":
            return read_ply(path, with_appearance)
        case ".off":
            return parse_off(path.read_text("utf-8-sig", "replace"), with_appearance)
        case ".stl":
            return _read_stl(path), Appearance()
        case ".glb" | ".gltf":
            return read_gltf(path, with_appearance)
        case ".drc":
            return read_draco(path, with_appearance)
        case ".npz":
            arrays = read_arrays(path, ("vertices", "faces"))
            require_shapes(path, arrays, vertices=(None, 3), faces=(None, 3))
            return Mesh.from_arrays(**arrays), Appearance()
    raise ValueError(f"its suffix is not one of {', '.join(MESH_SUFFIXES)}")


def _validate_mesh(mesh: Mesh) -> Mesh:
    """Return `mesh` with unused non-finite vertices moved onto a used one, so that no index changes."""
    if not len(mesh.faces):
        raise ValueError(f"it is a point cloud, with {len(mesh.vertices):,} vertices and no faces")
    if mesh.vertices.shape[1:] != (3,):
        raise ValueError("its vertices do not have three coordinates")
    if mesh.faces.ndim != 2 or mesh.faces.min() < 0 or mesh.faces.max() >= len(mesh.vertices):
        raise ValueError("a face has a vertex index out of range")
    if not (is_finite := np.abs(mesh.vertices) < MAX_COORDINATE).all():
        if not is_finite[mesh.faces].all():
            raise ValueError("a vertex is not a finite number")
        is_valid = is_finite.all(1, keepdims=True)
        mesh = Mesh(np.where(is_valid, mesh.vertices, mesh.vertices[mesh.faces[0, 0]]), mesh.faces)
    if not mesh.area > 0:
        raise ValueError("its faces have no area")
    return mesh


def format_cause(error: Exception) -> str:
    """Return a parser's exception as a clause of bounded length."""
    return " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__


def read_mesh(path: Path) -> Mesh:
    """Read a triangulated mesh in the file's units, coordinate frame and vertex order. No texture is opened.

    Raises:
        DamagedFrameError: The file is corrupt or has no surface.
        InputError: The mesh exceeds a size limit.
    """
    check_file_size(path)
    try:
        with np.errstate(all="ignore"):  # non-finite values are handled by validation
            mesh, _ = parse_mesh_file(path, with_appearance=False)
            check_count(path, len(mesh.faces), MAX_FACES, "faces")
            return _validate_mesh(mesh)
    except (InputError, OSError):
        raise
    except Exception as error:  # trimesh and DracoPy raise arbitrary exception types for corrupt files
        raise DamagedFrameError(
            f"Cannot read {path}: {format_cause(error)}. Export it again as a mesh, or move it out of the directory."
        ) from error


def write_obj(path: Path, mesh: Mesh) -> None:
    """Write a mesh as an untextured OBJ file, creating its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(format_obj(mesh))
