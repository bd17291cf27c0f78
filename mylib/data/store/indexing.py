"""From the indices that a user gives a buffer to rows and rings that it has."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from mylib.data import tree
from mylib.data.store.compact import RingColumns


def checked_rows(store: RingColumns, index: Any) -> np.ndarray:
    """Slices and negative numbers count through the stored rows."""
    if isinstance(index, slice):
        return np.sort(store.rings.stored())[index]
    index = tree.as_array(index) if isinstance(index, torch.Tensor) else np.asarray(index)
    if index.dtype == bool:
        index = np.flatnonzero(index)
    if index.size and index.dtype.kind not in "iu":
        raise IndexError(f"rows are chosen by integers, got {index!r}")
    index = index.astype(int, copy=False)
    if not store.rings.holds(index).all():
        if (index < 0).any():
            index = np.where(index < 0, checked_rows(store, np.s_[:])[index.clip(max=0)], index)
        if not (held := store.rings.holds(index)).all():
            raise IndexError(f"the buffer holds no row {index[~held][0]}")
    return index


def checked_rings(store: RingColumns, buffer_ids: Any) -> np.ndarray:
    rings, count = np.asarray(buffer_ids).ravel(), store.rings.count
    ids = rings.tolist()
    if not ids or min(ids) < 0 or max(ids) >= count or len(set(ids)) < len(ids):
        raise ValueError(f"expected distinct buffer_ids below {count}, got {ids}")
    return rings


def neighbour(store: RingColumns, index: Any, later: bool) -> np.ndarray:
    """The next or the previous row of each one's episode, or that row itself if it has none."""
    flat, rings = np.ravel(index).astype(int) % store.size, store.rings
    steps = rings.ahead(flat, 1, store.done) if later else -rings.behind(flat, 1, store.done)
    return rings.shift(flat, steps).reshape(np.shape(index))[()]


def slices(count: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, count)) for start in range(0, count, step))
