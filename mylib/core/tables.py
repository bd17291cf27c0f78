"""Writing rows as CSV, in which text stays text."""

import csv
import io
import math
import re
from typing import Any

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")  # which a spreadsheet would run


def as_csv(rows: list[dict[str, Any]]) -> bytes:
    """The first row's keys are the header. NaN and None are empty cells."""
    writer = csv.writer(text := io.StringIO())
    writer.writerows([rows[0], *(map(_cell, row.values()) for row in rows)] if rows else [])
    return text.getvalue().encode(errors="backslashreplace")


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return "'" * bool(_FORMULA.match(value)) + value
    return None if isinstance(value, float) and math.isnan(value) else value
