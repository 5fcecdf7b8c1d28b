import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hi4d_jax import Config, InputError
from hi4d_jax.geometry.coordinates import UNIT_NAMES, UP_ROTATIONS, CoordinateSystem
from hi4d_jax.io.meshes import write_obj
from hi4d_jax.io.sequence import find_clip
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.pipeline.reader import open_sequence
from hi4d_jax.progress import Progress
from hi4d_jax.scan.frame import Scan
from hi4d_jax.synthetic.random_poses import STANCES
from tests.scan.fixtures import capture_stances, make_floor


def read_first_scan(directory, config=None):
    reader = open_sequence(find_clip(directory), config or Config(), Progress(False))
    return reader, reader.scan(0)


@settings(max_examples=15)
@given(
    unit=st.sampled_from(list(UNIT_NAMES)),
    up=st.sampled_from(list(UP_ROTATIONS)),
    origin=st.tuples(*3 * [st.floats(-1e5, 1e5)]),
    seed=st.integers(0, 99),
    inside_out=st.booleans(),
)
def test_reader_is_invariant_to_unit_axis_origin_and_vertex_order(tmp_path_factory, unit, up, origin, seed, inside_out):
    clean, rng = capture_stances()["standing"], np.random.default_rng(seed)
    # Every corner gets a vertex of its own, and some are unreferenced or form degenerate faces.
    source = rng.permutation(np.r_[clean.faces.ravel(), np.arange(20)])
    corners = np.empty(len(source), int)
    corners[np.argsort(np.r_[clean.faces.ravel(), np.arange(20)], kind="stable")] = np.argsort(source, kind="stable")
    faces = np.r_[rng.permutation(corners[:-20].reshape(-1, 3)), [[0, 0, 1]]][:, :: -1 if inside_out else 1]
    directory = tmp_path_factory.mktemp("scan")
    write_obj(
        directory / "1.obj", CoordinateSystem(unit, up, origin).mesh_to_source(Mesh(clean.vertices[source], faces))
    )
    reader, scan = read_first_scan(directory)
    assert (reader.world.unit, reader.world.up) == (unit, up)
    shift = np.subtract(origin, reader.world.origin)
    assert np.abs(shift).max() < 10
    np.testing.assert_allclose(scan.mesh.vertices[scan.file_index] - shift, clean.vertices[source], atol=2e-5)
    assert scan.people.volume == pytest.approx(clean.volume, rel=1e-4) and not len(scan.people.find_boundary_edges())


@pytest.mark.parametrize("up", "yz")
@pytest.mark.parametrize("stance", STANCES)
def test_reader_takes_the_up_axis_from_a_floor_and_labels_it_as_background(tmp_path, stance, up):
    person, floor = capture_stances()[stance], make_floor()
    write_obj(
        tmp_path / "1.obj",
        CoordinateSystem(0.01, up, (0, -0.7, 0)).mesh_to_source(concatenate_meshes([floor, person])),
    )
    reader, scan = read_first_scan(tmp_path)
    assert reader.world.up == up and scan.background[scan.file_index[: len(floor.vertices)]].all()
    assert 0.97 * person.area < scan.people.area <= 1.0001 * person.area
    assert not Scan.from_mesh(person).background.any()


@pytest.mark.parametrize(("height", "low"), [(1.0, -0.5), (2.0, -1.0), (1.0, 0.2), (68.0, 0.0), (17.0, 0.0)])
def test_reader_refuses_an_unknown_scale_and_names_the_height_and_the_option(tmp_path, height, low):
    person = capture_stances()["standing"]
    vertices = (person.vertices - person.vertices.min(0)) * height / np.ptp(person.vertices[:, 1])
    write_obj(tmp_path / "1.obj", Mesh(vertices + low, person.faces))
    with pytest.raises(InputError, match=f"{height:g} units tall.*--unit"):
        read_first_scan(tmp_path)
    assert read_first_scan(tmp_path, Config(unit=1.7 / height))[1].person_components
