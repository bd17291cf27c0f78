"""Soft actor-critic for discrete actions (Christodoulou 2019)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical

from mylib.core.overrides import stock
from mylib.data import Batch, to_numpy
from mylib.data.batch import wrap
from mylib.data.transitions import Transitions
from mylib.optim import Loss
from mylib.policy.continuous.discrete import DiscreteTwinCriticPolicy
from mylib.policy.continuous.sac import SACPolicy
from mylib.policy.parts.choices import at_actions
from mylib.policy.parts.distributions import Choices


@stock
class DiscreteSACPolicy(DiscreteTwinCriticPolicy, SACPolicy):
    """`SACPolicy` that sums over every action, where that draws one.

    The actor gives logits [B, A], and each critic values [B, A]. To learn the temperature, give a
    target entropy between 0 and log A.
    """

    def forward(  # type: ignore[override]
        self, batch: Batch, state: Any = None, input: str = "obs", **_: Any
    ) -> Batch:
        """The actor's `logits` and `state`, their distribution `dist`, and an `act` from it."""
        logits, state = self._logits(batch, state, input)
        own = Choices((), [logits.shape[1]], logits, None)
        draws = self._draws_actions() and not self.updating
        act = own.sample(self._draws.stream(self)) if draws else own.mode
        dist = Categorical(logits=logits, validate_args=False)
        return wrap({"logits": logits, "act": act, "state": state, "dist": dist})

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        if not self._draws_actions():
            return np.zeros(len(act))
        return to_numpy(at_actions(result.dist.logits, act))

    def next_value_of(self, t: Transitions) -> Tensor:
        q = self._critic_set().least_of_all(t.obs_next, of_targets=True)
        return self._soft_value(self(t.following(), input="obs_next").dist, q)

    def loss_of_actor(self, t: Transitions) -> Loss:
        with torch.no_grad():
            q = self._critic_set().least_of_all(t.obs, of_targets=False)
        dist = self(t.batch()).dist
        return Loss(
            -self._soft_value(dist, q).mean(), passed={"log_prob": -dist.entropy().detach()}
        )

    def _soft_value(self, dist: Categorical, q: Tensor) -> Tensor:
        return (dist.probs * q).sum(1) + self._temperature.times(dist.entropy())

    def _learning_form(self) -> None:
        return None
