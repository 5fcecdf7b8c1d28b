"""Boolean subtraction of small solids from a large one."""

from collections.abc import Sequence
from itertools import product

import manifold3d
import numpy as np
from pykdtree.kdtree import KDTree

from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes, normalize_vectors

SLAB_NORMALS = normalize_vectors(np.array([axis for axis in product((-1.0, 0.0, 1.0), repeat=3) if axis > (0, 0, 0)]))
SLAB_CLEARANCE = 1e-4  # metres
CAP_HEIGHT = 0.1  # metres, so that no face of a cap is degenerate


def _to_manifold(mesh: Mesh) -> manifold3d.Manifold:
    # Without distinct face IDs, manifold3d merges coplanar faces and drops vertices that the stitching needs.
    face_ids = np.arange(len(mesh.faces), dtype=np.uint64)
    return manifold3d.Manifold(
        manifold3d.Mesh64(np.array(mesh.vertices), mesh.faces.astype(np.uint64), face_id=face_ids)
    )


def _from_manifold(solid: manifold3d.Manifold) -> Mesh:
    mesh = solid.to_mesh64()
    return Mesh.from_arrays(mesh.vert_properties, mesh.tri_verts)


def _find_bounding_slab(enclosed: np.ndarray, avoided: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the normal and the two offsets of the slab with all `enclosed` points and the fewest `avoided` points."""
    enclosed_offsets, avoided_offsets = SLAB_NORMALS @ enclosed.T, SLAB_NORMALS @ avoided.T
    low = enclosed_offsets.min(1, keepdims=True) - SLAB_CLEARANCE
    high = enclosed_offsets.max(1, keepdims=True) + SLAB_CLEARANCE
    best = ((avoided_offsets > low) & (avoided_offsets < high)).sum(1).argmin()
    return SLAB_NORMALS[best], np.r_[low[best], high[best]]


def subtract_meshes(solid: Mesh, cutters: Sequence[Mesh], fillers: Sequence[Mesh] = ()) -> list[Mesh]:
    """Subtract each cutter separately from a closed mesh.

    The cost of a boolean grows with every input face, so it receives only the slab of `solid` that bounds the cutters.
    The caps that close this slab lie outside it, and are replaced by the rest of `solid` afterwards.

    Args:
        solid: A closed mesh.
        cutters: Closed meshes, which may be empty.
        fillers: Closed meshes that are added to `solid` first.

    Returns:
        `solid` minus each cutter. The meshes contain unreferenced vertices.
    """
    if not len(cutter_vertices := concatenate_meshes([*cutters, *fillers]).vertices):
        return [solid for _ in cutters]
    (normal, offsets), vertex_count = _find_bounding_slab(cutter_vertices, solid.vertices), len(solid.vertices)

    def classify_points(points: np.ndarray) -> np.ndarray:
        """Return -1 below the slab, 0 inside it and 1 above it."""
        return np.digitize(points @ normal, offsets) - 1

    is_outer_face = np.abs(classify_points(solid.vertices).take(solid.faces.T).sum(0)) == 3
    if is_outer_face.all():
        return [solid for _ in cutters]
    slab = Mesh(solid.vertices, solid.faces[~is_outer_face]).fill_holes()
    slab.vertices[vertex_count:] += CAP_HEIGHT * np.outer(classify_points(slab.vertices[vertex_count:]), normal)
    slab_manifold, referenced = _to_manifold(slab), np.unique(slab.faces)
    for filler in fillers:
        slab_manifold += _to_manifold(filler)
    outer_indices = referenced[classify_points(slab.vertices[referenced]) != 0]

    def stitch_slab(cut: Mesh) -> Mesh:
        index, is_outer = len(slab.vertices) + np.arange(len(cut.vertices)), classify_points(cut.vertices) != 0
        if is_outer.any():
            index[is_outer] = outer_indices[KDTree(slab.vertices[outer_indices]).query(cut.vertices[is_outer])[1]]
        faces = index[cut.faces]
        is_cap = ((faces >= vertex_count) & (faces < len(slab.vertices))).any(1)
        return Mesh(np.r_[slab.vertices, cut.vertices], np.r_[solid.faces[is_outer_face], faces[~is_cap]])

    return [stitch_slab(_from_manifold(slab_manifold - _to_manifold(cutter))) for cutter in cutters]
