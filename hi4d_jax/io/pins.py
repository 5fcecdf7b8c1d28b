"""The pins file: one `frame vertex person` label constraint per line."""

import re
from collections.abc import Mapping
from pathlib import Path

from hi4d_jax.errors import InputError
from hi4d_jax.io.atomic import replace_atomically

COLUMNS = ["frame", "vertex", "person"]
MAX_PINS_PER_FRAME = 256

_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # a spreadsheet's #N/A or #REF! must not hide its row
_QUOTED = re.compile(r'"([^"]*)"')
_INTEGER = re.compile(r"\d{1,18}(\.0)?")

type Pins = dict[int, dict[int, int]]
"""Frame number to {vertex index in the scan file: person index}."""


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Save the pins as UTF-8 text.") from error


def _split_cells(line: str, delimiter: str) -> list[str]:
    # Quoted remarks may contain the delimiter.
    line = _QUOTED.sub(lambda match: match[1].replace(delimiter, " "), line)
    return [cell.strip() for cell in line.split(delimiter)]


def _parse_pins(path: Path, text: str) -> Pins:
    pins: Pins = {}
    columns, delimiter = COLUMNS, ""  # a delimiter is set only by a spreadsheet's header with extra columns
    for line_number, line in enumerate(text.splitlines(), 1):
        content = _COMMENT.sub("", line).lower()
        tokens = re.findall(r"[^\s,;\"]+", content)
        if sorted(tokens) == sorted(COLUMNS):
            columns, delimiter = tokens, ""
        elif delimiters := [item for item in "\t;," if set(COLUMNS) <= set(_split_cells(content, item))]:
            columns = _split_cells(content, delimiter := delimiters[0])
        elif tokens:
            if delimiter:
                tokens = _split_cells(content, delimiter)
            row = dict(zip(columns, tokens, strict=False))
            if len(tokens) > len(columns) or not all(_INTEGER.fullmatch(row.get(name, "")) for name in COLUMNS):
                raise InputError(
                    f"{path}, line {line_number}: {line.strip()!r} is not a pin. Write three integers, as in "
                    "'12 30411 0' for frame, vertex and person. Start a comment with #."
                )
            frame, vertex, person = (int(row[name].removesuffix(".0")) for name in COLUMNS)
            if pins.setdefault(frame, {}).setdefault(vertex, person) != person:
                raise InputError(
                    f"{path}, line {line_number}: vertex {vertex} is pinned to two people. Remove one pin."
                )
            if len(pins[frame]) > MAX_PINS_PER_FRAME:
                raise InputError(
                    f"{path}, line {line_number}: frame {frame} has over {MAX_PINS_PER_FRAME} pins. Remove some."
                )
    return pins


def read_pins(path: Path) -> Pins:
    """Read a pins file.

    Raises:
        InputError: The file is unreadable, malformed, contradictory or empty.
    """
    if not (pins := _parse_pins(path, _read_text(path))):
        raise InputError(f"{path} holds no pins. Write 'frame vertex person' on each line, or omit --pins.")
    return pins


class PinsFile:
    """A pins file that the viewer appends to. Existing lines and concurrent manual edits are preserved.

    The constructor and every method raise InputError if the file is, or would become, invalid.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.added_lines: list[str] = []
        self.read()

    def _read_current_text(self) -> str:
        return _read_text(self.path) if self.path.exists() else ""

    def _write_text(self, text: str) -> None:
        _parse_pins(self.path, text)
        with replace_atomically(self.path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")

    def read(self) -> Pins:
        """Return the current pins, which are empty if the file does not exist."""
        return _parse_pins(self.path, self._read_current_text())

    def add(self, frame: int, vertex: int, person: int) -> None:
        """Append a pin, given a frame number, a vertex index in the scan file and a person index."""
        text, line = self._read_current_text(), f"{frame} {vertex} {person}\n"
        header = "" if self.added_lines else f"{' '.join(COLUMNS)}\n"  # an earlier header may have another order
        self._write_text(text + "\n" * (text[-1:] not in "\n") + header + line)
        self.added_lines.append(line)

    def undo(self) -> None:
        """Remove the last pin that this object appended, if any."""
        if self.added_lines:
            before, separator, after = self._read_current_text().rpartition("\n" + self.added_lines.pop())
            self._write_text(before + separator[:1] + after)


def check_pins(path: Path, pins: Pins, vertex_counts: Mapping[int, int], people: int) -> None:
    """Raise InputError if a pin's frame, vertex or person does not exist.

    Args:
        path: The pins file, for messages.
        pins: Its content.
        vertex_counts: The number of vertices in each scan file, by frame number.
        people: The number of people.
    """
    for frame, labels in pins.items():
        if frame not in vertex_counts:
            raise InputError(
                f"{path} pins frame {frame}, which is not in the clip. Use the number in the scan's file name."
            )
        if max(labels) >= vertex_counts[frame]:
            raise InputError(
                f"{path} pins vertex {max(labels)} of frame {frame}, which has {vertex_counts[frame]} vertices. "
                "Vertex indices start at 0."
            )
        if max(labels.values()) >= people:
            raise InputError(f"{path} pins person {max(labels.values())} of {people}. Person indices start at 0.")
