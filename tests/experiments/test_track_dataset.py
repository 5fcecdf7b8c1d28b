from experiments.dataset import track_dataset
from tests.helpers import copy_frames


def test_track_dataset_continues_after_an_unreadable_sequence(hug, result, tmp_path, config):
    copy_frames(hug, tmp_path / "data/pair01/hug", {1: 11})
    (tmp_path / "data/pair00/bad").mkdir(parents=True)
    (tmp_path / "data/pair00/bad/1.obj").touch()
    failed_row, tracked_row = track_dataset(tmp_path / "data", tmp_path / "out", config).rows
    assert "Cannot read" in failed_row["error"]
    assert tracked_row["frames"] == 1
    assert (tmp_path / "out/pair01/hug/report.json").exists()
