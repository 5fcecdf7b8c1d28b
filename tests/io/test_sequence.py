"""Finding and numbering the frames of a clip."""

import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from hi4d_jax import InputError
from hi4d_jax.io.sequence import find_clip, index_by_frame


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)
    return directory


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["f10.obj", "f9.OBJ", "._f9.obj", "f9.mtl", "notes.txt"], {9: "f9.OBJ", 10: "f10.obj"}),
        (["take2_7_v1.ply", "take2_8_v1.ply"], {7: "take2_7_v1.ply", 8: "take2_8_v1.ply"}),
        (["a1.obj", "cloud1.ply", "cloud2.ply"], {1: "a1.obj", 2: "cloud2.ply"}),
        (["frames/mesh-f00012.obj", "other.obj"], {12: "mesh-f00012.obj"}),
        (["f2.ply", "f3.ply", "floor.ply", "room.obj", "rig_2024.stl"], {2: "f2.ply", 3: "f3.ply"}),
        (["scan.obj"], {1: "scan.obj"}),
    ],
)
def test_find_clip_numbers_frames_by_name(tmp_path, names, expected):
    actual = find_clip(create_files(tmp_path, *names)).files
    assert [(number, path.name) for number, path in actual.items()] == list(expected.items())


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["notes.txt"], "holds no meshes"),
        (["f1.obj", "f2.obj", "f2 (1).obj"], r"f2 \(1\).obj is not named like"),
        (["t1_1.obj", "t1_2.obj", "t2_1.obj"], "one clip"),
        (["f1.obj", "meta.npz"], "Cannot read .*meta.npz"),
    ],
)
def test_find_clip_rejects_ambiguous_directory(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        find_clip(create_files(tmp_path, *names))


@given(st.sets(st.integers(0, 99_999), min_size=2, max_size=6), st.integers(0, 7), st.sampled_from(["obj", "PLY"]))
def test_find_clip_accepts_any_start_gaps_and_padding(tmp_path_factory, numbers, padding, suffix):
    directory = tmp_path_factory.mktemp("prise 2 été")
    for name in [*(f"take2 é_{n:0{padding}d}_v1.{suffix}" for n in numbers), "Thumbs.db", "._take2.obj", "notes.obj"]:
        (directory / name).write_text(name)
    assert list(find_clip(directory).files) == sorted(numbers)


@pytest.mark.parametrize(
    ("names", "expected", "ignored"),
    [
        ("scan_1.ply scan_2.ply scan_3.ply", [1, 2, 3], "chair_2.obj"),
        ("scan_1.obj scan_2.obj scan_3.obj", [1, 2, 3], "chair_2.obj"),
        ("t_00-00-01-29.ply t_00-00-02-00.obj t_00-00-02-01.ply", [59, 60, 61], ""),
        ("000080/mesh.obj 000081/mesh.obj 000083/mesh.ply", [80, 81, 83], "floor.obj"),
        ("frames/f9/scan_9.drc frames/f10/scan_10.drc", [9, 10], ""),
        ("00-00-01-29/mesh.obj 00-00-02-00/mesh.obj 00-00-02-01/mesh.obj", [59, 60, 61], ""),
    ],
)
def test_find_clip_separates_frames_from_strays(tmp_path, names, expected, ignored):
    clip = find_clip(create_files(tmp_path, *names.split(), *ignored.split()))
    assert list(clip.files.items()) == [(n, tmp_path / name) for n, name in zip(expected, names.split(), strict=True)]
    assert clip.ignored == [tmp_path / name for name in ignored.split()]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("hug_1.obj hug_2.obj dance_1.obj dance_2.obj", "is not named like"),
        ("scan_1.obj scan_2.obj scan_3.obj scan_2_fixed.obj", "scan_2_fixed.obj is not named like"),
        ("scan_1.obj scan_01.obj", "have the same numbers"),
        ("take1/f1.obj take1/f2.obj take2/f3.obj", "Pass the directory of one clip"),
        ("1/left.obj 1/right.obj 2/left.obj 2/right.obj", "is not named like"),
    ],
)
def test_find_clip_rejects_competing_sequences(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        find_clip(create_files(tmp_path, *names.split()))


def test_find_clip_compares_geometry_of_differently_named_formats(tmp_path):
    def write_frames(pattern, frames, mesh):
        for frame in frames:
            mesh.export(tmp_path / pattern.format(frame))

    def get_names():
        return [path.name for path in find_clip(tmp_path).files.values()]

    write_frames("scan_{}.ply", [1, 2, 3], scan := trimesh.creation.icosphere(2))
    write_frames("chair_{}.obj", [1, 2], trimesh.creation.box((1, 1, 2)))
    assert get_names() == ["scan_1.ply", "scan_2.ply", "scan_3.ply"]
    write_frames("fixed_{}.obj", [2], scan)
    assert get_names() == ["scan_1.ply", "fixed_2.obj", "scan_3.ply"]
    write_frames("mesh_{}.obj", [1, 2, 3], scan.copy().apply_scale([1, 1, 2]))
    for path in [*tmp_path.glob("chair*"), *tmp_path.glob("fixed*")]:
        path.unlink()
    with pytest.raises(InputError, match=r"mesh_1\.obj and .*scan_1\.ply are different meshes"):
        get_names()
    write_frames("mesh_{}.obj", [1, 2, 3], scan.copy().apply_scale(1000))
    assert get_names() == ["mesh_1.obj", "mesh_2.obj", "mesh_3.obj"]


def test_index_by_frame_gives_equal_timecodes_equal_numbers(tmp_path):
    timecodes = ["10-00-01-28", "10-00-01-29", "10-00-02-00", "10-00-02-01", "10-00-02-02"]
    scans = index_by_frame([tmp_path / f"take_{timecode}.obj" for timecode in timecodes])
    keypoints = index_by_frame([tmp_path / f"cam3_{timecodes[k]}_keypoints.json" for k in (1, 2, 4)])
    assert [scans[frame].stem[-11:] for frame in keypoints] == [timecodes[k] for k in (1, 2, 4)]
