"""Checking the transitions that a buffer is given, and putting them in its form."""

from typing import Any

import numpy as np
import torch

from mylib.data import tree
from mylib.data.batch import Batch

REQUIRED = ("obs", "act", "rew", "terminated", "truncated")
_ALWAYS_ARRAYS = ("rew", "terminated", "truncated", "done")


def as_rows(batch: Any, count: int | None) -> tuple[dict[str, Any], set[tree.Path]]:
    """Nested dicts of arrays with `count` rows each, and the paths of those that were tensors.

    With `count=None`, `batch` is one transition without a batch axis.
    """
    tensors: set[tree.Path] = set()

    def convert(value: Any, path: tree.Path) -> Any:
        if type(value) is np.ndarray and value.shape[:1] == (count,) and value.dtype.kind in "biuf":
            return value
        if isinstance(value, Batch):
            return {key: convert(child, (*path, key)) for key, child in vars(value).items()}
        if isinstance(value, torch.Tensor):
            tensors.add(path)
        array = tree.as_array(value)
        if count is None:
            return array[None]
        if array.ndim == 0 and path[0] not in (*REQUIRED, "done", "obs_next"):
            return np.broadcast_to(array, count)
        if array.shape[:1] != (count,):
            raise ValueError(f"{'.'.join(path)} has shape {array.shape}, not {count} rows")
        return array

    given = vars(batch if isinstance(batch, Batch) else Batch(batch))
    rows = {key: convert(value, (key,)) for key, value in given.items() if _is_given(value)}
    if "done" in rows and "terminated" not in rows and "truncated" not in rows:
        _split_done(rows)
    if missing := [key for key in REQUIRED if key not in rows]:
        raise ValueError(f"a transition needs {', '.join(REQUIRED)}; this one lacks {missing}")
    rows["rew"] = _numbers(rows, "rew").astype(np.float64, copy=False)
    rows["terminated"], rows["truncated"] = _flags(rows, "terminated"), _flags(rows, "truncated")
    rows["done"] = rows["terminated"] | rows["truncated"]
    return rows, {path for path in tensors if path[0] not in _ALWAYS_ARRAYS}


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, Batch) and not value)


def _split_done(rows: dict[str, Any]) -> None:
    """Tianshou before 0.4.10 had a single flag, and left time limits in `info`."""
    done, info = _flags(rows, "done"), rows.get("info")
    cut = info.get("TimeLimit.truncated", False) if isinstance(info, dict) else False
    rows["truncated"] = done & np.asarray(cut).astype(bool)
    rows["terminated"] = done & ~rows["truncated"]


def _numbers(rows: dict[str, Any], key: str) -> np.ndarray:
    if isinstance(rows[key], dict) or rows[key].dtype.kind not in "biuf":
        raise ValueError(f"{key} must be numeric, got {rows[key]!r}")
    return rows[key]


def _flags(rows: dict[str, Any], key: str) -> np.ndarray:
    flags = _numbers(rows, key)
    if flags.size != len(flags):
        raise ValueError(f"{key} must be one flag per row, got shape {flags.shape[1:]}")
    return flags.reshape(-1).astype(bool, copy=False)
