"""Timecodes, clock times and decimal seconds in file names.

A timestamp is one to three fields of whole seconds (S, M-S or H-M-S) and a subsecond field, which counts frames or is a
decimal fraction. H-M-S alone is handled as two fields and a subsecond field of base 60, which orders it identically.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import mean, median

FRAME_RATES = (24, 25, 30, 48, 50, 60, 100, 120)
SUBSECOND_BASES = (*FRAME_RATES, 10**3, 10**6, 10**9)
ROLLOVERS = ((23, 0), (12, 1), (59, 0))  # last and first values of 24-hour, 12-hour and minute fields
MAX_CARRY_RATIO = 3  # of the step into a new second to the step within a second
SECONDS_PER_DAY = 86_400

_COMPACT_CLOCK = re.compile(r"([01]\d|2[0-3])([0-5]\d)([0-5]\d)(\d{2,3})?")
_SEPARATOR = re.compile(r"[-_.,:; ]?|[hms][-_ ]?")


@dataclass(frozen=True)
class NumberField:
    """One run of digits, across all the names of a sequence."""

    prefix: str
    """The lower-case text between the previous field and this one."""
    digits: tuple[str, ...]
    values: tuple[int, ...]

    @property
    def is_varying(self) -> bool:
        """Whether any two names differ in it."""
        return len(set(self.values)) > 1

    @property
    def is_unique(self) -> bool:
        """Whether all names differ in it."""
        return len(set(self.values)) == len(self.values)

    @property
    def span(self) -> int:
        """The largest value minus the smallest."""
        return max(self.values) - min(self.values)

    @property
    def width(self) -> int:
        """The largest number of digits."""
        return max(map(len, self.digits))


@dataclass(frozen=True)
class Timestamps:
    """The time of each name, in ticks of 1 / `base` seconds."""

    ticks: list[int]
    base: int
    field_indices: range
    """The fields that it was parsed from."""

    def compute_frame_numbers(self) -> list[int]:
        """Return each name's time in frames since 00:00:00, at the frame rate that the names imply.

        Counting from a fixed origin and keeping gaps gives scans, images and keypoint files with equal timestamps
        equal numbers, even if one directory lacks some files.
        """
        if self.base in FRAME_RATES and self.base != 100:  # ticks are frames; 100 may also be hundredths
            return self.ticks
        times, steps = sorted(self.ticks), _compute_steps(self.ticks)
        median_step = median(steps)
        rate = self.base / mean(step for step in steps if step < 1.5 * median_step)
        rate = next((standard for standard in FRAME_RATES if abs(rate / standard - 1) < 0.021), rate)
        first = round(times[0] % (SECONDS_PER_DAY * self.base) / self.base * rate)
        numbers = accumulate((max(1, round(step / self.base * rate)) for step in steps), initial=first)
        number_by_tick = dict(zip(times, numbers, strict=True))
        return [number_by_tick[tick] for tick in self.ticks]


def compute_order(values: list[int] | tuple[int, ...]) -> list[int]:
    """Return the indices that sort `values`."""
    return sorted(range(len(values)), key=values.__getitem__)


def _compute_steps(values: list[int]) -> list[int]:
    return [after - before for before, after in pairwise(sorted(values))]


def _split_compact_clock(field: NumberField) -> list[NumberField]:
    """Split HHMMSS, HHMMSSFF or HHMMSSmmm into its fields. Return any other field unchanged."""
    matches = [match for digits in field.digits if (match := _COMPACT_CLOCK.fullmatch(digits))]
    if len(matches) < len(field.digits) or len(set(map(len, field.digits))) > 1:
        return [field]
    columns = [column for column in zip(*(match.groups() for match in matches), strict=True) if column[0]]
    return [
        NumberField("" if index else field.prefix, column, tuple(map(int, column)))
        for index, column in enumerate(columns)
    ]


def _compute_seconds(fields: list[NumberField]) -> tuple[list[int], list[bool]]:
    """Return each name's whole seconds, and whether it lies past a rollover such as midnight."""
    seconds = list(fields[0].values)
    is_past_rollover = [False] * len(seconds)
    for last, first in ROLLOVERS:
        if len(fields) > 1 and set(seconds) == {last, first}:
            pairs = list(zip(seconds, fields[1].values, strict=True))
            if max(minor for major, minor in pairs if major == last) == 59:
                is_past_rollover = [major == first for major in seconds]
                seconds = [last + past for past in is_past_rollover]
    for field in fields[1:]:
        seconds = [60 * major + minor for major, minor in zip(seconds, field.values, strict=True)]
    return seconds, is_past_rollover


def _parse_subseconds(field: NumberField, is_timecode: bool) -> Iterator[tuple[list[int], int]]:
    """Yield the values and base of each way to read a subsecond field: as a decimal fraction, and as a count."""
    min_width, width = min(map(len, field.digits)), field.width
    is_decimal = field.prefix in (".", ",") and not is_timecode
    if is_decimal and (min_width == width or not any(len(text) > 1 and text[-1] == "0" for text in field.digits)):
        yield [int(text.ljust(width, "0")) for text in field.digits], 10**width
    is_count = not any(len(text) > min_width and text[0] == "0" for text in field.digits)
    if is_count and (bases := [base for base in SUBSECOND_BASES if base > max(field.values)]):
        yield list(field.values), bases[0]


def _is_continuous(ticks: list[int], base: int) -> bool:
    """Whether the subsecond field carries like a clock's. A take number followed by a frame number does not."""
    pairs = list(pairwise(sorted(ticks)))
    carries = [after - before for before, after in pairs if after // base != before // base]
    steps = [after - before for before, after in pairs if after // base == before // base]
    return not carries or (bool(steps) and median(carries) <= MAX_CARRY_RATIO * median(steps))


def _parse_window(fields: list[NumberField], start: int, stop: int) -> list[tuple[list[int], int]]:
    """Return the ticks and base of each valid reading of `fields[start:stop]` as a timestamp."""
    *clock, subsecond = window = fields[start:stop]
    if not all(_SEPARATOR.fullmatch(field.prefix) for field in window[1:]):
        return []
    if len(clock) > 1 and any(field.width > 2 or max(field.values) > 59 for field in clock):
        return []
    seconds, is_past_rollover = _compute_seconds(clock)
    # What precedes a timestamp, such as a date, may change only at a rollover.
    prefixes = set(zip(is_past_rollover, *(field.values for field in fields[:start]), strict=True))
    if len(prefixes) > len(set(is_past_rollover)):
        return []
    is_full_clock = len(clock) == 3 and subsecond.prefix in (clock[2].prefix, ".", ",", ":", ";", "s")
    is_timecode = is_full_clock and subsecond.width <= 2 and max(subsecond.values) < 60 and bool(clock[2].prefix)
    is_unmistakable = is_timecode or any(is_past_rollover) or (is_full_clock and subsecond.prefix in (".", ","))
    readings = []
    for values, base in _parse_subseconds(subsecond, is_timecode and subsecond.prefix == clock[2].prefix):
        ticks = [whole * base + value for whole, value in zip(seconds, values, strict=True)]
        if len(set(ticks)) == len(ticks) and (is_unmistakable or _is_continuous(ticks, base)):
            if subsecond.prefix == ";" and base in (30, 60):  # drop-frame: labels are skipped in 9 minutes of 10
                ticks = [tick - base // 15 * (tick // base // 60 - tick // base // 600) for tick in ticks]
            readings.append((ticks, base))
    is_plain_counter = len(set(seconds)) == 1 and all(
        compute_order(ticks) == compute_order(subsecond.values) for ticks, _ in readings
    )
    return [] if is_plain_counter else readings


def _select_reading(readings: list[tuple[list[int], int]]) -> tuple[list[int], int]:
    """Decide between a fraction (0.25, 0.5, 0.75) and a count (2.8, 2.12, 2.16) by the evenness of the steps."""
    if len({tuple(compute_order(ticks)) for ticks, _ in readings}) == 1:
        return readings[0]
    unevenness = [max(steps) / min(steps) for steps in (_compute_steps(ticks) for ticks, _ in readings)]
    if 2 * min(unevenness) > max(unevenness):
        raise ValueError("the digits after the point may be a decimal fraction or a frame number")
    return readings[unevenness.index(min(unevenness))]


def find_timestamps(fields: list[NumberField]) -> Timestamps | None:
    """Find the longest, leftmost run of fields that gives every name a distinct time.

    Args:
        fields: The fields of two or more names.

    Raises:
        ValueError: The run can be read in two ways that order the names differently.
    """
    indexed = [(index, part) for index, field in enumerate(fields) for part in _split_compact_clock(field)]
    parts = [part for _, part in indexed]
    for length in (4, 3, 2):
        for start in range(len(parts) - length + 1):
            if readings := _parse_window(parts, start, start + length):
                field_indices = range(indexed[start][0], indexed[start + length - 1][0] + 1)
                return Timestamps(*_select_reading(readings), field_indices)
    return None
