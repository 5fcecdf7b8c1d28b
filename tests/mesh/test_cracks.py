import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from hi4d_jax.annotate.instances import cut_instances
from hi4d_jax.annotate.labels import label_scan
from hi4d_jax.mesh.cracks import weld_cracks
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.scan.frame import Scan
from tests.annotate.spheres import SPHERES, capture_spheres
from tests.scan.fixtures import capture_stances, convert_trimesh, quantize_chunks, remove_faces_at, split_faces


def is_watertight(mesh):
    return trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).is_watertight


def split_into_blocks(mesh, block_size):
    return split_faces(mesh, np.floor(mesh.vertices[mesh.faces].mean(1) / block_size) @ [1, 100, 10_000])


@settings(max_examples=12)
@given(bit_count=st.integers(11, 18), block_size=st.floats(0.25, 1.5))
def test_scan_welds_quantized_chunks_and_keeps_the_file_order(bit_count, block_size):
    clean = capture_stances()["standing"]
    raw = quantize_chunks(split_into_blocks(clean, block_size), bit_count)
    scan = Scan.from_mesh(raw)
    assert len(scan.person_components) == 1 and is_watertight(scan.people)
    assert scan.people.volume == pytest.approx(clean.volume, rel=2e-3)
    np.testing.assert_allclose(scan.mesh.vertices[scan.file_index], raw.vertices, atol=5 / 2**bit_count)
    assert scan.file_faces is raw.faces


@pytest.mark.parametrize("bit_count", [13, 30])
@pytest.mark.parametrize("subdivision_count", [1, 2])
def test_scan_welds_t_junctions(subdivision_count, bit_count):
    clean = capture_stances()["standing"]
    body, head = split_faces(clean, clean.vertices[clean.faces].mean(1)[:, 1] > 1.3)
    for _ in range(subdivision_count):
        head = Mesh.from_arrays(*trimesh.remesh.subdivide(head.vertices, head.faces))
    scan = Scan.from_mesh(quantize_chunks([body, head], bit_count))
    assert is_watertight(scan.people) and scan.people.volume == pytest.approx(clean.volume, rel=1e-3)


def test_scan_welds_a_crack_whose_sides_share_no_vertex():
    def make_tube(section_count, low):
        tube = convert_trimesh(trimesh.creation.cylinder(0.2, 0.5, section_count), (0, 0, low + 0.25))
        return remove_faces_at(tube, np.linalg.norm(tube.vertices, axis=1) < 0.01)

    welded = weld_cracks(concatenate_meshes([make_tube(67, -0.5), make_tube(101, 1e-4)]))[0]
    assert is_watertight(welded) and len(welded.split_components(0)) == 1


@pytest.mark.parametrize("is_cracked", [False, True])
def test_weld_cracks_does_not_join_surfaces_that_face_each_other(is_cracked):
    """Two blocks with open bases, 0.1 mm apart, like feet with open soles."""
    box = convert_trimesh(trimesh.creation.box((0.5, 0.5, 0.5)).subdivide_to_size(0.03))
    box = Mesh(box.vertices, box.faces[box.face_vectors[:, 1] > -0.5 * box.face_areas])
    chunks = split_faces(box, is_cracked & (box.vertices[box.faces].mean(1)[:, 1] > 0.125))
    box = concatenate_meshes([Mesh(chunk.vertices + 1e-4 * k, chunk.faces) for k, chunk in enumerate(chunks)])
    pair = concatenate_meshes([box, Mesh(box.vertices + np.array([0.5001, 0, 0]), box.faces)])
    assert [round(part.area, 2) for part in weld_cracks(pair)[0].split_components(0)] == [1.25, 1.25]


@given(seed=st.integers(0, 999), hole_count=st.integers(0, 30))
def test_weld_cracks_returns_a_mesh_without_cracks_unchanged(seed, hole_count):
    mesh, rng = capture_stances()["standing"], np.random.default_rng(seed)
    for center in rng.choice(mesh.vertices, hole_count):
        mesh = remove_faces_at(mesh, np.linalg.norm(mesh.vertices - center, axis=1) < rng.uniform(0.001, 0.05))
    assert mesh.is_closed == (hole_count == 0)
    assert weld_cracks(mesh)[0] is mesh


def test_cut_instances_returns_closed_meshes_from_a_cracked_scan():
    clean, truth = capture_spheres()
    scan = Scan.from_mesh(quantize_chunks(split_into_blocks(clean, 0.3), 12))
    for actual, expected in zip(cut_instances(scan, label_scan(scan, SPHERES), SPHERES, 0.006), truth, strict=True):
        assert is_watertight(actual) and all(actual is not sphere for sphere in SPHERES)
        assert actual.volume == pytest.approx(expected.volume, rel=0.01)
