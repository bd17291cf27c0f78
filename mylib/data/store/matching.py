"""Recognising rows that are laid out like a store's columns, and so need no conversion."""

from typing import Any

import numpy as np
from numpy import ndarray

from mylib.data.batch import Batch

#: Columns, each with what to write into it.
Writes = list[tuple[ndarray, Any]]

_OPTIONAL = ("info", "policy")  # whose keys may come and go


def matched(columns: dict[str, Any], batch: Batch, count: int) -> Writes | None:
    """None unless `batch` has `count` rows for each column, of a kind that it holds as it is.

    It may leave out "done", which follows from the other flags.
    """
    writes: Writes = []
    return writes if _match(columns, vars(batch), (count,), writes, None) else None


def _match(
    columns: dict[str, Any],
    given: dict[str, Any],
    flat: tuple[int],
    writes: Writes,
    field: str | None,
) -> bool:
    found = 0
    for key, value in given.items():
        column = columns.get(key)
        if type(column) is ndarray is type(value):
            dtype = column.dtype
            if dtype.hasobject or not (value.dtype is dtype or _is_within(value.dtype, dtype)):
                return False
            if value.shape != (flat if column.ndim == 1 else flat + column.shape[1:]):
                return False
            writes.append((column, value))
        elif type(value) is not Batch:
            return False
        elif column is None and field is None and not vars(value):
            continue
        elif type(column) is not dict or not _match(
            column, vars(value), flat, writes, field or key
        ):
            return False
        found += 1
    if found == len(columns):
        return True
    lacking = columns.keys() - given.keys()
    if field not in _OPTIONAL:
        return field is None and lacking == {"done"}
    blanks = [columns[key] for key in lacking]
    writes += [(column, 0) for column in blanks]
    return all(type(column) is ndarray and not column.dtype.hasobject for column in blanks)


def _is_within(given: np.dtype, stored: np.dtype) -> bool:
    return given.kind == stored.kind and given.itemsize <= stored.itemsize
