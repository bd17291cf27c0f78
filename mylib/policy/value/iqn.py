"""Implicit quantile networks (Dabney et al. 2018)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.errors import UsageError
from mylib.core.overrides import is_stock, stock
from mylib.data import Batch
from mylib.policy.choices import masked
from mylib.policy.draws import Draws
from mylib.policy.value.qrdqn import QRDQNPolicy


@stock
class IQNPolicy(QRDQNPolicy):
    """QR-DQN with fractions that are drawn anew each time. `forward` gives them as `taus`.

    Other arguments are those of `QRDQNPolicy`.

    Args:
        model: an `ImplicitQuantileNetwork`, or one that is called like it.
        sample_size: the fractions for each state in eval mode, which are evenly spaced.
        online_sample_size: those drawn for it in training mode.
        target_sample_size: the same for the target network.
    """

    def __init__(
        self,
        model: nn.Module,
        optim: torch.optim.Optimizer,
        discount_factor: float = 0.99,
        sample_size: int = 32,
        online_sample_size: int = 8,
        target_sample_size: int = 8,
        estimation_step: int = 1,
        target_update_freq: int = 0,
        reward_normalization: bool = False,
        **kwargs: Any,
    ) -> None:
        if min(sizes := (sample_size, online_sample_size, target_sample_size)) < 2:
            raise UsageError(f"each sample size must be at least 2, got {sizes}")
        schedule = (estimation_step, target_update_freq, reward_normalization)
        super().__init__(model, optim, discount_factor, sample_size, *schedule, **kwargs)
        self._sample_size, self._online_sample_size, self._target_sample_size = sizes
        self._draws = Draws()

    def compute_q_value(self, logits: Tensor, mask: np.ndarray | None) -> Tensor:
        return masked(logits.mean(2), mask)

    def _run(self, model: str | None, features: Any, state: Any, info: Any) -> dict[str, Any]:
        size = self._online_sample_size if self.training else self._sample_size
        size = self._target_sample_size if model == "model_old" else size
        net = self._network(model)
        ours = {"rng": self._draws.stream(self), "evenly": not (self.training or self.updating)}
        ours = ours if is_stock(net, "forward") else {}
        (logits, taus), state = net(features, sample_size=size, state=state, info=info, **ours)
        return {"logits": logits, "taus": taus, "state": state}

    def _fractions(self, output: Batch) -> Tensor:
        return output.taus

    def _target_is_frozen(self) -> bool:
        return False
