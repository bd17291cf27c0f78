"""Implicit quantile networks (Dabney et al. 2018)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import first_override, stock
from mylib.data import Batch
from mylib.net.implicit import ImplicitQuantileNetwork
from mylib.net.masks import masked
from mylib.policy.parts.draws import Draws
from mylib.policy.value.qrdqn import QRDQNPolicy


@stock
@recorded
class IQNPolicy(QRDQNPolicy):
    """QR-DQN with fractions that are drawn anew each time. `forward` gives them as `taus`.

    Other arguments are those of `QRDQNPolicy`.

    Args:
        model: an `ImplicitQuantileNetwork`, or one that is called like it.
        sample_size: the fractions for each state in eval mode, which are evenly spaced.
        online_sample_size: those drawn for it in training mode.
        target_sample_size: the same for the target network.
    """

    _stored_keys = {"draws": "_draws"}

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
        super().__init__(
            model,
            optim,
            discount_factor,
            num_quantiles=sample_size,
            estimation_step=estimation_step,
            target_update_freq=target_update_freq,
            reward_normalization=reward_normalization,
            **kwargs,
        )
        self._sample_size, self._online_sample_size, self._target_sample_size = sizes
        self._draws = Draws()

    def compute_q_value(self, logits: Tensor, mask: np.ndarray | None) -> Tensor:
        return masked(logits.mean(2), mask)

    def _run(self, model: str | None, features: Any, state: Any, info: Any) -> dict[str, Any]:
        size = self._online_sample_size if self.training else self._sample_size
        size = self._target_sample_size if model == "model_old" else size
        net = self._network(model)
        ours = {"rng": self._draws.stream(self), "evenly": not (self.training or self.updating)}
        if not isinstance(net, ImplicitQuantileNetwork) or first_override(net, names=["forward"]):
            ours = {}  # one written for Tianshou draws its own fractions
        (logits, taus), state = net(features, sample_size=size, state=state, info=info, **ours)
        return {"logits": logits, "taus": taus, "state": state}

    def _fractions(self, output: Batch) -> Tensor:
        return output.taus

    def _frozen_target(self) -> None:
        """Its fractions are drawn anew in each call."""
