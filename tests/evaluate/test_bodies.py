"""Each body metric on a case with an analytic value."""

import numpy as np
import pytest

from hi4d_jax.evaluate.bodies import ContactPairs, FrameBodies, match_people, score_frame, summarize_scores
from hi4d_jax.geometry.cameras import Camera

CAMERA = Camera("0", np.array([[1000.0, 0, 500], [0, 1000, 500], [0, 0, 1]]), np.eye(3, 4), (1000, 1000))
JOINTS = np.random.default_rng(0).uniform(-0.4, 0.4, (24, 3))


def make_bodies(*positions):
    joints = JOINTS + np.array(positions, float)[:, None]
    return FrameBodies(joints, joints.copy())


def test_score_frame_measures_multi_view_errors_in_world_coordinates():
    expected, predicted = make_bodies([0, 0, 0], [2, 0, 0.5]), make_bodies([2, 0.04, 0.5], [9, 0, 0], [0.02, 0, 0])
    scores = summarize_scores([score_frame(expected, predicted, None, None)])
    assert scores["mpjpe_mm"] == pytest.approx(30) == scores["mve_mm"] and scores["f1"] == pytest.approx(2 / 2.5)
    assert scores["nmje_mm"] == pytest.approx(37.5) == scores["nmve_mm"] and scores["pcdr"] == 1


def test_summarize_scores_excludes_a_missed_person_from_the_means():
    scores = summarize_scores([score_frame(make_bodies([0, 0, 0], [2, 0, 0]), make_bodies([0, 0.01, 0]), None, None)])
    assert scores["mpjpe_mm"] == pytest.approx(10) and scores["f1"] == pytest.approx(2 / 3) and scores["pcdr"] is None


def test_score_frame_treats_depths_within_the_tolerance_as_equal():
    cases = [(0.05, -0.05), (0.05, 0.15), (0.5, 0.2), (0.5, -0.5)]
    frames = [
        score_frame(make_bodies([0, 0, 0], [2, 0, a]), make_bodies([0, 0, 0], [2, 0, b]), None, None) for a, b in cases
    ]
    assert [frame["depths"] for frame in frames] == [[True], [False], [True], [False]]
    assert summarize_scores(frames)["pcdr"] == 0.5


def test_summarize_scores_averages_contact_distance_per_frame_first():
    def score_contact(gap, contact_count):
        vertex = np.zeros((2, 24), int)
        vertex[:, :contact_count] = np.arange(contact_count) + 1
        pairs = ContactPairs(vertex, np.repeat([[1], [0]], 24, axis=1))
        return score_frame(make_bodies([0, 0, 0], [0.01, 0, 0]), make_bodies([0, 0, 0], [gap, 0, 0]), pairs, None)

    assert summarize_scores([score_contact(0.1, 1), score_contact(0.3, 20), score_contact(5, 0)])[
        "contact_distance_mm"
    ] == pytest.approx(200)


def test_score_frame_solves_the_monocular_translation_from_pixels():
    expected = make_bodies([-1, 0, 4], [1, 0, 5])
    joints = np.array([JOINTS, JOINTS]) + 7
    joints[0, 10, 0] += 0.24  # one joint of 48 is 240 mm off
    predicted = FrameBodies(joints, joints, CAMERA.project_points(joints - 7 + [[[-1, 0, 4]], [[1, 0, 5]]])[0])
    pairs = ContactPairs(np.pad([[1]], ((0, 1), (0, 23))), np.ones((2, 24), int))
    scores = summarize_scores([score_frame(expected, predicted, pairs, CAMERA)])
    assert scores["mpjpe_mm"] == pytest.approx(5) and scores["pcdr"] == 1
    assert scores["contact_distance_mm"] == pytest.approx(1000 * np.sqrt(5))


def test_match_people_rejects_boxes_under_the_minimum_iou():
    square = np.array([[[0.0, 0], [100, 100]]])
    assert match_people(square, square + np.array([80, 0])) == {0: 0}  # 20 of 180
    assert match_people(square, square + np.array([83, 0])) == {}  # 17 of 183
