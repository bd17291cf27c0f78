"""Choosing rows of a buffer."""

from collections.abc import Callable

import numpy as np

from mylib.core.errors import UsageError
from mylib.data.store.compact import RingColumns

_REDRAWS = 4
_MOST_REDRAWS = 200
_CHUNK_ROWS = 2**16


class Selection:
    """Some rows of a store, for as long as nothing is added to it."""

    def __init__(self, store: RingColumns, rows: np.ndarray, usable: np.ndarray) -> None:
        self.rows, self._usable = rows, rows[np.isin(rows, usable)]
        self._rings, self._seen = (
            store.rings,
            [store.rings.cursor.copy(), store.rings.length.copy()],
        )

    def usable(self) -> np.ndarray:
        if not np.array_equal([self._rings.cursor, self._rings.length], self._seen):
            raise UsageError("the buffer has changed since it was split: call hold_out again")
        return self._usable


def chunks(rows: np.ndarray) -> list[np.ndarray]:
    """Parts small enough that work on each takes little memory."""
    return np.array_split(rows, 1 + len(rows) // _CHUNK_ROWS)


def in_order(store: RingColumns) -> np.ndarray:
    """Every row that may be sampled, oldest first and ring after ring."""
    index = store.rings.stored()
    if store.stack_num == 1:
        return index
    return np.concatenate(
        [rows[store.has_history(rows, store.sample_avail)] for rows in chunks(index)]
    )


def uniform(store: RingColumns, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` rows, with replacement, from those that may be sampled."""
    if not (length := store.rings.length.sum()):
        raise nothing_to_draw(store)
    index = np.empty(0, int)
    # Few rows are unusable, so drawing again is far cheaper than listing the usable ones.
    for _ in range(_REDRAWS):
        drawn = store.rings.nth(rng.integers(length, size=count - len(index)))
        if store.stack_num == 1:
            return drawn
        index = np.concatenate([index, drawn[store.has_history(drawn, store.sample_avail)]])
        if len(index) == count:
            return index
    if not len(usable := in_order(store)):
        raise nothing_to_draw(store)
    return np.concatenate([index, rng.choice(usable, count - len(index))])


def with_known_next(
    store: RingColumns, count: int, draw: Callable[[int], np.ndarray]
) -> np.ndarray:
    """`draw(count)`, drawn again wherever nobody recorded what followed the row."""
    index = draw(count)
    if not store.may_lack_next:
        return index
    for _ in range(_MOST_REDRAWS):
        if not len(lacking := np.flatnonzero(store.lacks_next(index))):
            return index
        index[lacking] = draw(len(lacking))
    raise UsageError("almost no row has a next observation: store obs_next, or longer episodes")


def nothing_to_draw(store: RingColumns) -> UsageError:
    if not store.rings.length.any():
        return UsageError("cannot sample from an empty buffer; collect some steps first")
    return UsageError(
        f"no stored row has the {store.stack_num} frames of its stack; "
        "collect more steps or use a larger buffer"
    )
