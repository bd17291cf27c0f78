"""Reading chosen rows of an HDF5 dataset."""

import copy
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NoReturn

import h5py
import numpy as np

from mylib.core.arrays import NUMERIC_KINDS, object_array
from mylib.core.errors import UsageError
from mylib.data import tree
from mylib.data.formats import text
from mylib.data.formats.guards import reading
from mylib.data.formats.inflate import Inflater
from mylib.data.store import columns
from mylib.data.store.indexing import slices

#: Numbers of at most this many bytes a row stay in memory, even in a lazy buffer.
NARROW_BYTES = 16

_CHUNK_BYTES = 2**15  # four Atari frames
_BLOCK_BYTES = 2**22
_BLOCK_ROWS = 2**14


class FileColumn:
    """A read-only view of a dataset, which any NumPy index reads from."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        if not is_readable(dataset):
            raise ValueError(f"{dataset.name!r} is not a column of numbers or text")
        self._path = dataset.file.filename
        self._is_json = "json" in dataset.attrs
        is_text = dataset.dtype.kind not in NUMERIC_KINDS
        self._source = dataset.asstr("utf-8") if is_text else dataset
        self.dtype = np.dtype(object) if is_text else dataset.dtype.newbyteorder("=")
        self.shape: tuple[int, ...] = dataset.shape
        self.ndim, self.itemsize = len(self.shape), self.dtype.itemsize
        # Reading a row decompresses its whole chunk, so rows are read by whole chunks.
        own = dataset.chunks[0] if dataset.chunks else 1
        self.rows_per_read = max(1, chunk_rows(self) // own) * own
        self._inflater = Inflater(dataset) if Inflater.suits(dataset, self.rows_per_read) else None
        self._latest: tuple[int, Any] = (-1, None)
        self.slots: np.ndarray | None = None

    def arranged(self, slots: np.ndarray) -> "FileColumn":
        """The view whose row i is our row `slots[i] - 1`, or blank where the slot is 0."""
        view = copy.copy(self)
        view.slots, view.shape = slots, (len(slots), *self.shape[1:])
        return view

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<column of {self.dtype} with shape {self.shape} in {self._path}>"

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise UsageError("this buffer is read-only: it was loaded with lazy=True")

    def __getitem__(self, index: Any) -> Any:
        chosen, *within = index if isinstance(index, tuple) and index else (index,)
        if chosen is None or chosen is ... or not all(isinstance(k, int | slice) for k in within):
            return self[:][index]
        rows = self._row_numbers(chosen)
        values = self._read(rows.ravel()).reshape((*rows.shape, *self.shape[1:]))
        return values[(*[slice(None)] * rows.ndim, *within)]

    def _row_numbers(self, index: Any) -> np.ndarray:
        if self.slots is not None:
            return np.asarray(self.slots[index]) - 1
        if isinstance(index, slice):
            return np.arange(*index.indices(len(self)))
        return np.asarray(index)

    def _read(self, rows: np.ndarray) -> np.ndarray:
        order = rows.argsort()
        order = order[rows[order] >= 0]
        if len(order) < len(rows):
            out = tree.blank_like(self, len(rows))
        else:
            out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        copy_rows = self._inflater.copy_rows if self._inflater else self._copy_rows
        with reading(self._path):
            copy_rows(rows[order], out, order)
        return out

    def _copy_rows(self, rows: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        pieces, within = np.divmod(rows, self.rows_per_read)
        edges = np.flatnonzero(np.diff(pieces, prepend=-1, append=-1)).tolist()
        for number, (start, end) in zip(pieces[edges[:-1]].tolist(), pairwise(edges)):
            values = self._piece(number).take(within[start:end], 0)
            out[places[start:end]] = _decoded(values) if self._is_json else values

    def _piece(self, number: int) -> np.ndarray:
        latest, values = self._latest
        if latest != number:
            values = self._source[number * self.rows_per_read : (number + 1) * self.rows_per_read]
            self._latest = number, values
        return values


def is_readable(dataset: h5py.Dataset) -> bool:
    is_text = h5py.check_string_dtype(dataset.dtype) is not None
    return bool(dataset.shape) and (is_text or dataset.dtype.kind in NUMERIC_KINDS)


def as_columns(datasets: Any) -> Any:
    """Nested datasets of our own format as columns, under the keys that they were saved from."""
    if isinstance(datasets, dict):
        return {text.unescape(name): as_columns(entry) for name, entry in datasets.items()}
    return FileColumn(datasets)


def is_narrow(column: Any) -> bool:
    return column.dtype != object and columns.row_bytes(column) <= NARROW_BYTES


def chunk_rows(column: Any) -> int:
    """The rows in a chunk: few where single rows get sampled, as each costs its whole chunk."""
    if is_narrow(column):
        return 1024
    return min(max(1, _CHUNK_BYTES // max(1, columns.row_bytes(column))), 64)


def block_rows(rows: Any) -> int:
    """How many rows of a tree to move at a time, so that no second copy is ever in memory."""
    fitting = _BLOCK_BYTES // max(1, columns.row_bytes(rows))
    return min(2 ** int(math.log2(max(1, fitting))), _BLOCK_ROWS)


def blocks(rows: Any, count: int) -> Iterator[slice]:
    return slices(count, block_rows(rows))


def _decoded(values: np.ndarray) -> np.ndarray:
    return object_array([text.loads(value) for value in values.flat]).reshape(values.shape)
