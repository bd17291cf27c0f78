"""Reading a CSV file as a spreadsheet saves it: any separator, a title above, empty rows."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mylib.core.errors import UsageError
from mylib.data.tables.roles import count_found

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100  # rows
_HEAD_CHARACTERS = _BLOCK_BYTES = 2**22


class Spreadsheet:
    """Its header is the first row that has the most of the `wanted` names. Rows count from 1."""

    def __init__(self, path: Path, wanted: Sequence[str], encoding: str) -> None:
        self._path, self._encoding = path, encoding
        try:
            with io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as file:
                head = file.read(_HEAD_CHARACTERS).removeprefix("\ufeff")
        except UnicodeError:
            raise self._undecodable() from None
        tops = {one: list(islice(_records(head, one), _HEADER_WITHIN)) for one in _SEPARATORS}
        found = [(one, number) for one, top in tops.items() for number in range(len(top))]
        if not found:
            raise UsageError("it is empty")

        def fit(at: tuple[str, int]) -> tuple[int, int]:
            cells = tops[at[0]][at[1]][1]
            count = count_found(wanted, cells)
            return count, 0 if count else len(cells)

        self.separator, number = max(found, key=fit)
        top = tops[self.separator]
        (self._lines_above, self.header), self._first_row = top[number], number + 2
        # Some programs end each row with a separator, but not the header, or the other way round.
        below = next((cells for _, cells in top[number + 1 :] if any(cells)), self.header)
        shorter, longer = sorted((self.header, below), key=len)
        is_only_padded = not "".join(longer[len(shorter) :]).strip()
        self._width = len(below if is_only_padded else self.header)

    def chunks(self, places: Sequence[int]) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
        """The rows' numbers, and these columns as text."""
        names = [str(place) for place in range(self._width)]
        wanted = {str(place): pa.string() for place in places}
        skipped: list[int] = []
        refused: list[str] = []

        def on_ragged(row: Any) -> str:
            number = row.number - self._lines_above + self._first_row - 1
            if not row.text.strip(self.separator + ' \t\xa0"\x1a'):
                skipped.append(number)
                return "skip"
            refused.append(
                f"row {number} has {row.actual_columns} cells, but the header has "
                f"{row.expected_columns}: {row.text!r:.120}. Put quotes around a cell that holds "
                f"{self.separator!r}, and delete any notes below the table"
            )
            return "error"

        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=_BLOCK_BYTES,
            skip_rows=self._lines_above,
            column_names=names,
            encoding=self._encoding,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,  # so that rows keep their numbers
            invalid_row_handler=on_ragged,
        )
        typing = pyarrow.csv.ConvertOptions(column_types=wanted, include_columns=list(wanted))
        following = self._first_row
        try:
            with pyarrow.csv.open_csv(self._path, reading, parsing, typing) as batches:
                for batch in filter(len, batches):
                    numbers = np.arange(following, following + len(batch) + len(skipped))
                    numbers = numbers[~np.isin(numbers, skipped)][: len(batch)]
                    following = numbers[-1] + 1
                    skipped[:] = [number for number in skipped if number >= following]
                    yield numbers, [batch.column(str(place)) for place in places]
        except (pa.ArrowInvalid, UnicodeError) as error:
            if refused:
                raise UsageError(refused[0]) from None
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise self._undecodable() from None
            if "Empty CSV file" not in str(error):
                raise

    def _undecodable(self) -> UsageError:
        return UsageError(
            f"it is not {self._encoding.upper()} text. Save it as CSV UTF-8, or name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16"
        )


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the lines that have been read by its end."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error:  # under the wrong separator, a cell may seem endless
        return
