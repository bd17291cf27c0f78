"""Quantile regression DQN (Dabney et al. 2018)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.errors import UsageError
from mylib.losses import quantile_huber, quantile_midpoints
from mylib.policy.value.dqn import DQNPolicy


class QRDQNPolicy(DQNPolicy):
    """DQN on the distribution of returns: `model` gives [B, A, num_quantiles] quantiles.

    Other arguments, `is_double` among them, are those of `DQNPolicy`.
    """

    tau_hat: Tensor

    def __init__(
        self,
        model: nn.Module,
        optim: torch.optim.Optimizer,
        discount_factor: float = 0.99,
        num_quantiles: int = 200,
        estimation_step: int = 1,
        target_update_freq: int = 0,
        reward_normalization: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            model,
            optim,
            discount_factor,
            estimation_step,
            target_update_freq,
            reward_normalization,
            **kwargs,
        )
        if num_quantiles < 2:
            raise UsageError(f"num_quantiles must be at least 2, got {num_quantiles}")
        self._num_quantiles = num_quantiles
        self.register_buffer("tau_hat", quantile_midpoints(num_quantiles).view(1, -1, 1))

    def compute_q_value(self, logits: Tensor, mask: np.ndarray | None) -> Tensor:
        if logits.shape[2:] != (self._num_quantiles,):
            raise UsageError(
                f"the model must give [batch, actions, {self._num_quantiles}] quantiles, "
                f"but gave {list(logits.shape)}"
            )
        return super().compute_q_value(logits.mean(2), mask)

    def _td_loss(self, q: Tensor, returns: Tensor) -> tuple[Tensor, Tensor]:
        return quantile_huber(q, returns, self.tau_hat.flatten().to(q))
