"""Frame numbers from counters and timestamps in file names."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from hi4d_jax.io.frame_names import parse_frame_numbers


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("s_140358.967_f0001 s_140359.000_f0002 s_140359.033_f0003", [1, 2, 3]),
        ("s_235959_f7 s_000000_f8 s_000000_f9", [7, 8, 9]),
        ("t_0.95 t_1.0 t_1.05", [19, 20, 21]),
        ("t_0.05 t_0.1 t_0.15", [1, 2, 3]),
        ("t_0.25 t_0.5 t_0.75", [1, 2, 3]),
        ("t_0.033 t_0.067 t_0.100", [33, 67, 100]),
        ("take2.9 take2.10 take2.11", [9, 10, 11]),
        ("take2.8 take2.12 take2.16", [8, 12, 16]),
        ("cam01.0047 cam01.0048", [47, 48]),
        ("t_00-00-01-05 t_00-00-01-06", [5, 6]),
        ("t_00-00-01-29 t_00-00-02-00 t_00-00-02-01", [59, 60, 61]),
        ("t_0.0.1.24 t_0.0.2.0 t_0.0.2.10", [49, 50, 60]),
        ("t_00;00;59;29 t_00;01;00;02 t_00;01;00;03", [1799, 1800, 1801]),
        ("t_00-00-59-29 t_00-01-00-02 t_00-01-00-03", [1799, 1802, 1803]),
        ("t_00000129 t_00000200", [129, 200]),
        ("t_235959 t_000000 t_000001", [86399, 86400, 86401]),
        ("t_01-29 t_02-00 t_02-01", [59, 60, 61]),
        ("2024-03-01_8 2024-03-01_10", [8, 10]),
        ("s_1_30211 s_2_29950 s_3_30007", [1, 2, 3]),
        ("30211v_f1 29950v_f2 30007v_f3", [1, 2, 3]),
        ("f10_s3 f20_s1 f30_s2", [10, 20, 30]),
        ("take1_1 take1_2 take2_3", [1, 2, 3]),
        ("s_000059 s_000060 s_000100", [59, 60, 100]),
        ("s_10_01-20 s_20_02-00 s_30_02-10", [10, 20, 30]),
        ("s-1 s-2", [1, 2]),
    ],
)
def test_parse_frame_numbers_orders_names(names, expected):
    assert parse_frame_numbers(names.split()) == expected
    assert parse_frame_numbers(names.split()[::-1]) == expected[::-1]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("f_-003 f_-002 f_-001", "negative"),
        ("-2 -1", "negative"),
        ("take1_5 take1_6 take2_1 take2_2", "disagree"),
        ("s_100_3 s_101_2 s_102_1", "disagree"),
        ("000001_0 000001_1 000002_0 000002_1", "no number differs"),
        ("take_01_001 take_01_002 take_02_001 take_02_002", "no number differs"),
        ("30-01-2024 31-01-2024 01-02-2024", "disagree"),
        ("30-12-2024 31-12-2024 01-01-2025", "disagree"),
        ("s_9998 s_9999 s_0000 s_0001", "wrap"),
        ("t_0.25 t_0.5", "decimal fraction"),
    ],
)
def test_parse_frame_numbers_rejects_ambiguous_order(names, message):
    with pytest.raises(ValueError, match=message):
        parse_frame_numbers(names.split())


@pytest.mark.parametrize(
    "template",
    [
        "take2_{time:%H-%M-%S}-{frame:02d}",
        "take_02_{time:%H_%M_%S}_{frame:02d}_v1",
        "{time:%H.%M.%S}.{frame:02d}",
        "{time:%I-%M-%S}-{frame:02d}",
        "{time.hour}h{time.minute}m{time.second}s{frame}f",
        "{time:%H%M%S}_{frame:02d}",
        "{time:%H%M%S}.{millisecond:03d}",
        "{time:%Y-%m-%dT%H-%M-%S.%f}",
        "{time:%Y%m%d_%H%M%S}_{millisecond:03d}",
        "{time:%d-%m-%Y_%H-%M-%S}-{millisecond:03d}",
        "{time:%m-%d-%y %H.%M.%S},{millisecond:03d}",
        "{epoch}_{time:%f}000",
        "{epoch}.{millisecond:03d}",
    ],
)
def test_parse_frame_numbers_counts_frames_of_any_timestamp(template):
    rng = np.random.default_rng(0)
    for boundary in (datetime(2025, 1, 1), datetime(2024, 5, 6, 13), datetime(2024, 5, 6, 9, 10)):
        for rate in (24, 25, 30, 60):
            offsets = np.delete(np.arange(-rng.integers(2, 90), rng.integers(5, 90)), -2)
            times = [boundary + timedelta(seconds=offset / rate) for offset in offsets.tolist()]
            names = [
                template.format(
                    time=time,
                    frame=offset % rate,
                    millisecond=time.microsecond // 1000,
                    epoch=1_700_000_000 + offset // rate,
                )
                for time, offset in zip(times, offsets, strict=True)
            ]
            numbers = np.array(parse_frame_numbers(names))
            assert (np.diff(numbers) > 0).all(), names
            if len(names) > 2 * rate:  # no field is unique, so the numbers are computed
                np.testing.assert_array_equal(np.diff(numbers), np.diff(offsets), str(names))
