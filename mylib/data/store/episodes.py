"""A buffer's rows seen as episodes."""

from dataclasses import dataclass

import numpy as np

from mylib.data.store.store import Store


@dataclass
class Episodes:
    """Episode k is `rows[starts[k] : starts[k] + lengths[k]]`."""

    rows: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    returns: np.ndarray
    whole: np.ndarray  # whether the buffer holds its first row and its last


def find_episodes(store: Store) -> Episodes:
    rows, rings = store.stored(), store.rings
    if not len(rows):
        return Episodes(rows, rows, rows, np.empty(0), np.empty(0, bool))
    done = store.data.done[rows]
    ends = np.flatnonzero(done | np.isin(rows, rings.newest())) + 1
    starts = np.r_[0, ends[:-1]]
    beheaded = (rings.rank(rows[starts]) == 0) & rings.beheaded[rows[starts] // rings.capacity]
    returns = np.add.reduceat(store.field(rows, "rew"), starts)
    return Episodes(rows, starts, ends - starts, returns, done[ends - 1] & ~beheaded)
