"""Numbers in messages."""


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return '1 frame' or '2 frames'. `plural` defaults to `singular` with an s."""
    return f"{count} {singular if count == 1 else plural or singular + 's'}"


def format_ranges(numbers: list[int]) -> str:
    """Return sorted `numbers` as inclusive ranges, such as '3-5, 9'."""
    present = set(numbers)
    starts, ends = ([n for n in numbers if n + step not in present] for step in (-1, 1))
    return ", ".join(str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))
