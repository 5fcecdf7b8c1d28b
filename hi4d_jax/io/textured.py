"""Reading and writing meshes with textures or vertex colours."""

from pathlib import Path

import numpy as np
import trimesh

from hi4d_jax.errors import InputError
from hi4d_jax.io.appearance import apply_appearance
from hi4d_jax.io.meshes import format_cause, parse_mesh_file
from hi4d_jax.io.obj import format_obj
from hi4d_jax.mesh.texture import TexturedMesh
from hi4d_jax.mesh.triangle_mesh import Mesh


def read_textured_mesh(path: Path, mesh: Mesh) -> TexturedMesh:
    """Attach a file's texture or vertex colours to `mesh`, which has that file's vertices and faces.

    Returns:
        The mesh with one RGB texture and coordinates in [0, 1], with vertex colours, or with neither.

    Raises:
        InputError: An image or material that a face uses is missing, outside the mesh's directory, corrupt or too
            large. The message names it.
    """
    try:
        with np.errstate(all="ignore"):  # faces with non-finite coordinates are treated as untextured
            return apply_appearance(path, mesh, parse_mesh_file(path, with_appearance=True)[1])
    except InputError:
        raise
    except Exception as error:  # trimesh, DracoPy and Pillow raise arbitrary exception types for corrupt files
        raise InputError(
            f"Cannot read the texture or colours of {path}: {format_cause(error)}. Put a valid copy of each file that "
            "the mesh references beside it, or export the mesh again."
        ) from error


def write_textured_mesh(path: Path, textured: TexturedMesh, library: str = "", atlas: str = "") -> None:
    """Write a mesh in the format of the path's suffix: OBJ, GLB, or PLY with vertex colours.

    Args:
        path: The output file. Its directory is created.
        textured: The mesh and its appearance.
        library: The name of an OBJ's MTL file. By default, the stem of `path` with `.mtl`.
        atlas: The name of an OBJ's texture image. By default, the stem of `path` with `.png`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".ply":
        textured = TexturedMesh(textured.mesh, colors=textured.compute_vertex_colors())
    mesh, uvs, _ = textured.split_at_seams()
    if path.suffix == ".obj":
        library, atlas = library or f"{path.stem}.mtl", atlas or f"{path.stem}.png"
        path.write_text(format_obj(mesh, uvs, textured.colors, library), encoding="utf-8")
        if textured.texture:
            path.with_name(library).write_text(f"newmtl atlas\nKd 1 1 1\nmap_Kd {atlas}\n", encoding="utf-8")
            textured.texture.save(path.with_name(atlas), compress_level=1)
        return
    colors = None if textured.colors is None else np.rint(textured.colors).astype(np.uint8)
    output_mesh = trimesh.Trimesh(mesh.vertices, mesh.faces, vertex_colors=colors, process=False)
    if textured.texture:
        material = trimesh.visual.material.PBRMaterial(baseColorTexture=textured.texture, metallicFactor=0.0)
        output_mesh.visual = trimesh.visual.TextureVisuals(uvs, material)
    output_mesh.export(path)
