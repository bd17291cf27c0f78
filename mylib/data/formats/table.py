"""Appending rows to a group of HDF5 datasets, which widen as a buffer's columns do."""

import warnings
from typing import Any

import h5py
import numpy as np

from mylib.core.arrays import holds_exactly, object_array
from mylib.core.errors import UsageError
from mylib.data import tree
from mylib.data.formats import text
from mylib.data.formats.column import as_columns, blocks, chunk_rows
from mylib.data.formats.guards import MAX_DEPTH
from mylib.data.store import columns

_OUTGROWN = "%outgrown"  # no key escapes to this


class Table:
    """Datasets of equal length, nested like the trees of rows that are appended.

    Each tree must have the keys of those before it, as a buffer's columns do.
    """

    def __init__(self, group: h5py.Group, compression: str | None, path: tree.Path = ()) -> None:
        if len(path) > MAX_DEPTH - 2:
            raise UsageError(f"{path[0]} is nested more than {MAX_DEPTH - 2} deep")
        self._group, self._compression, self._path = group, compression, path
        self._entries: dict[str, Table | h5py.Dataset] = {}
        self._dropped: set[str] = set()
        self.length = 0

    def append(self, rows: dict[str, Any], count: int) -> None:
        for key, values in rows.items():
            if isinstance(values, dict):
                table: Any = self._entries.get(key) or self._subtable(key)
                table.append(values, count)
            else:
                self._append_column(key, values)
        self.length += count

    def _subtable(self, key: str) -> "Table":
        group = self._group.create_group(text.escape(key), track_order=True)
        table = self._entries[key] = Table(group, self._compression, (*self._path, key))
        table.length = self.length
        return table

    def _append_column(self, key: str, values: np.ndarray) -> None:
        if key not in self._entries:
            # An earlier row's blank is None, which only JSON can hold.
            is_json = values.dtype == object and not (self.length == 0 and _is_text(values))
            self._create(key, values, is_json)
            for part in blocks(values, self.length):
                blank = tree.blank_like(values, part.stop - part.start)
                is_unknown = (*self._path, key) == (columns.LOG_PROB,) and blank.dtype.kind == "f"
                self._write(key, blank + np.nan if is_unknown else blank)
        elif not _holds(self._entries[key], values):
            self._widen(key, values)
        self._write(key, values)

    def _widen(self, key: str, values: np.ndarray) -> None:
        """Write the column again, as a type that also holds `values`."""
        old = as_columns(self.datasets()[text.escape(key)])
        parts = list(blocks(old, self.length))
        alike = not isinstance(old, dict) and old.shape[1:] == values.shape[1:]
        numeric = alike and object not in (old.dtype, values.dtype)
        self._group.move(text.escape(key), _OUTGROWN)
        if numeric and all(holds_exactly(values.dtype, old[part]) for part in parts):
            self._create(key, values, is_json=False)
        else:
            self._create(key, np.empty((0, *values.shape[1:]) if alike else 0, object), True)
        for part in parts:
            rows = tree.take(old, part)
            has_leaves = any(True for _ in tree.leaves(rows))
            self._write(key, rows if has_leaves else np.empty(part.stop - part.start, object))
        del self._group[_OUTGROWN]

    def datasets(self) -> dict[str, Any]:
        return {
            text.escape(key): entry.datasets() if isinstance(entry, Table) else entry
            for key, entry in self._entries.items()
        }

    def _create(self, key: str, like: np.ndarray, is_json: bool) -> None:
        row, is_numeric = like.shape[1:], like.dtype != object
        dataset = self._entries[key] = self._group.create_dataset(
            text.escape(key),
            shape=(0, *row),
            maxshape=(None, *(side or None for side in row)),  # a chunk's sides cannot be 0
            chunks=(chunk_rows(like), *(side or 1 for side in row)),
            dtype=like.dtype if is_numeric else h5py.string_dtype(),
            compression=self._compression,
            shuffle=bool(self._compression) and is_numeric and like.itemsize > 1,
            fletcher32=is_numeric and self._compression != "gzip",  # which has its own checksum
        )
        if is_json:
            dataset.attrs["json"] = True

    def _write(self, key: str, values: Any) -> None:
        dataset: Any = self._entries[key]
        if "json" in dataset.attrs:
            values = columns.per_row(values) if dataset.ndim == 1 else values
            encoded = [self._json(key, value) for value in values.flat]
            values = object_array(encoded).reshape(values.shape)
        elif values.dtype == object:
            values = object_array(list(map(str, values.flat))).reshape(values.shape)
        start = len(dataset)
        dataset.resize(start + len(values), axis=0)
        dataset[start:] = values

    def _json(self, key: str, value: Any) -> str:
        try:
            return text.dumps(value)
        except (TypeError, RecursionError) as error:
            path = (*self._path, key)
            kind = error if isinstance(error, TypeError) else "value nested too deeply"
            problem = f"{'.'.join(path)} holds a {kind}, which a file cannot hold as data"
            if path[0] not in ("info", "policy"):
                raise UsageError(problem) from None
            if key not in self._dropped:
                warnings.warn(f"{problem}; it is saved as None.", stacklevel=1)
                self._dropped.add(key)
            return text.dumps(None)


def _is_text(values: np.ndarray) -> bool:
    return all(map(text.is_plain_text, values.flat))


def _holds(entry: Any, values: np.ndarray) -> bool:
    if isinstance(entry, Table):
        return False
    if "json" in entry.attrs and entry.ndim == 1:
        return True
    if entry.shape[1:] != values.shape[1:]:
        return False
    if entry.dtype == object:
        return "json" in entry.attrs or _is_text(values)
    return entry.dtype == values.dtype
