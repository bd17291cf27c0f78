"""A buffer's rows seen as episodes."""

from dataclasses import dataclass

import numpy as np

from mylib.core.errors import UsageError
from mylib.data.buffer.replay import ReplayBuffer
from mylib.data.readonly import Subset


@dataclass
class Episodes:
    """Episode k is `rows[starts[k] : starts[k] + lengths[k]]`."""

    rows: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    returns: np.ndarray
    whole: np.ndarray  # whether the buffer holds its first row and its last


def find_episodes(buffer: ReplayBuffer) -> Episodes:
    rows, rings = buffer._stored_rows(), buffer._store.rings
    if not len(rows):
        return Episodes(rows, rows, rows, np.empty(0), np.empty(0, bool))
    done = buffer.done[rows]
    ends = np.flatnonzero(done | np.isin(rows, buffer.last_index)) + 1
    starts = np.r_[0, ends[:-1]]
    beheaded = (rings.rank(rows[starts]) == 0) & rings.beheaded[rows[starts] // rings.capacity]
    returns = np.add.reduceat(buffer.rew[rows], starts)
    return Episodes(rows, starts, ends - starts, returns, done[ends - 1] & ~beheaded)


def hold_out(buffer: ReplayBuffer, fraction: float = 0.1) -> tuple[ReplayBuffer, ReplayBuffer]:
    """Split whole episodes into a part to train on and about `fraction` to validate on.

    Both parts are read-only and share the buffer's storage, so they refuse to sample once it has
    changed. The episodes held out are evenly spaced, so every seed is judged on the same ones.
    """
    if not 0 < fraction < 1:
        raise UsageError(f"the fraction to hold out must be between 0 and 1, got {fraction}")
    episodes = find_episodes(buffer)
    if (count := len(episodes.lengths)) < 2:
        raise UsageError(f"holding episodes out needs at least 2, but the buffer has {count}")
    wanted = min(max(round(count * fraction), 1), count - 1)
    chosen = np.zeros(count, bool)
    chosen[((np.arange(wanted) + 0.5) * count / wanted).astype(int)] = True
    held = np.repeat(chosen, episodes.lengths)
    return Subset(buffer, episodes.rows[~held]), Subset(buffer, episodes.rows[held])
