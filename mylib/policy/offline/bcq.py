"""Batch-constrained Q-learning for discrete actions (Fujimoto et al. 2019)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch, ReplayBuffer
from mylib.net.optimize import weighted_mean
from mylib.policy.choices import as_indices, at_actions, features_and_mask, info_of, masked
from mylib.policy.value.dqn import DQNPolicy


@stock
class DiscreteBCQPolicy(DQNPolicy):
    """Double DQN among only those actions that an imitator of the data finds likely.

    Args:
        imitator: gives logits [B, A]. `optim` trains it along with `model`.
        eval_eps: the first value of `eps`.
        unlikely_action_threshold: an action is allowed if it is at least this fraction as likely
            as the likeliest.
        imitation_logits_penalty: the weight of the logits' mean square.
    """

    def __init__(
        self,
        model: nn.Module,
        imitator: nn.Module,
        optim: torch.optim.Optimizer,
        discount_factor: float = 0.99,
        estimation_step: int = 1,
        target_update_freq: int = 8000,
        eval_eps: float = 1e-3,
        unlikely_action_threshold: float = 0.3,
        imitation_logits_penalty: float = 1e-2,
        reward_normalization: bool = False,
        *,
        clip_loss_grad: bool = True,
        **kwargs: Any,
    ) -> None:
        schedule = (estimation_step, target_update_freq, reward_normalization)
        super().__init__(
            model, optim, discount_factor, *schedule, clip_loss_grad=clip_loss_grad, **kwargs
        )
        if target_update_freq < 1:
            raise UsageError("BCQ needs a target network: set target_update_freq above 0")
        if not 0 <= (threshold := unlikely_action_threshold) < 1:
            raise UsageError(f"unlikely_action_threshold must be in [0, 1), got {threshold}")
        self.imitator = imitator
        self.eps = eval_eps
        self._log_tau = math.log(threshold) if threshold else -math.inf
        self._weight_reg = imitation_logits_penalty

    def forward(  # type: ignore[override]
        self,
        batch: Batch,
        state: Any = None,
        input: str = "obs",
        model: str | None = None,
        **kwargs: Any,
    ) -> Batch:
        """The best allowed `act`, with `q_value`, `imitation_logits` and the model's `state`."""
        return super().forward(batch, state, model, input)

    def _evaluate(self, batch: Batch, state: Any, model: str | None, input: str) -> Batch:
        (features, mask), info = features_and_mask(batch, input), info_of(batch)
        logits, _ = self.imitator(features, state=state, info=info)
        q, state = self._network(model)(features, state=state, info=info)
        self.max_action_num = q.shape[1]
        legal = masked(logits, mask)
        likely = legal - legal.amax(1, keepdim=True) >= self._log_tau
        act = masked(masked(q, mask), likely).argmax(1)
        return Batch(act=act, state=state, q_value=q, imitation_logits=logits)

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        result = self._output(batch, "model")
        logits = result.imitation_logits
        copying = cross_entropy(logits, as_indices(batch.act, logits), reduction="none")
        imitation = weighted_mean(copying, batch)
        size = weighted_mean(logits.square().mean(1), batch)
        q = self._mean_td_loss(Batch(logits=result.q_value), batch)
        loss = q + imitation + self._weight_reg * size
        return {"loss": loss, "loss/q": q, "loss/i": imitation, "loss/reg": size}

    def _next_value(self, rows: Batch, valued: Batch | None) -> Tensor:
        features, _ = features_and_mask(rows, "obs_next")
        q, _ = self.model_old(features, state=None, info=info_of(rows))
        chooser = self._output(rows, "model" if self._is_double else "model_old", "obs_next")
        return at_actions(q, chooser.act)

    def _plan_updates(self, buffer: ReplayBuffer, in_flight: int) -> None:
        """No target can be found ahead, as the imitator that chooses its action is learning."""
