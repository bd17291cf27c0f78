"""Putting new values in place of a store's rows."""

from typing import Any

import numpy as np

from mylib.core.errors import UsageError
from mylib.data import tree
from mylib.data.batch import Batch
from mylib.data.store import columns
from mylib.data.store.rows import as_rows
from mylib.data.store.store import Store


def replace_rows(store: Store, batch: Batch) -> None:
    """See `ReplayBuffer.set_batch`. If it fails, nothing has changed."""
    if store.read_only:
        raise UsageError(f"this buffer is read-only: {store.read_only}")
    given = {k: x for k, x in vars(batch).items() if k != "weight" and any(tree.leaves(x))}
    stored, count = store.stored(), len(Batch(given))
    if not len(stored):
        if count > store.rings.capacity:
            raise UsageError(f"{count:,} rows do not fit a sub-buffer of {store.rings.capacity:,}")
        store.extend([Batch(given)])
        return
    if count not in (len(stored), store.data.size):
        raise UsageError(
            f"set_batch takes {len(stored):,} rows or {store.data.size:,}, not {count:,}"
        )
    is_as_read = count == len(stored) and (count < store.data.size or _is_as_read(store, given))
    if store.data.is_compact and (
        store.data.stack_num > 1 or not _keeps_obs(store, given, is_as_read)
    ):
        raise UsageError(
            "this buffer shares observations between rows: make a new one with from_data"
        )
    given = {
        key: x for key, x in given.items() if key != "obs_next" or not store.data.ignore_obs_next
    }
    rows = tree.take(store.columns, stored) | (given if is_as_read else tree.take(given, stored))
    rows, store.tensor_paths = as_rows(Batch(rows), len(stored))
    store.data.columns = columns.put(None, stored, rows, store.data.size, "")


def _is_as_read(store: Store, given: dict[str, Any]) -> bool:
    """Once a ring has wrapped, its oldest row is no longer its first."""
    both = [key for key in ("obs", "act", "rew") if key in given]

    def agreements(index: np.ndarray) -> int:
        pairs = ((tree.take(store.columns[key], index), _arrays(given[key])) for key in both)
        return sum(columns.rows_equal(*pair, len(index)).sum() for pair in pairs)

    return agreements(store.stored()) > agreements(np.arange(store.data.size))


def _keeps_obs(store: Store, given: dict[str, Any], is_as_read: bool) -> bool:
    if "obs" not in given:
        return True
    stored = store.stored()
    obs = _arrays(given["obs"] if is_as_read else tree.take(given["obs"], stored))
    return bool(columns.rows_equal(tree.take(store.columns["obs"], stored), obs, len(stored)).all())


def _arrays(rows: Any) -> Any:
    return tree.map_leaves(tree.as_array, rows)
