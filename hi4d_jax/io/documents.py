"""JSON and TOML documents with bounded size and depth."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

MAX_DOCUMENT_BYTES = 8_000_000
# tomllib takes quadratic time and memory in the number of parts of a dotted key.
_DEEP_TOML_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){16}""")


def read_bounded_bytes(path: Path) -> bytes:
    """Read a file, or raise ValueError if it exceeds `MAX_DOCUMENT_BYTES`."""
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise ValueError(f"it exceeds the limit of {MAX_DOCUMENT_BYTES // 1_000_000} MB")
    return path.read_bytes()


def read_json_document(path: Path) -> Any:
    """Parse a JSON file, or raise ValueError if it is malformed, too large or nested too deeply."""
    try:
        return json.loads(read_bounded_bytes(path))
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def read_toml_document(path: Path) -> dict[str, Any]:
    """Parse a TOML file, or raise ValueError if it is malformed, too large or nested too deeply."""
    text = read_bounded_bytes(path).decode("utf-8-sig")
    if _DEEP_TOML_KEY.search(text):
        raise ValueError("it is nested too deeply")
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
