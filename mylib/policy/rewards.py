"""Letting an update see rewards with a bonus, while the buffer keeps the env's own."""

from typing import Any

import numpy as np

from mylib.data import Batch, ReplayBuffer
from mylib.exploration import Bonus


def drawn_bonus(
    bonus: Bonus, buffer: ReplayBuffer, indices: np.ndarray
) -> tuple[np.ndarray, dict[str, float]]:
    """What these rows earn [B], and its means before scaling, to log."""
    raw = bonus.on_draw(buffer, indices)
    normalized = bonus.normalized(raw)
    means = {"bonus/raw": float(raw.mean()), "bonus/normalized": float(normalized.mean())}
    return bonus.scale * normalized, means


def with_bonus(
    bonus: Bonus, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray
) -> tuple[ReplayBuffer, dict[str, float]]:
    """Add the bonus to `batch.rew`. Returns a view of `buffer` whose `rew` has it, and means.

    N-step returns read their rewards from the buffer, in users' policies too.
    """
    earned, means = drawn_bonus(bonus, buffer, indices)
    batch.rew = _added(batch.rew, earned)
    view = object.__new__(type(buffer))
    vars(view).update(vars(buffer), rew=_Rewards(bonus, buffer))
    return view, means


class _Rewards:
    def __init__(self, bonus: Bonus, buffer: ReplayBuffer) -> None:
        self._bonus, self._buffer = bonus, buffer

    def __getitem__(self, index: Any) -> np.ndarray:
        index = self._buffer._checked_index(index)
        rows, places = np.unique(index, return_inverse=True)
        earned, _ = drawn_bonus(self._bonus, self._buffer, rows)
        return _added(self._buffer.rew[index], earned[places].reshape(index.shape))


def _added(rew: np.ndarray, earned: np.ndarray) -> np.ndarray:
    """Rewards may be vectors, with one more axis."""
    return rew + earned.reshape(earned.shape + (1,) * (np.ndim(rew) - earned.ndim))
