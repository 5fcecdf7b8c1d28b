"""Generated scans, for the tests of scan preprocessing."""

from functools import cache

import numpy as np

from hi4d_jax.io.bodies import load_body
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.synthetic.capture import simulate_capture
from hi4d_jax.synthetic.people import make_person
from hi4d_jax.synthetic.random_poses import STANCES, sample_free_pose
from hi4d_jax.synthetic.scenes import ActorSpec


def convert_trimesh(mesh, offset=(0, 0, 0)):
    return Mesh.from_arrays(mesh.vertices + offset, mesh.faces)


def make_floor(side=3.0, cell_count=60):
    """Return a square at Y = 0, which is the height of generated soles."""
    row_size = cell_count + 1
    x, z = side * (np.indices((row_size, row_size)).reshape(2, -1) / cell_count - 0.5)
    a = (np.arange(cell_count)[:, None] * row_size + np.arange(cell_count)).ravel()
    faces = np.r_[np.c_[a, a + 1, a + row_size], np.c_[a + 1, a + row_size + 1, a + row_size]]
    return Mesh.from_arrays(np.c_[x, 0 * x, z], faces)


@cache
def capture_stances():
    """Return a scan of one person of 1.7 m for each of `STANCES`."""
    person = make_person(load_body(), ActorSpec({}, 1.7), rng := np.random.default_rng(0))
    return {
        stance: simulate_capture([person.make_surface(sample_free_pose(person, rng, stance), 0)], 0.02, rng)[0]
        for stance in STANCES
    }


@cache
def capture_pair():
    """Return the fused scan of two standing people who touch."""
    rng, people = np.random.default_rng(3), []
    for height, x in ((1.65, -0.17), (1.85, 0.17)):
        person = make_person(load_body(), ActorSpec({}, height), rng)
        surface = person.make_surface(sample_free_pose(person, rng), 0)
        people.append(Mesh(surface.vertices + np.array([x, 0, 0]), surface.faces))
    return simulate_capture(people, 0.02, rng)[0].extract_largest_component()


def remove_faces_at(mesh, vertex_mask):
    """Open holes, and leave their vertices unreferenced."""
    return Mesh(mesh.vertices, mesh.faces[~vertex_mask[mesh.faces].any(1)])


def quantize_chunks(chunks, bit_count):
    """Round each chunk to a grid over its own bounding box, as mesh codecs do, and concatenate them."""
    quantized = []
    for chunk in chunks:
        low, step = chunk.vertices.min(0), np.ptp(chunk.vertices, axis=0).max() / 2**bit_count
        quantized.append(Mesh(low + step * np.rint((chunk.vertices - low) / step), chunk.faces))
    return concatenate_meshes(quantized)


def split_faces(mesh, face_labels):
    everything = np.ones(len(mesh.vertices), bool)
    return [
        Mesh(mesh.vertices, mesh.faces[face_labels == k]).extract_subset(everything) for k in np.unique(face_labels)
    ]
