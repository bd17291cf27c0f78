"""Holding some episodes out of training."""

import numpy as np

from mylib.core.errors import UsageError
from mylib.data.buffer.replay import ReplayBuffer
from mylib.data.store.episodes import find_episodes


def hold_out(buffer: ReplayBuffer, fraction: float = 0.1) -> tuple[ReplayBuffer, ReplayBuffer]:
    """Split whole episodes into a part to train on and about `fraction` to validate on.

    Both parts are read-only and share the buffer's storage, so they refuse to sample once it has
    changed. The episodes held out are evenly spaced, so every seed is judged on the same ones.
    """
    if not 0 < fraction < 1:
        raise UsageError(f"the fraction to hold out must be between 0 and 1, got {fraction}")
    episodes = find_episodes(buffer.row_store)
    if (count := len(episodes.lengths)) < 2:
        raise UsageError(f"holding episodes out needs at least 2, but the buffer has {count}")
    wanted = min(max(round(count * fraction), 1), count - 1)
    chosen = np.zeros(count, bool)
    chosen[((np.arange(wanted) + 0.5) * count / wanted).astype(int)] = True
    held = np.repeat(chosen, episodes.lengths)
    return buffer.view(episodes.rows[~held]), buffer.view(episodes.rows[held])
