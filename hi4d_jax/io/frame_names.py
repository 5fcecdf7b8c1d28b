"""Frame numbers from file names. Names whose order is ambiguous are rejected."""

import re
from itertools import pairwise

from hi4d_jax.io.timestamps import NumberField, compute_order, find_timestamps

NUMBER_MARKER = "\0"  # stands for a run of digits in a pattern, and cannot occur in a file name
MIN_WRAP_RATIO = 10  # of a gap in a counter to its smallest step, for the gap to be a wrap-around

_DIGITS = re.compile(r"\d+")
_FRAME_LABEL = re.compile(r"(?<![a-z])(f|fr|frm|frame)[-_. ]?$")
_MINUS_SIGN = re.compile(r"[-_.]-$")


def get_name_pattern(name: str) -> str:
    """Return `name` in lower case, with NUMBER_MARKER in place of each run of digits."""
    return _DIGITS.sub(NUMBER_MARKER, name.lower())


def parse_numbers(name: str) -> tuple[int, ...]:
    """Return the value of each run of digits in `name`."""
    return tuple(map(int, _DIGITS.findall(name)))


def _parse_fields(names: list[str]) -> list[NumberField]:
    prefixes = get_name_pattern(names[0]).split(NUMBER_MARKER)[:-1]
    columns = zip(*map(_DIGITS.findall, names), strict=True)
    return [
        NumberField(prefix, digits, tuple(map(int, digits))) for prefix, digits in zip(prefixes, columns, strict=True)
    ]


def _check_counter(fields: list[NumberField], index: int) -> None:
    """Raise ValueError if `fields[index]` wraps around, or an earlier field suggests another order."""
    counter = fields[index]
    modulus, values = 10**counter.width, set(counter.values)
    if counter.width > 2 and {modulus - 2, modulus - 1, 0, 1} <= values and 2 * len(values) < modulus:
        raise ValueError(f"the counter may wrap from {modulus - 1} to 0")
    prefixes = [tuple(field.values[row] for field in fields[:index]) for row in compute_order(counter.values)]
    descents = [sum(before) - sum(after) for before, after in pairwise(prefixes) if before > after]
    # A consecutive counter overrides an erratic prefix, such as a vertex count. One descent by 1 may be a carry.
    is_consecutive = counter.span == len(values) - 1
    is_prefix_erratic = len(descents) > 1 or (descents != [1] and _FRAME_LABEL.search(counter.prefix))
    if descents and not (is_consecutive and is_prefix_erratic):
        raise ValueError("their numbers disagree on the order of the frames")


def _select_counter(fields: list[NumberField]) -> int:
    """Return the index of the first unique field, unless one that is labelled as a frame orders names otherwise."""
    if not (unique := [index for index, field in enumerate(fields) if field.is_unique]):
        raise ValueError("no number differs for every file")
    labeled = next((index for index in unique if _FRAME_LABEL.search(fields[index].prefix)), unique[0])
    first, counter = fields[unique[0]], fields[labeled]
    is_overridden = counter.span <= first.span and compute_order(counter.values) != compute_order(first.values)
    _check_counter(fields, index := labeled if is_overridden else unique[0])
    return index


def _find_conflicting_suffix(fields: list[NumberField], index: int) -> list[NumberField]:
    """Return the fields after the counter `fields[index]`, unless they increase with it or it is labelled.

    Raises:
        ValueError: One of them outranks the counter, as the month does in 30-01, 31-01, 01-02.
    """
    counter, suffix = fields[index], fields[index + 1 :]
    if _FRAME_LABEL.search(counter.prefix):
        return []
    order = compute_order(counter.values)
    steps = [counter.values[after] - counter.values[before] for before, after in pairwise(order)]
    for field in suffix:
        changes = [field.values[after] - field.values[before] for before, after in pairwise(order)]
        if (
            changes.count(0) == len(changes) - 1
            and -1 in changes
            and steps[changes.index(-1)] > MIN_WRAP_RATIO * min(steps)
        ):
            raise ValueError("their numbers disagree on the order of the frames")
    suffixes = [tuple(field.values[row] for field in suffix) for row in order]
    return [] if suffixes == sorted(suffixes) else suffix


def parse_frame_numbers(names: list[str]) -> list[int]:
    """Return the frame number of each name.

    The order comes from a timestamp if the names have one, and otherwise from a counter. The numbers are the first
    field that increases in that order or, if there is none, the timestamps in frames.

    Args:
        names: File names without suffixes, all of one pattern. A single name gets its last number, or 1.

    Raises:
        ValueError: The names do not determine one order. The message gives the cause.
    """
    fields = _parse_fields(names)
    if len(names) == 1:
        return [fields[-1].values[0] if fields else 1]
    for index, field in enumerate(fields):
        has_minus_sign = _MINUS_SIGN.search(field.prefix) or (index == 0 and field.prefix == "-")
        if field.is_varying and has_minus_sign and 0 not in field.values:
            raise ValueError("their numbers are negative")
    if timestamps := find_timestamps(fields):
        order = compute_order(timestamps.ticks)
        increasing = (field.values for field in fields if field.is_unique and compute_order(field.values) == order)
        numbers = list(next(increasing, None) or timestamps.compute_frame_numbers())
        others = [field for index, field in enumerate(fields) if index not in timestamps.field_indices]
        max_span = 2 * len(names)
    else:
        counter = fields[index := _select_counter(fields)]
        numbers, order, max_span = list(counter.values), compute_order(counter.values), counter.span
        others = _find_conflicting_suffix(fields, index)
    # A field as dense as a counter may be the real one. Sparser fields are sizes, identifiers and the like.
    if any(field.is_unique and field.span <= max_span and compute_order(field.values) != order for field in others):
        raise ValueError("their numbers disagree on the order of the frames")
    return numbers
