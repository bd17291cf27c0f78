"""N-step targets from a buffer's rows."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mylib.data import ReplayBuffer
from mylib.losses import nstep_terms
from mylib.policy.staging import sent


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
