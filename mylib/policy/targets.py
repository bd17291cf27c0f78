"""N-step targets from a buffer's rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import is_stock
from mylib.data import Batch, ReplayBuffer
from mylib.losses import nstep_terms

if TYPE_CHECKING:
    from mylib.policy.base import BasePolicy


def check_target_settings(gamma: float, n_step: int, rew_norm: bool, tau: float) -> None:
    if not 0 <= gamma <= 1:
        raise UsageError(f"the discount factor must be from 0 to 1, got {gamma}")
    if n_step < 1:
        raise UsageError(f"n-step returns need at least 1 step, got {n_step}")
    if rew_norm:
        raise UsageError("n-step returns do not support reward normalization")
    if not 0 <= tau <= 1:
        raise UsageError(f"tau must be from 0 to 1, got {tau}")


def read_next(policy: "BasePolicy", buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
    """The rows whose `obs_next` is to be valued, with no more fields than will be used."""
    if is_stock(policy, "forward") and is_stock(buffer, "__getitem__"):
        rows = buffer._read(indices, ("obs_next", *policy._extra_inputs()), buffer.stack_num)
    else:
        rows = buffer[indices]
    if isinstance(rows.obs_next, Batch) and not rows.obs_next:
        raise UsageError("the buffer has no obs_next: add it, or set ignore_obs_next=True")
    return rows


@dataclass
class NStep:
    """All that a batch of n-step targets needs from the buffer."""

    last: np.ndarray  # [B], the rows whose next observation is valued
    reward: np.ndarray  # [B] or [B, K]
    discount: np.ndarray  # [B]

    @classmethod
    def read(cls, buffer: ReplayBuffer, indices: np.ndarray, gamma: float, n_step: int) -> "NStep":
        rows, steps = buffer._future(indices, n_step)
        last = rows[:, -1]
        return cls(last, *nstep_terms(buffer.rew[rows], steps, buffer.terminated[last], gamma))

    def targets(self, next_value: Tensor) -> Tensor:
        """next_value [B, ...] -> targets [B, K]."""
        value = next_value.reshape(len(self.last), -1)
        reward, discount = (
            sent(term.reshape(len(value), -1), value.device, value.dtype)
            for term in (self.reward, self.discount)
        )
        # Not a product alone: a terminal state may well be valued at infinity or NaN.
        return torch.where(discount > 0, reward + discount * value, reward)
