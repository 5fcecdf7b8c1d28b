import numpy as np
import trimesh

from hi4d_jax import Result, track
from hi4d_jax.body.model import Pose, pose_body
from hi4d_jax.geometry.coordinates import CoordinateSystem
from hi4d_jax.io.meshes import read_mesh, write_obj
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from tests.helpers import load_instance, load_labels
from tests.scan.fixtures import convert_trimesh, make_floor


def test_track_gives_a_rough_clip_the_clean_labels_in_source_coordinates(hug, result, config, body, tmp_path):
    """Millimetres, Z up and origin away, on a floor, beside a crate, with holes and debris, and with damaged frames."""
    system, input_directory, frames = (
        CoordinateSystem(0.001, "z", (500, -3, 40)),
        tmp_path / "prise é",
        [7, 9, 11, 15, 17, 19],
    )
    crate = convert_trimesh(trimesh.creation.box((0.5, 0.5, 0.5)).subdivide().subdivide().subdivide(), (0, 0.3, 1.2))
    for frame in frames:
        scan = read_mesh(hug / f"input/frames/mesh-f{frame:05d}.obj")
        is_removed = np.linalg.norm(scan.vertices - scan.vertices[5000], axis=1) < 0.03
        holed, debris = (
            Mesh(scan.vertices, scan.faces[~is_removed[scan.faces].any(1)]),
            trimesh.creation.icosphere(1, 0.03),
        )
        write_obj(
            input_directory / f"f{frame}.OBJ",
            system.mesh_to_source(concatenate_meshes([holed, make_floor(), crate, convert_trimesh(debris, (0, 2, 1))])),
        )
    content = (input_directory / "f9.OBJ").read_text()
    (input_directory / "f13.OBJ").write_text("")
    (input_directory / "f10.OBJ").write_text(content[: content.index("\n", int(0.8 * len(content))) + 1])
    report = track(
        input_directory,
        output_directory := tmp_path / "output_directory",
        config,
        avatars=result[0],
        show_progress=False,
    )

    assert (report.unit, report.up, report.people, report.skipped) == (0.001, "z", 2, [10, 13])
    assert "f13.OBJ" in report.summary(output_directory) and "f10.OBJ" in (output_directory / "report.html").read_text()
    labels, clean = load_labels(output_directory, 19)["vertices_mask"], load_labels(result[0], 19)["vertices_mask"]
    above = read_mesh(hug / "input/frames/mesh-f00019.obj").vertices[:, 1] > 0.02
    assert np.mean(labels[: len(clean)][above] == clean[above]) > 0.997 and (labels[len(clean) :] == -1).all()
    actual, expected = (
        system.mesh_to_internal(Result(output_directory).instances(19)[1]),
        load_instance(result[0], 1, 19),
    )
    assert not len(actual.find_boundary_edges()) and expected.compute_distance(actual.vertices).mean() < 3e-4
    stored = np.load(output_directory / "smpl/000019.npz")
    rotations = np.c_[stored["global_orient"], stored["body_pose"]].reshape(2, 24, 3)
    vertices = (
        np.asarray(pose_body(body, stored["betas"][0], Pose(rotations[0], np.zeros(3)))[0], float) + stored["transl"][0]
    )
    np.testing.assert_allclose(stored["scale"] * vertices, stored["verts"][0], atol=0.01)
