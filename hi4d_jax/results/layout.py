"""Writing the files of the Hi4D layout. docs/results.md describes their keys.

In each function, `directory` is the root of the layout and `frame` a frame number.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hi4d_jax.annotate.contact import Contact
from hi4d_jax.annotate.frame import Annotation
from hi4d_jax.annotate.palette import PERSON_COLORS
from hi4d_jax.geometry.coordinates import CoordinateSystem
from hi4d_jax.io.arrays import write_arrays
from hi4d_jax.io.png import encode_label_png
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.results.parameters import select_float_type, write_bodies


def format_mesh_stem(frame: int) -> str:
    """Return Hi4D's file name for a frame's mesh, without a suffix."""
    return f"mesh-f{frame:05d}"


def list_frame_files(directory: Path, frame: int, person_count: int) -> list[Path]:
    """Return the npz files that `write_annotation` writes for a frame."""
    subdirectories = ["mesh_seg_mask", *(f"instance/{person}" for person in range(person_count))]
    meshes = [directory / "seg" / name / f"{format_mesh_stem(frame)}.npz" for name in subdirectories]
    return [*meshes, directory / f"smpl/{frame:06d}.npz"]


def write_labels(directory: Path, frame: int, **masks: np.ndarray) -> None:
    """Write the arrays `masks` to seg/mesh_seg_mask/."""
    write_arrays(directory / f"seg/mesh_seg_mask/{format_mesh_stem(frame)}.npz", **masks)


def write_instance(
    directory: Path, frame: int, person: int, mesh: Mesh, world: CoordinateSystem, **extra_arrays: np.ndarray
) -> None:
    """Write one person's `mesh` to seg/instance/, converted from internal coordinates to `world`."""
    vertices, faces = world.outward(mesh.vertices).astype(select_float_type(world)), mesh.faces.astype(np.int32)
    path = directory / f"seg/instance/{person}/{format_mesh_stem(frame)}.npz"
    write_arrays(path, vertices=vertices, faces=faces, **extra_arrays)


def stack_contacts(contacts: Sequence[Contact]) -> dict[str, np.ndarray]:
    """Return the (people, vertices) arrays `contact` and `contact_person` of a file in smpl/."""
    return {
        "contact": np.array([contact.partner_vertex for contact in contacts]),
        "contact_person": np.array([contact.partner for contact in contacts]),
    }


def write_annotation(directory: Path, frame: int, annotation: Annotation, world: CoordinateSystem) -> None:
    """Write a frame's labels, instances and bodies, converted from internal coordinates to `world`."""
    write_labels(
        directory,
        frame,
        vertices_mask=annotation.vertex_labels.astype(np.int8),
        faces_mask=annotation.face_labels.astype(np.int8),
        confidence=annotation.confidence.astype(np.float16),
    )
    for person, (mesh, contact) in enumerate(zip(annotation.instances, annotation.instance_contact, strict=True)):
        write_instance(
            directory,
            frame,
            person,
            mesh,
            world,
            contact=contact.partner_vertex,
            contact_person=contact.partner,
            observed=annotation.is_observed[person],
            suspect=annotation.is_suspect[person],
        )
    write_bodies(directory, frame, annotation.bodies, world, **stack_contacts(annotation.body_contact))


def write_masks(directory: Path, frame: int, camera: str, label_image: np.ndarray, person_count: int) -> None:
    """Write one camera's masks. `label_image` (height, width) is the person in each pixel, or -1."""
    palettes = {str(person): 255 * one_hot[:, None] for person, one_hot in enumerate(np.eye(person_count))}
    for name, colors in (palettes | {"all": PERSON_COLORS}).items():
        path = directory / "seg/img_seg_mask" / camera / name / f"{frame:06d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_label_png(label_image, colors))


def write_meta(
    directory: Path,
    frames: Sequence[int],
    betas: np.ndarray,
    genders: Sequence[str],
    contact_ids: Sequence[int],
    mono_cam: int | None,
) -> None:
    """Write meta.npz for the sorted `frames`. `betas` is (people, components), and the other names are its keys."""
    write_arrays(
        directory / "meta.npz",
        start=frames[0],
        end=frames[-1],
        num_persons=len(betas),
        genders=np.array(genders),
        betas=np.asarray(betas, np.float32),
        contact_ids=np.array(contact_ids, int),
        **({} if mono_cam is None else {"mono_cam": mono_cam}),
    )
