import numpy as np
import pytest

from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.scan.frame import Scan
from hi4d_jax.scan.summary import FrameSummary, find_truncated_frames
from tests.scan.fixtures import capture_stances, make_floor, remove_faces_at


def find_truncated_indices(meshes):
    summaries = [FrameSummary.from_scan(Scan.from_mesh(mesh)) for mesh in meshes]
    return np.flatnonzero(find_truncated_frames(summaries)).tolist()


def truncate_faces(mesh, count):
    return Mesh(mesh.vertices, mesh.faces[:-count])


def punch_holes(mesh, rng):
    """Open the soles and eight random holes."""
    is_removed = mesh.vertices[:, 1] < 0.008
    for center in rng.choice(mesh.vertices, 8):
        is_removed |= np.linalg.norm(mesh.vertices - center, axis=1) < rng.uniform(0.01, 0.04)
    return remove_faces_at(mesh, is_removed)


@pytest.mark.parametrize("lost_count", [40, 230, 3000])
@pytest.mark.parametrize(
    "layout", ["sweep", "shuffled vertices", "shuffled faces", "unreferenced", "floor", "unwelded"]
)
def test_find_truncated_frames_detects_a_lost_tail_in_any_layout(layout, lost_count):
    mesh, rng = capture_stances()["standing"], np.random.default_rng(0)
    order = rng.permutation(len(mesh.vertices))
    mesh = {
        "sweep": mesh,
        "shuffled vertices": Mesh(mesh.vertices[order], np.argsort(order)[mesh.faces]),
        "shuffled faces": Mesh(mesh.vertices, rng.permutation(mesh.faces)),
        "unreferenced": Mesh(np.r_[mesh.vertices, rng.random((100, 3))], mesh.faces),
        "floor": concatenate_meshes([make_floor(), mesh]),
        "unwelded": Mesh(mesh.vertices[mesh.faces.ravel()], np.arange(mesh.faces.size).reshape(-1, 3)),
    }[layout]
    truncated = truncate_faces(mesh, lost_count)
    assert find_truncated_indices([mesh, truncated, mesh]) == [1]
    assert find_truncated_indices([truncated, truncated, mesh, mesh, mesh]) == [0, 1]
    assert find_truncated_indices([truncated]) == []


def test_find_truncated_frames_keeps_frames_with_holes_and_still_detects_a_lost_tail():
    rng = np.random.default_rng(0)
    meshes = [punch_holes(capture_stances()["standing"], rng) for _ in range(40)]
    assert find_truncated_indices(meshes) == []
    meshes[20] = truncate_faces(meshes[20], 230)
    assert find_truncated_indices(meshes) == [20]


def test_find_truncated_frames_keeps_the_only_frame_with_a_hole():
    mesh = capture_stances()["standing"]
    holed = remove_faces_at(mesh, np.linalg.norm(mesh.vertices - mesh.vertices[3000], axis=1) < 0.1)
    assert len(mesh.faces) - len(holed.faces) > 150
    assert find_truncated_indices([mesh, holed, mesh]) == []
