"""Tables of figures, as text, JSON and CSV."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tabulate import tabulate

from hi4d_jax.io.atomic import replace_atomically, write_json

MAX_PRINTED_ROWS = 40


def _format_cell(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _escape_formula(value: Any) -> Any:
    """A spreadsheet would evaluate a name that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


@dataclass(frozen=True)
class Table:
    """The figures that a command returns. As text it shows its rows only if there are few."""

    rows: list[dict[str, Any]]
    summary: dict[str, Any] = field(default_factory=dict)
    protocol: dict[str, Any] = field(default_factory=dict)
    """How the figures were measured."""
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        printed_rows = self.rows if len(self.rows) <= MAX_PRINTED_ROWS else []
        rows = [{key: _format_cell(value) for key, value in row.items()} for row in printed_rows]
        totals = [(key, _format_cell(value)) for key, value in self.summary.items() if value is not None]
        parts = tabulate(rows, "keys", disable_numparse=True), tabulate(totals, tablefmt="plain", disable_numparse=True)
        return "\n\n".join(part for part in (*parts, "\n".join(self.notes)) if part)

    def save_json(self, path: Path) -> None:
        """Write the whole table to `path`, atomically."""
        write_json(path, {"rows": self.rows, "summary": self.summary, "protocol": self.protocol, "notes": self.notes})

    def save_csv(self, path: Path) -> None:
        """Write the rows to `path`, atomically."""
        with replace_atomically(path) as temporary_path, temporary_path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in self.rows for key in row)))
            writer.writeheader()
            writer.writerows({key: _escape_formula(value) for key, value in row.items()} for row in self.rows)
