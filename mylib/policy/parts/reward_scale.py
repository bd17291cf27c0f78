"""Scaling a rollout's rewards."""

from typing import Any

import numpy as np
from torch import nn

from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.core.plain import from_plain, to_plain
from mylib.data import Batch, ReplayBuffer
from mylib.losses import gae
from mylib.net.moments import CLIP, TINY, Moments


@stock
class RewardScale(nn.Module):
    """Divides rewards by the running deviation of each env's discounted sum of them."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.moments, self._gamma = Moments(()), gamma
        self._open_sums = np.zeros(0)  # of the episodes that the last rollout left unfinished

    def forward(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray:
        """Count a rollout's rewards, and give them scaled."""
        if batch.rew.ndim > 1:
            raise UsageError("scale_rewards needs each reward to be one number")
        if len(self._open_sums) != buffer.buffer_num:
            self._open_sums = np.zeros(buffer.buffer_num)
        env = indices // (buffer.maxsize // buffer.buffer_num)
        first = np.diff(env, prepend=-1) != 0
        terms = batch.rew + first * self._gamma * self._open_sums[env]
        starts = first | np.roll(batch.done, 1)
        sums = gae(terms[::-1], starts[::-1], self._gamma)[::-1]  # the same sum, run forwards
        last = np.roll(first, -1)
        self._open_sums[env[last]] = np.where(batch.done, 0, sums)[last]
        self.moments.update(sums)
        return (batch.rew / np.sqrt(self.moments.var.item() + TINY)).clip(-CLIP, CLIP)

    def get_state(self) -> dict[str, Any]:
        return {"open_sums": to_plain(self._open_sums.copy())}

    def set_state(self, state: dict[str, Any]) -> None:
        self._open_sums = from_plain(state["open_sums"])
