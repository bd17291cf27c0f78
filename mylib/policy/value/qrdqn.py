"""Quantile regression DQN (Dabney et al. 2018)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch
from mylib.data.transitions import Transitions
from mylib.engine.plans import ActingForm, Returns, ValueForm
from mylib.losses import quantile_huber, quantile_midpoints, quantile_pinball
from mylib.optim import Loss
from mylib.policy.parts.choices import at_actions
from mylib.policy.value.dqn import DQNPolicy


@stock
@recorded
class QRDQNPolicy(DQNPolicy):
    """DQN on the distribution of returns: `model` gives [B, A, num_quantiles] quantiles.

    Other arguments, `is_double` among them, are those of `DQNPolicy`.

    Args:
        clip_loss_grad: use the quantile Huber loss. The plain quantile loss finds the true
            quantiles even where returns differ by less than 1, but its gradient is noisier.
        td_priorities: make a row's priority the error in its mean, as for DQN. Otherwise it is the
            Huber distance between the quantiles, which is large wherever the return is uncertain.

    Examples:
        >>> net = Net(state_shape=4, action_shape=2, hidden_sizes=[64], num_atoms=32)
        >>> policy = QRDQNPolicy(net, torch.optim.Adam(net.parameters()), num_quantiles=32)
        >>> policy(Batch(obs=torch.zeros(5, 4), info={})).logits.shape
        torch.Size([5, 2, 32])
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
        *,
        clip_loss_grad: bool = True,
        td_priorities: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            model,
            optim,
            discount_factor,
            estimation_step,
            target_update_freq,
            reward_normalization,
            clip_loss_grad=clip_loss_grad,
            **kwargs,
        )
        if num_quantiles < 2:
            raise UsageError(f"num_quantiles must be at least 2, got {num_quantiles}")
        self._num_quantiles, self._td_priorities = num_quantiles, td_priorities
        self.register_buffer("tau_hat", quantile_midpoints(num_quantiles).view(1, -1, 1))

    def compute_q_value(self, logits: Tensor, mask: np.ndarray | None) -> Tensor:
        if logits.shape[2:] != (self._num_quantiles,):
            raise UsageError(
                f"the model must give [batch, actions, {self._num_quantiles}] quantiles, "
                f"but gave {list(logits.shape)}"
            )
        return super().compute_q_value(logits.mean(2), mask)

    def loss_of(self, t: Transitions) -> Loss:
        return self._quantile_loss(self(t.batch(), model="model"), t)

    def _quantile_loss(self, output: Batch, t: Transitions) -> Loss:
        quantiles, returns = at_actions(output.logits, t.act), self._returns(t, output.logits)
        distance = quantile_huber if self._clip_loss_grad else quantile_pinball
        losses, priority = distance(quantiles, returns, self._fractions(output).to(quantiles))
        if self._td_priorities:
            priority = returns.mean(1) - quantiles.mean(1)
        return Loss(t.mean(losses), priority)

    def _fractions(self, output: Batch) -> Tensor:
        """The fraction that each quantile in `output` estimates: [N] or [B, N]."""
        return self.tau_hat.flatten()

    def _learning_form(self) -> ValueForm:
        returns = Returns("quantiles", self.tau_hat)
        form = super()._learning_form()._replace(td_priorities=self._td_priorities)
        return form._replace(written_for=QRDQNPolicy, returns=returns)

    def _acting_form(self) -> ActingForm:
        returns = Returns("quantiles", self.tau_hat)
        return super()._acting_form()._replace(written_for=QRDQNPolicy, returns=returns)
