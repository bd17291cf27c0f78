"""Writing rows into preallocated columns, which widen so that every value reads back unchanged.

Columns and rows are both trees: nested dicts of arrays whose first axis counts rows. `fit` makes
room or raises, and changes nothing; `assign` then cannot fail.
"""

import math
from typing import Any

import numpy as np

from mylib.core.arrays import IMMUTABLE, common_dtype, holds_exactly, object_array, owned
from mylib.core.resources import require_memory
from mylib.data import tree

#: The field whose blank is NaN, for unknown. A log probability of 0 would mean certain.
LOG_PROB = "act_log_prob"


def fit(columns: Any, rows: Any, size: int, path: tree.Path) -> Any:
    """Columns of `size` rows that hold both what `columns` do and `rows`, sharing where they can.

    Under "info" anything goes, through columns of objects if need be. Elsewhere, a shape or a
    nesting that differs from the stored one is an error.
    """
    if isinstance(rows, dict):
        if columns is None or isinstance(columns, dict):
            fitted = dict(columns or {})
            for key, child in rows.items():
                if not _is_like(column := fitted.get(key), child):
                    fitted[key] = fit(column, child, size, (*path, key))
            return fitted
        if not rows:
            return columns
        return _as_objects(columns, size, path, "a dict", f"shape {columns.shape[1:]}")
    if isinstance(columns, dict) and columns:
        return _as_objects(columns, size, path, f"shape {rows.shape[1:]}", "a dict")
    if not isinstance(columns, np.ndarray):
        return _allocate(rows, rows.dtype, size, path)
    if columns.shape[1:] != rows.shape[1:]:
        return _as_objects(columns, size, path, f"shape {rows.shape[1:]}", f"{columns.shape[1:]}")
    if columns.dtype == rows.dtype or (
        # A float among ints widens them even if it is whole, so that it reads back as a float.
        np.can_cast(rows.dtype, columns.dtype, "same_kind") and holds_exactly(columns.dtype, rows)
    ):
        return columns
    dtype = common_dtype([columns, rows])
    if dtype.kind == "O" and columns.ndim > 1 and path[0] != "info":
        raise ValueError(f"{'.'.join(path)} holds {columns.dtype}, and cannot take {rows.dtype}")
    widened = _allocate(rows, dtype, size, path)
    widened[:] = columns
    return widened


def assign(columns: Any, index: Any, rows: Any) -> None:
    """Write `rows`, and blank the columns that they lack so that no stale value stays behind."""
    if type(rows) is type(columns) is np.ndarray and not columns.dtype.hasobject:
        columns[index] = rows
    elif isinstance(columns, dict):
        given = rows if isinstance(rows, dict) else {}
        for key, column in columns.items():
            assign(column, index, given.get(key))
    elif rows is None or (isinstance(rows, dict) and not rows):
        columns[index] = None if columns.dtype == object else 0
    elif columns.dtype.kind != "O":
        columns[index] = rows
    else:
        values = rows if isinstance(rows, np.ndarray) and columns.ndim > 1 else per_row(rows)
        columns[index] = object_array([owned(v) for v in values.flat]).reshape(values.shape)


def put(columns: Any, index: Any, rows: Any, size: int, field: str) -> Any:
    """`fit`, then `assign`. Returns the columns, which may be new ones."""
    if type(columns) is type(rows) is dict:
        for key, child in rows.items():
            if not _is_like(columns.get(key), child):
                columns = fit(columns, rows, size, (field,))
                break
    elif not _is_like(columns, rows):
        columns = fit(columns, rows, size, (field,))
    assign(columns, index, rows)
    return columns


def rows_equal(left: Any, right: Any, count: int) -> np.ndarray:
    """Which of `count` pairs of rows are certainly the same."""
    if isinstance(left, dict) and isinstance(right, dict) and left.keys() == right.keys():
        same = np.ones(count, bool)
        for key in left:
            same &= rows_equal(left[key], right[key], count)
        return same
    if isinstance(left, dict) or isinstance(right, dict) or left.shape != right.shape:
        return np.zeros(count, bool)
    if left.dtype == object or right.dtype == object:
        matches = np.fromiter(map(_same_object, left.flat, right.flat), bool)
    else:
        matches = left == right
    return np.asarray(matches.reshape(count, math.prod(left.shape[1:])).all(1))


def row_bytes(rows: Any) -> int:
    return sum(leaf.itemsize * math.prod(leaf.shape[1:]) for _, leaf in tree.leaves(rows))


def _is_like(column: Any, rows: Any) -> bool:
    """The usual case, in which `fit` has nothing to do."""
    if not (type(column) is type(rows) is np.ndarray and column.dtype == rows.dtype):
        return False
    return column.ndim == 1 == rows.ndim or column.shape[1:] == rows.shape[1:]


def _allocate(rows: np.ndarray, dtype: np.dtype, size: int, path: tree.Path) -> np.ndarray:
    shape = (size, *rows.shape[1:])
    require_memory(math.prod(shape) * dtype.itemsize, f"Storing {size:,} rows of {'.'.join(path)}")
    if path == (LOG_PROB,) and dtype.kind == "f":
        return np.full(shape, np.nan, dtype)
    return np.empty(shape, object) if dtype.kind == "O" else np.zeros(shape, dtype)


def _as_objects(columns: Any, size: int, path: tree.Path, given: str, stored: str) -> np.ndarray:
    if isinstance(columns, np.ndarray) and columns.dtype == object and columns.ndim == 1:
        return columns
    if path[0] != "info":
        raise ValueError(f"{'.'.join(path)} has {given}, but earlier rows had {stored}")
    objects = per_row(columns)
    return objects if len(objects) else np.empty(size, object)


def per_row(rows: Any) -> np.ndarray:
    """One object for each row of a tree."""
    if isinstance(rows, np.ndarray):
        return rows if rows.ndim == 1 and rows.dtype == object else object_array(list(rows))
    count = next((len(leaf) for _, leaf in tree.leaves(rows)), 0)
    return object_array([tree.take(rows, row) for row in range(count)])


def _same_object(left: Any, right: Any) -> bool:
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return left.dtype != object and np.array_equal(left, right)
    return type(left) is type(right) and isinstance(left, IMMUTABLE) and left == right
