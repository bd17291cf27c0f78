"""The squashed Gaussian actor and the temperature that SAC and its descendants share."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Independent, Normal
from torch.optim import Optimizer

from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch, to_numpy
from mylib.data.batch import wrap
from mylib.data.transitions import Transitions
from mylib.engine.plans import ActingForm
from mylib.losses import squashed_gaussian
from mylib.optim import Loss, Objective
from mylib.policy.continuous.base import ContinuousPolicy
from mylib.policy.parts.alias import Alias
from mylib.policy.parts.choices import info_of
from mylib.policy.parts.draws import Draws
from mylib.policy.parts.temperature import Alpha, Temperature


@stock
class SoftPolicy(ContinuousPolicy):
    """The actor of `SACPolicy`, which seeks a value plus its own entropy. Add the critics."""

    _alpha, _log_alpha = Alias("_temperature.alpha"), Alias("_temperature.log_alpha")
    _alpha_optim, _is_auto_alpha = Alias("_temperature.optim"), Alias("_temperature.is_learned")
    _target_entropy = Alias("_temperature.target_entropy")
    _stored_keys = {"draws": "_draws", "log_alpha": "_log_alpha", "alpha_optim": "_alpha_optim"}

    def forward(  # type: ignore[override]
        self, batch: Batch, state: Any = None, input: str = "obs", **_: Any
    ) -> Batch:
        """`act` and its `log_prob`, the actor's `logits` and `state`, and `dist` before tanh."""
        logits, state = self.actor(batch[input], state=state, info=info_of(batch))
        if not isinstance(logits, tuple):
            raise UsageError("SAC's actor must give (mu, sigma), as ActorProb does")
        mu, sigma = logits
        noise = self._draws.normal(self, mu) if self._draws_actions() else torch.zeros_like(mu)
        act, log_prob = squashed_gaussian(mu, sigma, noise)
        dist = Independent(Normal(mu, sigma, validate_args=False), 1, validate_args=False)
        result = {"logits": torch.stack(logits), "act": self._shaped(act), "state": state}
        return wrap({**result, "log_prob": log_prob, "dist": dist})

    def loss_of_actor(self, t: Transitions) -> Loss:
        drawn = self(t.batch())
        value, log_prob = self._value_to_seek(t.obs, drawn.act), drawn.log_prob.ravel()
        soft_value = value - self._temperature.times(log_prob)
        return Loss(-soft_value.mean(), passed={"log_prob": log_prob.detach()})

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        noise = super().log_prob_of(act, result, batch, explored)
        if not self._draws_actions():
            return noise
        return np.where(noise == np.inf, to_numpy(result.log_prob).ravel(), np.nan)

    def take_likeliest_actions(self) -> None:
        self._deterministic_eval = True

    def _adopt_actor(
        self, actor: nn.Module, optim: Optimizer, alpha: Alpha, deterministic_eval: bool
    ) -> None:
        self.actor, self.actor_optim = actor, optim
        self._deterministic_eval, self._draws = deterministic_eval, Draws()
        self._temperature = Temperature(alpha)

    @abstractmethod
    def _value_to_seek(self, obs: Any, act: Tensor) -> Tensor:
        """[B]."""

    def _actor_objectives(self, every: int = 1) -> list[Objective]:
        """The actor's and the temperature's, in the last of every so many updates."""
        actor = Objective("loss/actor", self.loss_of_actor, self.actor_optim, own_only=True)
        both = actor, *self._temperature.objectives()
        return [one._replace(every=every, first=every - 1) for one in both]

    def _draws_actions(self) -> bool:
        return self.training or not self._deterministic_eval

    def _reported(self, figures: dict[str, float]) -> dict[str, float]:
        return figures if "alpha" in figures else figures | self._temperature.figures()

    def _acting_form(self) -> ActingForm:
        rng = self._draws.stream(self) if self._draws_actions() else None
        return super()._acting_form()._replace(written_for=SoftPolicy, rule="squashed", rng=rng)
