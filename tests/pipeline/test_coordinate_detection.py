import re

import numpy as np
import pytest
import trimesh

from hi4d_jax import Config, InputError
from hi4d_jax.geometry.coordinates import UP_ROTATIONS, CoordinateSystem
from hi4d_jax.io.meshes import write_obj
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.pipeline import calibration
from tests.scan.fixtures import capture_pair, capture_stances, convert_trimesh, make_floor, remove_faces_at


@pytest.fixture
def detect(tmp_path):
    """Write meshes in the coordinates of `CoordinateSystem(**fields)`, and return the detected unit and axis."""

    def detect_from_meshes(*meshes, config=None, **fields):
        paths = [tmp_path / f"{index}.obj" for index in range(len(meshes))]
        for path, mesh in zip(paths, meshes, strict=True):
            write_obj(path, CoordinateSystem(**fields).mesh_to_source(mesh))
        system = calibration.detect_coordinate_system(paths, config or Config())
        return system.unit, system.up

    return detect_from_meshes


@pytest.fixture
def forbid_body_fit(monkeypatch):
    monkeypatch.setattr(calibration, "estimate_body", lambda *_: pytest.fail("A body was fitted."))


def transform_mesh(mesh, scale=1.0, offset=(0, 0, 0)):
    return Mesh(mesh.vertices * scale + offset, mesh.faces)


def scale_to_height(mesh, height):
    return transform_mesh(mesh, height / np.ptp(mesh.vertices[:, 1]))


@pytest.mark.parametrize("up", UP_ROTATIONS)
def test_up_rotation_is_proper_and_maps_its_axis_to_y(up):
    rotation, axis = UP_ROTATIONS[up], np.eye(3)["xyz".index(up[-1])] * (-1 if up[0] == "-" else 1)
    np.testing.assert_array_equal(rotation @ axis, [0, 1, 0])
    np.testing.assert_array_equal(rotation @ rotation.T, np.eye(3))
    assert np.linalg.det(rotation) == pytest.approx(1)


@pytest.mark.usefixtures("forbid_body_fit")
@pytest.mark.parametrize("up", UP_ROTATIONS)
def test_detection_finds_the_axis_of_a_standing_person_without_a_body_fit(detect, up):
    person = capture_stances()["standing"]
    head_at_zero = (0, -person.vertices[:, 1].max(), 0)
    assert detect(person, up=up) == (1, up)
    assert detect(remove_faces_at(person, person.vertices[:, 1] < 0.03), up=up, origin=head_at_zero) == (1, up)


@pytest.mark.usefixtures("forbid_body_fit")
@pytest.mark.parametrize("up", UP_ROTATIONS)
def test_detection_finds_the_axis_from_a_floor_without_a_body_fit(detect, up):
    scan = concatenate_meshes([capture_stances()["lying"], make_floor(2.0)])
    assert detect(scan, unit=0.01, up=up, origin=(3, -1, 2)) == (0.01, up)


@pytest.mark.usefixtures("forbid_body_fit")
def test_detection_does_not_take_the_side_of_a_crate_for_a_floor(detect):
    crate = convert_trimesh(trimesh.creation.box((0.5, 0.5, 0.5)), (1.5, 0.6, 0))
    assert detect(concatenate_meshes([capture_stances()["standing"], crate]), up="-z") == (1, "-z")


@pytest.mark.usefixtures("forbid_body_fit")
@pytest.mark.parametrize("up", ["y", "z"])
def test_detection_takes_the_plane_at_zero_as_the_ground_of_a_lying_person(detect, up):
    assert detect(capture_stances()["lying"], up=up) == (1, up)


@pytest.mark.usefixtures("forbid_body_fit")
def test_detection_follows_a_configured_axis(detect):
    assert detect(capture_stances()["standing"], config=Config(up="-x")) == (1, "-x")
    assert detect(capture_stances()["standing"], config=Config(up="-x", unit=2.0)) == (2, "-x")


def test_detection_takes_the_axis_of_a_seated_person_from_a_body_fit(detect):
    person = capture_stances()["sitting"]
    assert detect(person, up="-y", origin=(0, -person.vertices[:, 1].max(), 0)) == (1, "-y")


def test_detection_finds_the_axis_of_people_who_touch(detect, monkeypatch):
    assert capture_pair().area > 3
    assert detect(capture_pair(), up="-z") == (1, "-z")
    monkeypatch.setattr("hi4d_jax.scan.orientation.MIN_STANDING_HEIGHT", np.inf)  # leaves only the body fit
    assert detect(capture_pair(), up="-x") == (1, "-x")


@pytest.mark.usefixtures("forbid_body_fit")
@pytest.mark.parametrize("offset", [(0, 0, 0), (1, 0, 1)])
def test_detection_accepts_metres_with_a_floor_of_two_metres(detect, offset):
    assert detect(concatenate_meshes([capture_stances()["standing"], make_floor(2.0)]), origin=offset) == (1, "y")


@pytest.mark.parametrize(("unit", "up"), [(1.0, "y"), (0.001, "-x")])
def test_detection_names_a_one_sided_scan_and_gives_no_scale_advice(detect, unit, up):
    person = capture_stances()["standing"]
    with pytest.raises(InputError, match=r"0\.obj.*open shell") as error:
        detect(Mesh(person.vertices, person.faces[person.face_vectors[:, 2] > 0]), unit=unit, up=up)
    assert "--unit" not in str(error.value)


@pytest.mark.parametrize(("height", "floor_side"), [(2.5, 0), (2.9, 0), (5.7, 0), (2.5, 5), (68, 200)])
def test_detection_refuses_an_enlarged_adult_and_advises_from_their_height(detect, height, floor_side):
    person = scale_to_height(capture_stances()["standing"], height)
    with pytest.raises(InputError, match="units tall") as error:
        detect(concatenate_meshes([person, make_floor(floor_side)]) if floor_side else person, up="x")
    assert float(re.findall(r"--unit ([\d.]+)", str(error.value))[0]) == pytest.approx(1.75 / height, rel=0.02)


def test_detection_refuses_an_enlarged_slim_adult_by_a_body_fit(detect):
    person = scale_to_height(transform_mesh(capture_stances()["standing"], (0.85, 1, 0.85)), 2.5)
    assert person.volume / person.area < calibration.scale.MAX_THICKNESS
    with pytest.raises(InputError, match=r"2\.5 units tall"):
        detect(person)


def test_detection_refuses_an_enlarged_pair(detect):
    with pytest.raises(InputError, match=r"2\.6 units tall"):
        detect(scale_to_height(capture_pair(), 2.6))


@pytest.mark.parametrize("scene", ["tall", "jump", "lift", "lying group"])
def test_detection_accepts_large_metric_scans(detect, scene):
    standing, lying = capture_stances()["standing"], capture_stances()["lying"]

    def connect_copies(mesh, offsets):
        """Join translated copies into one component, by a face between each and the next."""
        copies = concatenate_meshes([transform_mesh(mesh, offset=offset) for offset in offsets])
        links = [[k * len(mesh.vertices) + j for j in (0, 1, len(mesh.vertices))] for k in range(len(offsets) - 1)]
        return Mesh(copies.vertices, np.r_[copies.faces, links])

    scan = {
        "tall": scale_to_height(standing, 2.15),
        "jump": transform_mesh(standing, offset=(0, 1, 0)),
        "lift": connect_copies(standing, [(0, 0, 0), (0.2, 0.87, 0.1)]),
        "lying group": connect_copies(lying, [(0, 0, 0), (0.5, 0, 0.9), (1.1, 0, 0)]),
    }[scene]
    assert detect(scan, config=Config(up="y")) == (1, "y")
