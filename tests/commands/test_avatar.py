"""`hi4d avatar`."""


def test_learn_avatar_drops_the_scan_that_failed_to_register(trained_avatar):
    _, table = trained_avatar
    assert [row["failed"] for row in table.rows] == [False, False, False, False, True]
    assert [row["used"] for row in table.rows] == [True, True, True, True, False]
    assert "Dropped as failed: 9." in str(table)


def test_learn_avatar_scores_a_held_out_scan(trained_avatar):
    _, table = trained_avatar
    ious = {row["frame"]: row["held_out_iou"] for row in table.rows if row["held_out_iou"] is not None}
    assert ious == {6: table.summary["held_out_iou"]}
    assert 0.9 < ious[6] < 1
