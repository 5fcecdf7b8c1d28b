import json
from dataclasses import replace

import numpy as np
import pytest

from hi4d_jax import InputError
from hi4d_jax.fitting.keypoints import LAYOUTS, UNUSED_KEYPOINT
from hi4d_jax.io.cameras import CAMERAS_PATH, write_cameras
from hi4d_jax.io.keypoints import KeypointFiles, find_calibration, list_keypoint_sources, read_detections
from hi4d_jax.synthetic.clips import CAMERA_RIG
from tests.helpers import get_markers, write_openpose
from tests.io.calibration_files import write_easymocap, write_panoptic, write_pose2sim


@pytest.fixture(scope="module")
def people(hug, body):
    return get_markers(np.load(hug / "truth/smpl/000021.npz"), body)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_triangulate_people_separates_a_hug_despite_an_outlier_and_a_false_detection(tmp_path, people, layout):
    write_openpose(tmp_path, 3, CAMERA_RIG, people, layout)
    path = next(tmp_path.glob("cam1_json/*"))
    content = json.loads(path.read_text())
    content["people"][0]["pose_keypoints_2d"][3 * LAYOUTS[layout].index(18)] += 200
    content["people"].append({"pose_keypoints_2d": [x / 4 for x in content["people"][1]["pose_keypoints_2d"]]})
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(content, indent=2).replace("\n", "\r\n").encode())
    files = KeypointFiles(tmp_path, CAMERA_RIG, "auto")
    assert files.layout == layout
    for person, expected in zip(files.triangulate_people(3), people, strict=True):
        is_detected = np.asarray(person.keypoints.confidence) > 0
        assert len(person.cameras) == 4 and is_detected.sum() >= 16
        assert np.linalg.norm(person.keypoints.detected_points - expected[is_detected], axis=1).max() < 0.025


MARKER_NAMES = {1: "LHip", 2: "RHip", 4: "LKnee", 5: "RKnee", 7: "LAnkle", 8: "RAnkle", UNUSED_KEYPOINT: "-"} | dict(
    enumerate(
        [
            "LShoulder",
            "RShoulder",
            "LElbow",
            "RElbow",
            "LWrist",
            "RWrist",
            "Nose",
            "REye",
            "LEye",
            "REar",
            "LEar",
            "LBigToe",
            "LSmallToe",
            "LHeel",
            "RBigToe",
            "RSmallToe",
            "RHeel",
        ],
        start=16,
    )
)
COCO_NAMES = (
    "Nose LEye REye LEar REar LShoulder RShoulder LElbow RElbow LWrist RWrist LHip RHip LKnee RKnee LAnkle RAnkle"
)
PUBLISHED_ORDERS = {
    "HALPE_26": f"{COCO_NAMES} - - - LBigToe RBigToe LSmallToe RSmallToe LHeel RHeel",
    "COCO-133": f"{COCO_NAMES} LBigToe LSmallToe LHeel RBigToe RSmallToe RHeel{110 * ' -'}",
    "COCO-18": "Nose - RShoulder RElbow RWrist LShoulder LElbow LWrist RHip RKnee RAnkle LHip LKnee LAnkle "
    "REye LEye REar LEar",
}
ORIGIN_MARKERS = np.zeros((1, 33, 3))


@pytest.mark.parametrize("layout", PUBLISHED_ORDERS)
def test_layouts_follow_the_published_order(layout):
    assert [MARKER_NAMES[marker] for marker in LAYOUTS[layout]] == PUBLISHED_ORDERS[layout].split()


def test_layout_is_detected_when_most_frames_are_empty(tmp_path):
    for frame in range(20):
        write_openpose(tmp_path, frame, CAMERA_RIG[:2], ORIGIN_MARKERS[: int(frame == 1)], "HALPE_26")
    assert KeypointFiles(tmp_path, CAMERA_RIG, "auto").layout == "HALPE_26"
    with pytest.raises(InputError, match="is not in COCO-18"):
        KeypointFiles(tmp_path, CAMERA_RIG, "COCO-18").triangulate_people(1)


def test_keypoint_files_do_not_match_names_without_numbers(tmp_path):
    write_openpose(tmp_path, 1, [replace(CAMERA_RIG[0], name="left"), CAMERA_RIG[1]], ORIGIN_MARKERS)
    with pytest.raises(InputError, match="camleft_json is not named for one of the cameras"):
        KeypointFiles(tmp_path, [replace(CAMERA_RIG[0], name="right"), CAMERA_RIG[1]], "auto")


def test_read_detections_zeroes_missing_points(tmp_path):
    people = [{}, {"pose_keypoints_2d": []}, {"pose_keypoints_2d": [np.nan, np.nan, 0.9, *25 * [4, 5, 0.5]]}]
    (path := tmp_path / "a.json").write_text(json.dumps({"people": people}))
    np.testing.assert_array_equal(read_detections(path), [[[0, 0, 0], *25 * [[4, 5, 0.5]]]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"people": [{"pose_keypoints_2d": 27 * [[1, 2]]}]}), "not a list of x, y and confidence"),
        (json.dumps({"people": [{"pose_keypoints_2d": 99 * [1]}]}), "33 keypoints.*HALPE_26"),
        ("[]", "no list of 'people'"),
        (1_000_000 * "[", "nested too deeply"),
    ],
    ids=["pairs", "unknown layout", "list", "depth"],
)
def test_read_detections_rejects_other_content(tmp_path, text, message):
    (path := tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_detections(path)


@pytest.mark.parametrize("write_calibration", [write_pose2sim, write_easymocap, write_panoptic])
def test_list_keypoint_sources_covers_every_file_once(tmp_path, write_calibration):
    directory = tmp_path / "keypoints"
    write_openpose(directory, 1, CAMERA_RIG[:1], ORIGIN_MARKERS)
    path = write_calibration(directory, CAMERA_RIG)
    expected = sorted(file for file in directory.rglob("*") if file.is_file())
    assert find_calibration(directory) == path
    assert sorted(list_keypoint_sources(tmp_path, None, None)) == expected
    assert set(list_keypoint_sources(tmp_path, tmp_path / "none", path)) == {
        p for p in expected if p.parent == directory
    }


def test_list_keypoint_sources_covers_linked_views_and_an_adjacent_calibration(tmp_path):
    write_openpose(tmp_path / "storage", 1, CAMERA_RIG[:1], ORIGIN_MARKERS)
    write_cameras(tmp_path / CAMERAS_PATH, CAMERA_RIG)
    (link := tmp_path / "keypoints/cam0").parent.mkdir()
    link.symlink_to(tmp_path / "storage/cam0_json")
    assert list_keypoint_sources(tmp_path / "scans", link.parent, None) == [tmp_path / CAMERAS_PATH, *link.iterdir()]
