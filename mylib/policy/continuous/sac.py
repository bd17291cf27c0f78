"""Soft actor-critic (Haarnoja et al. 2018), with a fixed or a learned temperature."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Independent, Normal
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch, to_numpy
from mylib.data.batch import wrap
from mylib.data.transitions import Transitions
from mylib.engine.plans import ActingForm, ContinuousForm
from mylib.losses import squashed_gaussian
from mylib.optim import Loss, Objective
from mylib.policy.continuous.base import Noise, TwinCriticPolicy
from mylib.policy.parts.alias import Alias
from mylib.policy.parts.choices import (
    info_of,
)
from mylib.policy.parts.draws import Draws
from mylib.policy.parts.temperature import Alpha, Temperature


@stock
@recorded
class SACPolicy(TwinCriticPolicy):
    """A Gaussian actor, squashed by tanh, seeks the lower of two critics plus its own entropy.

    Other arguments are those of `DDPGPolicy`.

    Args:
        actor: gives `(mu, sigma)` and a state, as `ActorProb` does.
        alpha: the temperature, by which entropy is weighed. To learn it, give a target entropy,
            a tensor that holds log alpha, and that tensor's optimiser.
        deterministic_eval: in eval mode, act with tanh(mu).
    """

    _alpha, _log_alpha = Alias("_temperature.alpha"), Alias("_temperature.log_alpha")
    _alpha_optim, _is_auto_alpha = Alias("_temperature.optim"), Alias("_temperature.is_learned")
    _target_entropy = Alias("_temperature.target_entropy")
    _stored_keys = {"draws": "_draws", "log_alpha": "_log_alpha", "alpha_optim": "_alpha_optim"}

    def __init__(
        self,
        actor: nn.Module,
        actor_optim: Optimizer,
        critic1: nn.Module,
        critic1_optim: Optimizer,
        critic2: nn.Module,
        critic2_optim: Optimizer,
        tau: float = 0.005,
        gamma: float = 0.99,
        alpha: Alpha = 0.2,
        reward_normalization: bool = False,
        estimation_step: int = 1,
        exploration_noise: Noise = None,
        deterministic_eval: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            tau,
            exploration_noise,
            gamma=gamma,
            n_step=estimation_step,
            reward_normalization=reward_normalization,
            **kwargs,
        )
        self.actor, self.actor_optim = actor, actor_optim
        self._adopt_critics(critic1, critic1_optim, critic2, critic2_optim)
        self._deterministic_eval, self._draws = deterministic_eval, Draws()
        self._temperature = Temperature(alpha)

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

    def next_value_of(self, t: Transitions) -> Tensor:
        """Q − alpha log π, for a drawn action."""
        drawn = self(t.following(), input="obs_next")
        value = self._critic_set().least_target(t.obs_next, drawn.act)
        return value - self._temperature.times(drawn.log_prob.ravel())

    def loss_of_actor(self, t: Transitions) -> Loss:
        drawn = self(t.batch())
        value, log_prob = self._critic_set().least(t.obs, drawn.act), drawn.log_prob.ravel()
        soft_value = value - self._temperature.times(log_prob)
        return Loss(-soft_value.mean(), passed={"log_prob": log_prob.detach()})

    def list_objectives(self) -> list[Objective]:
        actor = Objective("loss/actor", self.loss_of_actor, self.actor_optim, own_only=True)
        return [*self._critic_set().objectives(), actor, *self._temperature.objectives()]

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        noise = super().log_prob_of(act, result, batch, explored)
        if not self._draws_actions():
            return noise
        return np.where(noise == np.inf, to_numpy(result.log_prob).ravel(), np.nan)

    def take_likeliest_actions(self) -> None:
        self._deterministic_eval = True

    def _draws_actions(self) -> bool:
        return self.training or not self._deterministic_eval

    def _reported(self, figures: dict[str, float]) -> dict[str, float]:
        return figures if "alpha" in figures else figures | self._temperature.figures()

    def _learning_form(self) -> ContinuousForm | None:
        if not self._draws_actions():
            return None
        temperature = self._temperature
        return ContinuousForm(
            written_for=SACPolicy,
            actor=self.actor,
            actor_optim=self.actor_optim,
            critics=self._critic_set(),
            tau=self.tau,
            alpha=temperature.log_alpha if temperature.is_learned else temperature.alpha,
            alpha_optim=temperature.optim,
            target_entropy=temperature.target_entropy if temperature.is_learned else 0.0,
            rng=self._draws.learning,
        )

    def _acting_form(self) -> ActingForm:
        rng = self._draws.stream(self) if self._draws_actions() else None
        return super()._acting_form()._replace(written_for=SACPolicy, rule="squashed", rng=rng)
