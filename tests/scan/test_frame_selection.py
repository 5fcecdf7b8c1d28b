import numpy as np
import pytest

from hi4d_jax.scan.summary import FrameSummary, match_identities, select_training_frames


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("11111000", [4, 2, 0]), ("00011111", [3, 5, 7]), ("00100", [2]), ("10011100000", [5, 4, 3])],
)
def test_select_training_frames_uses_the_longest_contact_free_range(pattern, expected):
    assert select_training_frames(np.array([digit == "1" for digit in pattern]), 3) == expected


def test_match_identities_follows_people_who_pass_each_other():
    paths = [np.array([[x, 0, 0.5], [-x, 0, -0.5]]) for x in np.linspace(-1, 1, 9)]
    summaries = [FrameSummary(centers[::-1] if k % 2 else centers, 0, centers, 0) for k, centers in enumerate(paths)]
    assert np.array(match_identities(summaries, [8, 7, 0])).tolist() == [[0, 1], [1, 0], [0, 1]]
