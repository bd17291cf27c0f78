"""Batch-constrained Q-learning for discrete actions (Fujimoto et al. 2019)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, huber_loss, mse_loss

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch
from mylib.data.transitions import Transitions
from mylib.net.masks import features_and_mask, features_of, masked
from mylib.optim import Loss
from mylib.policy.parts.choices import (
    as_indices,
    at_actions,
    info_of,
    require_next_action,
)
from mylib.policy.value.dqn import DQNPolicy


@stock
@recorded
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
        super().__init__(
            model,
            optim,
            discount_factor,
            estimation_step=estimation_step,
            target_update_freq=target_update_freq,
            reward_normalization=reward_normalization,
            clip_loss_grad=clip_loss_grad,
            **kwargs,
        )
        if target_update_freq < 1:
            raise UsageError("BCQ needs a target network: set target_update_freq above 0")
        if not 0 <= (threshold := unlikely_action_threshold) < 1:
            raise UsageError(f"unlikely_action_threshold must be in [0, 1), got {threshold}")
        self.imitator = imitator
        self.set_eps(eval_eps)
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
        (features, mask), info = features_and_mask(batch, input), info_of(batch)
        logits, _ = self.imitator(features, state=state, info=info)
        q, state = self._network(model)(features, state=state, info=info)
        self.max_action_num = q.shape[1]
        legal = masked(logits, mask)
        likely = legal - legal.amax(1, keepdim=True) >= self._log_tau
        act = self._fetched(masked(masked(q, mask), likely).argmax(1), input)
        return Batch(act=act, state=state, q_value=q, imitation_logits=logits)

    def next_value_of(self, t: Transitions) -> Tensor:
        require_next_action(t)
        rows = t.following()
        q, _ = self.model_old(features_of(t.obs_next), state=None, info=info_of(rows))
        chooser = self(rows, model="model" if self._is_double else "model_old", input="obs_next")
        return at_actions(q, chooser.act)

    def loss_of(self, t: Transitions) -> Loss:
        result = self(t.batch(), model="model")
        taken, logits = at_actions(result.q_value, t.act), result.imitation_logits
        returns = sent(self._returns(t, result.q_value), taken.device, taken.dtype).flatten()
        distance = huber_loss if self._clip_loss_grad else mse_loss
        q = t.mean(distance(taken, returns, reduction="none"))
        imitation = t.mean(cross_entropy(logits, as_indices(t.act, logits), reduction="none"))
        size = t.mean(logits.square().mean(1))
        figures = {"loss/q": q, "loss/i": imitation, "loss/reg": size}
        return Loss(q + imitation + self._weight_reg * size, returns - taken, figures)

    def _frozen_target(self) -> None:
        """Only its own `next_value_of` calls the target network."""
