"""Drawing stretches of consecutive rows, for recurrent networks."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from torch import Tensor

from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.data import tree
from mylib.data.batch import Batch, wrap
from mylib.data.store.priorities import Priorities
from mylib.data.store.store import Store
from mylib.data.transitions import require_next


def draw(
    store: Store, count: int, length: int, stride: int = 1, priorities: Priorities | None = None
) -> np.ndarray:
    """The rows [count, length] of windows, drawn with replacement, and uniformly by default."""
    if min(count, length, stride) < 1:
        raise UsageError(
            f"windows need a count, length and stride of 1 or more, got {count}, {length}, {stride}"
        )
    rings, rng = store.rings, store.rng
    oldest, choices = _first_rows(store, length, stride)
    if not (total := choices.sum()):
        raise UsageError(_too_long(store, length, stride))
    ordinals = np.arange(total) if priorities else rng.integers(total, size=count)
    ends = choices.cumsum()
    ring = ends.searchsorted(ordinals, "right")
    slots = -(-rings.capacity // stride)
    slot = (oldest[ring] + ordinals - (ends - choices)[ring]) % slots
    first = rings.first_row[ring] + slot * stride
    if priorities:
        masses = priorities.masses[first]
        first = rng.choice(first, count, p=masses / masses.sum())
    return rings.shift(first[:, None], np.arange(length))


def read(store: Store, windows: np.ndarray, keys: Iterable[str]) -> Batch:
    """These fields [B, T, ...], and `starts`."""
    batch = store.read(windows, keys)
    require_next(batch.obs_next)
    batch.starts = _starts(store, windows)
    return batch


def flattened(field: Any) -> Any:
    """[B, T, ...] -> [B * T, ...]."""
    return wrap(tree.map_leaves(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), field))


def along_windows(encode: Callable[[Any], Tensor], batch: Batch) -> tuple[Tensor, Tensor]:
    """The features [B, T, D] of `obs` and of `obs_next`, with none found twice."""
    before = encode(flattened(batch.obs)).unflatten(0, batch.done.shape)
    ends = batch.done.copy()
    ends[:, -1] = True
    where = tuple(sent(index, before.device) for index in ends.nonzero())
    return before, before.roll(-1, 1).index_put(where, encode(batch.obs_next[ends]))


def longest(store: Store) -> int:
    """The most rows that a window can have now."""
    return int(_usable(store).max())


def _starts(store: Store, windows: np.ndarray) -> np.ndarray:
    """Which rows of these windows are the first of an episode."""
    rings, first = store.rings, windows[:, 0]
    after_an_end = store.data.done[rings.shift(windows, np.array(-1))]
    is_oldest = rings.rank(first) == 0
    after_an_end[is_oldest, 0] = ~rings.beheaded[first[is_oldest] // rings.capacity]
    return after_an_end


def _usable(store: Store) -> np.ndarray:
    """Each ring's rows, without the oldest if those may have lost frames of their stacks."""
    return store.rings.length - store.rings.beheaded * (store.data.stack_num - 1)


def _first_rows(store: Store, length: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """In each ring, the oldest slot from which a window fits, and how many such there are.

    The slots are every `stride`th position, so a window keeps its first row as the ring turns.
    """
    rings, usable = store.rings, _usable(store)
    slots = -(-rings.capacity // stride)

    def slots_before(position: np.ndarray) -> np.ndarray:
        turns, position = np.divmod(position, rings.capacity)
        return turns * slots - (-position // stride)

    oldest = slots_before(rings.cursor - usable)
    return oldest, np.maximum(slots_before(rings.cursor - length + 1) - oldest, 0)


def _too_long(store: Store, length: int, stride: int) -> str:
    capacity = store.rings.capacity
    fits = capacity >= length + stride + store.data.stack_num - 2
    remedy = "collect more steps first" if fits else "use a larger buffer or a shorter window"
    spacing = f" that starts at a multiple of {stride}" if stride > 1 else ""
    return (
        f"no window of {length} rows{spacing} is stored: the fullest env has "
        f"{store.rings.length.max()} rows, and room for {capacity}; {remedy}"
    )
