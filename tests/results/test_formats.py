"""What earlier releases wrote. `stored/` has an example of each format, with the avatars' body grids made coarse."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import jax
import numpy as np
import pytest

from hi4d_jax import Config, InputError, Result, export
from hi4d_jax.avatar.displacement import UNUSED_NODE_POSITION
from hi4d_jax.avatar.model import compute_occupancy
from hi4d_jax.geometry.coordinates import CoordinateSystem
from hi4d_jax.io.meshes import read_mesh, write_obj
from hi4d_jax.pipeline.completion import learn_from_clip
from hi4d_jax.pipeline.inputs import OptionalInputs, fingerprint_inputs, load_inputs
from hi4d_jax.pipeline.resume import restore_run
from hi4d_jax.progress import Progress
from hi4d_jax.results.avatars import load_avatars, save_avatar
from hi4d_jax.results.checkpoint import read_checkpoint, write_checkpoint
from hi4d_jax.results.estimates import get_estimate_path, read_estimate
from hi4d_jax.results.parameters import read_body_params
from hi4d_jax.results.report import RESULT_FORMAT, flag_frames, read_report
from hi4d_jax.results.staging import WORK_DIRECTORY, StagingDirectory

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """One scan in millimetres, and what each release made of it."""
    directory = tmp_path_factory.mktemp("stored")
    for archive in STORED_DIRECTORY.glob("*.zip"):
        shutil.unpack_archive(archive, directory / archive.stem)
    return directory


@pytest.fixture
def inputs(stored, config):
    return load_inputs(stored / "scans", Config(tracking=config.tracking), OptionalInputs(), ())


def copy_staging(stored, version, directory):
    return StagingDirectory(
        shutil.copytree(stored / f"checkpoint-{version}", directory / "run") / WORK_DIRECTORY, False
    )


@pytest.mark.parametrize(
    ("version", "avatar_version", "unit"), [(1, 1, 1.0), (2, 2, 0.001), (3, 2, 0.001), (4, 2, 0.001)]
)
def test_results_and_avatars_open(stored, body, tmp_path, version, avatar_version, unit):
    result = Result(stored / f"result-{version}", seq=stored / "scans")
    assert (result.report["format"], result.world.unit, result.frames) == (version, unit, [1])
    assert result.scan(1).compute_distance(result.instances(1)[0].vertices).max() < 1e-4 / unit
    assert not result.labels(1)["vertices_mask"].any()

    assert json.loads((result.directory / "avatars/0/avatar.json").read_text())["format"] == avatar_version
    avatar, joints = load_avatars(result.directory, [body])[0].avatar, unit * result.bodies(1)["joints_3d"][0]
    pose = read_body_params(result.body_files[1], 24).to_body_params(0, body, CoordinateSystem()).pose
    is_inside = compute_occupancy(avatar, pose, np.r_[joints[[0, 6]], joints[[0, 6]] + 0.4]) > 0.5
    assert is_inside.tolist() == [True, True, False, False]

    export(result.directory, tmp_path, seq=stored / "scans", show_progress=False)
    assert 1.7 < np.ptp(read_mesh(tmp_path / "frames/mesh-f00001.obj").vertices[:, 1]) < 1.9


def select_keys(actual, expected):
    """Return `actual` without the keys that `expected` lacks, at any depth."""
    if isinstance(expected, dict):
        return {key: select_keys(actual[key], value) for key, value in expected.items()}
    return [select_keys(*pair) for pair in zip(actual, expected, strict=True)] if isinstance(expected, list) else actual


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_read_report_keeps_every_stored_value(stored, version):
    expected = json.loads((stored / f"result-{version}/report.json").read_text())
    actual = asdict(read_report(stored / f"result-{version}"))
    assert select_keys(actual, expected) == expected
    assert (actual == expected) == (version == RESULT_FORMAT)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
@pytest.mark.parametrize("offset_mm", [10, 1000])
def test_moved_scans_are_refused_in_every_format(stored, tmp_path, version, offset_mm):
    mesh = read_mesh(stored / "scans/1.obj")
    write_obj(tmp_path / "1.obj", replace(mesh, vertices=mesh.vertices + np.array([0, 0, offset_mm])))
    with pytest.raises(InputError, match="the scans have changed"):
        Result(stored / f"result-{version}", seq=tmp_path).scan(1)


def test_save_avatar_writes_the_stored_keys(stored, body, tmp_path):
    def read_keys(directory):
        return json.loads((directory / "checkpoint/_METADATA").read_text())["tree_metadata"].keys()

    save_avatar(tmp_path, load_avatars(stored / "result-2", [body])[0].avatar, body)
    assert read_keys(tmp_path) == read_keys(stored / "result-2/avatars/0")
    assert (tmp_path / "avatar.json").read_text() == (stored / "result-2/avatars/0/avatar.json").read_text()


def test_fingerprint_of_stored_input_is_unchanged(stored, inputs):
    """An unfinished run resumes only if the same input has the fingerprint that its release stored."""
    expected = json.loads((stored / "checkpoint-3" / WORK_DIRECTORY / ".hi4d-run.json").read_text())
    actual = json.loads(json.dumps(fingerprint_inputs(inputs)))
    assert actual.keys() == expected.keys()
    content_keys = [key for key in expected if "." not in key and key != "cut_cell"]
    assert [actual[key] for key in content_keys] == [expected[key] for key in content_keys]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_checkpoint_opens(stored, inputs, tmp_path, version):
    run = restore_run(copy_staging(stored, version, tmp_path), inputs, Progress(False))
    assert (run.start.frame, run.cursor.index, run.cursor.direction, run.reports) == (0, 0, 0, {})
    expected = Result(stored / "result-2").bodies(1)["transl"]
    np.testing.assert_allclose(run.cursor.state.pose.current.translation, expected, atol=0.02)


@pytest.mark.parametrize("version", [3, 4])
def test_stored_run_completes_its_frame(stored, inputs, tmp_path, version):
    """Format 3 has its frames written, and no estimates. Format 4 has an estimate of a frame that is not written."""
    staging = copy_staging(stored, version, tmp_path)
    run = restore_run(staging, inputs, Progress(False))
    if version == 3:
        report = read_report(stored / "result-3").frames[0]
        run = replace(run, cursor=replace(run.cursor, qualities={0: report.fit.to_quality()}), reports={0: report})
    clip = learn_from_clip(run, staging, Progress(False))
    assert len(load_avatars(staging.files, inputs.body_models)) == 1
    assert restore_run(staging, inputs, Progress(False)).start.frame == 0
    if version == 4:
        scan = read_mesh(stored / "scans/1.obj")
        assert np.median(clip.load_frame(0).avatars[0].compute_distance(scan.vertices / 1000)) < 0.004


def test_estimate_is_remapped_to_other_nodes_and_named_if_damaged(stored, tmp_path):
    path = get_estimate_path(copy_staging(stored, 4, tmp_path).work, 0)
    positions = np.load(path)["node_positions"].astype(np.float32)
    estimate, order = read_estimate(path, positions), np.r_[99:-1:-1, 100 : positions.shape[1]]
    remapped = read_estimate(path, positions[:, order])
    assert estimate.coverage[0, :100].any()
    np.testing.assert_array_equal(remapped.coverage[0, :100], estimate.coverage[0, order[:100]])
    np.testing.assert_array_equal(
        remapped.state.shape.displacement[0, :100], estimate.state.shape.displacement[0, 99::-1]
    )
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"estimate-0\.npz was damaged"):
        read_estimate(path, positions)


def test_write_checkpoint_reproduces_the_stored_arrays(stored, tmp_path):
    path = copy_staging(stored, 4, tmp_path).checkpoint_path
    write_checkpoint(tmp_path / "copy.npz", read_checkpoint(path, [], 0))
    np.testing.assert_equal(dict(np.load(tmp_path / "copy.npz")), dict(np.load(path)))


def test_checkpoint_keeps_refined_network_weights(stored, tmp_path):
    checkpoint = read_checkpoint(copy_staging(stored, 3, tmp_path).checkpoint_path, [], 0)
    network = {"params": {"Dense_0": {"bias": np.arange(3.0)}}}
    state = replace(checkpoint.initial_state, network=network)
    write_checkpoint(tmp_path / "copy.npz", replace(checkpoint, initial_state=state))
    restored = read_checkpoint(tmp_path / "copy.npz", [], 0)
    assert jax.tree.all(jax.tree.map(np.array_equal, restored.initial_state, state))
    assert restored.cursor.state.network is None


@pytest.mark.parametrize("version", [1, 2])
def test_restored_displacement_stays_at_its_position_on_the_body(stored, inputs, tmp_path, version):
    """Each row is marked with its own position. Those of format 1 are as release 0.3.0 laid them out."""
    staging = copy_staging(stored, version, tmp_path)
    arrays = dict(np.load(staging.checkpoint_path))
    if version == 1:
        positions = np.load(STORED_DIRECTORY / "checkpoint-1-places.npz")["places"]
    else:  # as if another device had found one node fewer
        positions = np.insert(np.delete(arrays["places"], 5000, axis=1), -1, UNUSED_NODE_POSITION, axis=1)
        arrays["places"] = positions
    np.savez(staging.checkpoint_path, **arrays | {"state/shape/memory": positions})
    run = restore_run(staging, inputs, Progress(False))
    expected = np.asarray(run.start.tracker.templates.displacement_grids.node_positions)
    errors = np.linalg.norm(run.cursor.state.shape.mean_displacement - expected, axis=-1)[
        expected[..., 0] < UNUSED_NODE_POSITION
    ]
    assert np.median(errors) < 0.015 and errors.max() < 0.1


@pytest.mark.parametrize(("version", "is_flagged"), [(2, True), (3, False)])
def test_checkpoint_frame_is_flagged_if_its_release_flagged_it(stored, tmp_path, version, is_flagged):
    path = copy_staging(stored, version, tmp_path).checkpoint_path
    arrays, frame = dict(np.load(path)), json.loads((stored / "result-2/report.json").read_text())["frames"][0]
    frame["fit"]["doubtful_cm2"] = 51.0
    facts = json.loads(arrays["facts"].item()) | {"verdicts": [(0, frame["fit"])], "reports": [(0, frame)]}
    np.savez(path, **arrays | {"facts": json.dumps(facts).encode()})
    checkpoint = read_checkpoint(path, [], 0)
    assert checkpoint.cursor.qualities[0].needs_check == flag_frames([checkpoint.reports[0]])[0].check == is_flagged


@pytest.mark.parametrize("name", ["report.json", "avatars/0/avatar.json"])
def test_newer_format_asks_for_an_upgrade(stored, body, tmp_path, name):
    path = shutil.copytree(stored / "result-2", tmp_path / "result") / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="newer"):
        load_avatars(Result(tmp_path / "result").directory, [body])


def test_damaged_avatar_is_named(stored, body, tmp_path):
    directory = shutil.copytree(stored / "result-2/avatars/0", tmp_path / "ann")
    largest = max((path for path in directory.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    with pytest.raises(InputError, match=r"Cannot read the avatar in .*ann"):
        load_avatars(directory, [body])
