"""Running statistics that are saved with a policy's weights."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.plain import from_plain, to_plain
from mylib.core.statistics import RunningMeanStd
from mylib.data import Batch, ReplayBuffer, to_numpy
from mylib.losses import gae

_CLIP, _TINY = 10.0, 1e-8


class Moments(nn.Module):
    """`RunningMeanStd` in a `state_dict`. Calling it standardises a batch and clips it to ±10."""

    mean: Tensor
    var: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("var", torch.ones(shape, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.long))

    def update(self, rows: Any) -> None:
        running = RunningMeanStd(to_numpy(self.mean), to_numpy(self.var))
        running.count = int(self.count)
        running.update(to_numpy(rows).reshape(-1, *self.mean.shape))
        for name in ("mean", "var", "count"):
            getattr(self, name).copy_(torch.as_tensor(getattr(running, name)))

    def forward(self, rows: Any) -> Tensor:
        scores = (sent(rows, self.mean.device) - self.mean) * (self.var + _TINY).rsqrt()
        return scores.clamp_(-_CLIP, _CLIP).float()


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
        return (batch.rew / np.sqrt(self.moments.var.item() + _TINY)).clip(-_CLIP, _CLIP)

    def get_state(self) -> dict[str, Any]:
        return {"open_sums": to_plain(self._open_sums.copy())}

    def set_state(self, state: dict[str, Any]) -> None:
        self._open_sums = from_plain(state["open_sums"])
