"""The rows of one or more tables, a chunk at a time, whatever holds them."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from mylib.core.errors import UsageError
from mylib.data.formats import guards
from mylib.data.tables.roles import Roles, place_of
from mylib.data.tables.spreadsheets import Spreadsheet

_CHUNK_CELLS = 2**19
_ROW_BITS = 40  # a row's number has its table's above these


class Chunk(NamedTuple):
    rows: np.ndarray  # their numbers, for `Sources.where`
    cells: dict[str, pa.Array]  # numbers, booleans, or trimmed text in which "" is an empty cell


class _Typed:
    """A Parquet file, or a table in memory. Rows count from 0."""

    separator = None

    def __init__(self, table: Any) -> None:
        self._table = table
        is_file = isinstance(table, Path)
        self.header = (pyarrow.parquet.read_schema(table) if is_file else table.schema).names

    def chunks(self, places: Sequence[int]) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
        names, size = [self.header[place] for place in places], _CHUNK_CELLS // len(places)
        first = 0
        for batch in self._batches(list(dict.fromkeys(names)), size):
            yield np.arange(first, first := first + len(batch)), list(map(batch.column, names))

    def _batches(self, names: list[str], size: int) -> Iterator[pa.RecordBatch]:
        if not isinstance(self._table, Path):
            yield from self._table.select(names).to_batches(size)
            return
        with pyarrow.parquet.ParquetFile(self._table, pre_buffer=False) as file:
            yield from file.iter_batches(size, columns=names, use_threads=False)


class Sources:
    """Each source is a file's path, an Arrow table, a data frame or a dict of columns."""

    def __init__(self, sources: Sequence[Any], roles: Roles, encoding: str | None) -> None:
        self._names = [str(one) if isinstance(one, str | Path) else "the table" for one in sources]
        self._tables: list[Spreadsheet | _Typed] = []
        self._places: list[list[int]] = []
        for name, source in zip(self._names, sources):
            with guards.reading(name):
                table = _open(source, roles.names(), encoding)
                roles = roles if self._tables else roles.expanded(table.header)
                self._places.append([place_of(one, table.header) for one in roles.names()])
                self._tables.append(table)
        self.roles, self.name = roles, " and ".join(self._names)
        self.has_semicolons = any(table.separator == ";" for table in self._tables)

    def chunks(self) -> Iterator[Chunk]:
        """Empty rows are left out, and so are repeats of the header."""
        names = self.roles.names()
        for number, (table, places) in enumerate(zip(self._tables, self._places)):
            title = table.header[places[names.index(self.roles.reward)]].strip()
            with guards.reading(self._names[number]):
                for rows, columns in table.chunks(places):
                    cells = dict(zip(names, map(_plain, names, columns)))
                    chunk = Chunk(rows + (number << _ROW_BITS), cells)
                    if len((chunk := _filled(chunk, self.roles.reward, title)).rows):
                        yield chunk

    def where(self, row: int) -> str:
        table, number = divmod(int(row), 1 << _ROW_BITS)
        return f"row {number}" + f" of {self._names[table]}" * (len(self._names) > 1)

    def named_in_errors(self) -> AbstractContextManager[None]:
        return guards.reading(self.name)


def is_empty(cells: pa.Array) -> np.ndarray:
    mask = pc.equal(cells, "") if cells.type == pa.string() else cells.is_null(nan_is_null=True)
    return mask.to_numpy(zero_copy_only=False)


def _open(source: Any, wanted: list[str], encoding: str | None) -> Spreadsheet | _Typed:
    path = Path(source) if isinstance(source, str | Path) else None
    if path and not path.is_file():
        raise UsageError("it is not a file" if path.exists() else "there is no such file")
    if path and path.suffix.lower() not in (".parquet", ".pq"):
        return Spreadsheet(path, wanted, encoding or "utf-8")
    if encoding:
        raise UsageError("an encoding is only for a CSV file")
    return _Typed(path or pa.table(source))


def _plain(name: str, cells: pa.Array) -> pa.Array:
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    kind = cells.type
    if pa.types.is_nested(kind):
        raise UsageError(f"column {name!r} holds {kind}: give each value a column of its own")
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return cells
    if pa.types.is_decimal(kind):
        return cells.cast(pa.float64())
    return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")


def _filled(chunk: Chunk, reward: str, title: str) -> Chunk:
    rewards = chunk.cells[reward]
    dropped = is_empty(rewards)
    for cells in chunk.cells.values() if dropped.any() else ():
        dropped = dropped & is_empty(cells)
    if rewards.type == pa.string() and any(map(str.isalpha, title)):
        dropped = dropped | pc.equal(rewards, title).to_numpy(zero_copy_only=False)
    if not dropped.any():
        return chunk
    kept = pa.array(~dropped)
    return Chunk(chunk.rows[~dropped], {name: x.filter(kept) for name, x in chunk.cells.items()})
