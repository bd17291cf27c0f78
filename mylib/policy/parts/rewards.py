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
) -> tuple[Any, dict[str, float]]:
    """Add the bonus to `batch.rew`. Returns a view of `buffer` whose `rew` has it, and means.

    N-step returns read their rewards from the buffer, in users' policies too.
    """

    def relabel(index: np.ndarray, rew: np.ndarray) -> np.ndarray:
        rows, places = np.unique(index, return_inverse=True)
        return _added(rew, drawn_bonus(bonus, buffer, rows)[0][places].reshape(index.shape))

    earned, means = drawn_bonus(bonus, buffer, indices)
    batch.rew = _added(batch.rew, earned)
    return buffer.view(relabel={"rew": relabel}), means


def _added(rew: np.ndarray, earned: np.ndarray) -> np.ndarray:
    """Rewards may be vectors, with one more axis."""
    return rew + earned.reshape(earned.shape + (1,) * (np.ndim(rew) - earned.ndim))
