"""Reading a CSV file as a spreadsheet saves it: any separator, a title above, empty rows."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mylib.core.errors import UsageError
from mylib.data.tables.roles import count_found

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100  # rows
_HEAD_CHARACTERS = _BLOCK_CHARACTERS = 2**22


class Spreadsheet:
    """Its header is the first row that has the most of the `wanted` names. Rows count from 1."""

    def __init__(self, path: Path, wanted: Sequence[str], encoding: str) -> None:
        self._path, self._encoding = path, encoding
        with self._text() as file:
            head = file.read(_HEAD_CHARACTERS).removeprefix("\ufeff")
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
        following = self._first_row
        with self._text() as file:
            for _ in range(self._lines_above):
                file.readline()
            while block := _whole_rows(file):
                try:
                    columns = self._parsed(block, places)
                except pa.ArrowInvalid:  # some row has more or fewer cells than the others
                    columns = self._parsed_row_by_row(block, places, following)
                yield np.arange(following, following := following + len(columns[0])), columns

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        try:
            with io.TextIOWrapper(pa.input_stream(self._path), self._encoding, newline="") as file:
                yield file
        except UnicodeError:
            raise UsageError(
                f"it is not {self._encoding.upper()} text. Save it as CSV UTF-8, or name its "
                "encoding, as in --encoding cp1252 or --encoding utf-16"
            ) from None

    def _parsed(self, block: str, places: Sequence[int]) -> list[pa.Array]:
        # Arrow's threads may outlive the interpreter, and abort it if they hold any of its objects.
        (copied := pa.BufferOutputStream()).write(block.encode())
        names, wanted = list(map(str, range(self._width))), {str(k): pa.string() for k in places}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(copied.getvalue()),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=wanted, include_columns=list(wanted)),
        )
        return [table[str(place)].combine_chunks() for place in places]

    def _parsed_row_by_row(self, block: str, places: Sequence[int], first: int) -> list[pa.Array]:
        rows = []
        for number, cells in enumerate(_checked(_reader(block, self.separator), first), first):
            is_blank = not "".join(cells).strip(" \t\xa0\x1a")
            if len(cells) != self._width and not is_blank:
                raise UsageError(
                    f"row {number} has {len(cells)} cells, but the header has {self._width}: "
                    f"{self.separator.join(cells)!r:.120}. Put quotes around a cell that holds "
                    f"{self.separator!r}, and delete any notes below the table"
                )
            rows.append([("" if is_blank else cells[place]) for place in places])
        return [pa.array(column, pa.string()) for column in zip(*rows)]


def _whole_rows(file: TextIO) -> str:
    """The next block. It ends outside quotes, unless one has been left open for another block."""
    parts = [file.read(_BLOCK_CHARACTERS) + file.readline(_BLOCK_CHARACTERS * 64)]
    quotes, more = parts[0].count('"'), 0
    while quotes % 2 and more < _BLOCK_CHARACTERS and (line := file.readline(_BLOCK_CHARACTERS)):
        parts.append(line)
        quotes, more = quotes + line.count('"'), more + len(line)
    return "".join(parts)


def _checked(reader: Any, first: int) -> Iterator[list[str]]:
    try:
        yield from reader
    except csv.Error as error:
        raise UsageError(f"from row {first} on, a quote seems to be left open: {error}") from None


def _reader(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the lines that have been read by its end."""
    reader = _reader(text, separator)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error:  # under the wrong separator, a cell may seem endless
        return
