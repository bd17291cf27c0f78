"""Implicit Q-learning (Kostrikov et al. 2022), which values only the actions in its data."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch
from mylib.data.transitions import Transitions
from mylib.losses import expectile_error
from mylib.net.masks import features_of
from mylib.optim import Loss, Objective
from mylib.policy.continuous.base import TwinCriticPolicy
from mylib.policy.continuous.discrete import DiscreteTwinCriticPolicy
from mylib.policy.parts.choices import as_indices, info_of

_TINY = 1e-8


@stock
@recorded
class IQLPolicy(TwinCriticPolicy):
    """A state's value is an upper expectile of Q, and the actor imitates what does better than it.

    Other arguments are those of `DDPGPolicy`. The data's actions must run from -1 to 1.

    Args:
        actor: gives actions, as `Actor` does, or `(mu, sigma)`, as `ActorProb` does.
        value: `value(obs)` gives the states' values [B, 1].
        expectile: 0.5 values the data's own policy, and nearer 1 the best of its actions.
        beta: each action is imitated with the weight exp(beta × advantage), up to `max_weight`.
        normalize_advantages: divide them by their deviation in the batch first, so that `beta`
            means the same whatever the rewards' units, and however little one action matters.
    """

    _stored_keys = {"value_optim": "value_optim"}

    def __init__(
        self,
        actor: nn.Module,
        actor_optim: Optimizer,
        critic1: nn.Module,
        critic1_optim: Optimizer,
        critic2: nn.Module,
        critic2_optim: Optimizer,
        value: nn.Module,
        value_optim: Optimizer,
        tau: float = 0.005,
        gamma: float = 0.99,
        expectile: float = 0.7,
        beta: float = 3.0,
        max_weight: float = 100.0,
        normalize_advantages: bool = True,
        estimation_step: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(tau, None, gamma=gamma, n_step=estimation_step, **kwargs)
        if not (0 < expectile < 1 and beta >= 0 and max_weight > 0):
            raise UsageError(
                "expectile must be between 0 and 1, beta 0 or more, max_weight above 0"
            )
        self.actor, self.actor_optim = actor, actor_optim
        self._adopt_critics(critic1, critic1_optim, critic2, critic2_optim)
        self.value, self.value_optim = value, value_optim
        self._expectile, self._beta, self._max_weight = expectile, beta, max_weight
        self._normalizes = normalize_advantages

    def forward(self, batch: Batch, state: Any = None, **_: Any) -> Batch:  # type: ignore[override]
        """The likeliest `act`, the actor's `state`, and its `sigma` if it has one."""
        output, state = self.actor(batch.obs, state=state, info=info_of(batch))
        mu, sigma = output if isinstance(output, tuple) else (output, None)
        return Batch(act=self._shaped(mu), sigma=sigma, state=state)

    def next_value_of(self, t: Transitions) -> Tensor:
        return self.value(features_of(t.obs_next)).flatten()

    def loss_of_value(self, t: Transitions) -> Loss:
        with torch.no_grad():
            q = self._critic_set().least_target(t.obs, t.act)
        advantage = q - self.value(features_of(t.obs)).flatten()
        loss = t.mean(expectile_error(advantage, self._expectile))
        return Loss(loss, passed={"advantage": advantage.detach()})

    def loss_of_actor(self, t: Transitions) -> Loss:
        advantage = t.extras["advantage"]
        if self._normalizes:
            advantage = advantage / (advantage.std(correction=0) + _TINY)
        weight = (self._beta * advantage).exp().clamp(max=self._max_weight)
        return Loss(t.mean(weight * self._imitation_errors(t)))

    def list_objectives(self) -> list[Objective]:
        value = Objective("loss/value", self.loss_of_value, self.value_optim)
        actor = Objective("loss/actor", self.loss_of_actor, self.actor_optim)
        return [value, actor, *self._critic_set().objectives()]

    def _imitation_errors(self, t: Transitions) -> Tensor:
        """The negative log probability [B] of the data's actions, less a constant."""
        result = self(t.batch())
        mu = result.act.flatten(1)
        error = sent(t.act, mu.device, mu.dtype).reshape(mu.shape) - mu
        if result.sigma is None:
            return error.square().sum(1) / 2
        return ((error / result.sigma).square() / 2 + result.sigma.log()).sum(1)

    def _acting_form(self) -> Any:
        return None


@stock
class DiscreteIQLPolicy(DiscreteTwinCriticPolicy, IQLPolicy):
    """`IQLPolicy` whose actor gives logits [B, A], and whose critics give values [B, A]."""

    def forward(self, batch: Batch, state: Any = None, **_: Any) -> Batch:  # type: ignore[override]
        """The actor's `logits` and `state`, and the likeliest `act`."""
        logits, state = self._logits(batch, state, "obs")
        return Batch(logits=logits, act=logits.argmax(1), state=state)

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        return np.zeros(len(act))

    def _imitation_errors(self, t: Transitions) -> Tensor:
        logits = self(t.batch()).logits
        return cross_entropy(logits, as_indices(t.act, logits), reduction="none")
