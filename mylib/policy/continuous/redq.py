"""Randomised ensembled double Q-learning (Chen et al. 2021)."""

from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data.transitions import Transitions
from mylib.optim import Loss, Objective
from mylib.policy.continuous.base import Noise
from mylib.policy.continuous.ensemble import EnsemblePolicy
from mylib.policy.parts.alias import Alias
from mylib.policy.parts.temperature import Alpha


@stock
@recorded
class REDQPolicy(EnsemblePolicy):
    """SAC with many critics, so that it can make many updates for each step of the env.

    A target takes the lowest of a few critics, drawn anew each time, and the actor seeks the mean
    of them all. Other arguments are those of `SACPolicy`.

    Args:
        ensemble_size: the number of critics.
        critics: gives [ensemble_size, B, 1], as a `Critic` of `EnsembleLinear` layers does.
        subset_size: the critics in a target.
        actor_delay: updates for each one of the actor.
        target_mode: "min" or "mean", of those critics.
    """

    critic_gradient_step = Alias("_update_count")

    def __init__(
        self,
        actor: nn.Module,
        actor_optim: Optimizer,
        critics: nn.Module,
        critics_optim: Optimizer,
        ensemble_size: int = 10,
        subset_size: int = 2,
        tau: float = 0.005,
        gamma: float = 0.99,
        alpha: Alpha = 0.2,
        reward_normalization: bool = False,
        estimation_step: int = 1,
        actor_delay: int = 20,
        exploration_noise: Noise = None,
        deterministic_eval: bool = True,
        target_mode: str = "min",
        **kwargs: Any,
    ) -> None:
        kwargs |= dict(n_step=estimation_step, reward_normalization=reward_normalization)
        super().__init__(tau, exploration_noise, gamma=gamma, **kwargs)
        if not (0 < subset_size <= ensemble_size and actor_delay > 0):
            raise UsageError("subset_size must be from 1 to ensemble_size, and actor_delay above 0")
        if target_mode not in ("min", "mean"):
            raise UsageError(f"target_mode is min or mean, not {target_mode!r}")
        self._adopt_actor(actor, actor_optim, alpha, deterministic_eval)
        self._adopt_ensemble(critics, critics_optim)
        self.ensemble_size, self.subset_size = ensemble_size, subset_size
        self.actor_delay, self.target_mode = actor_delay, target_mode

    def next_value_of(self, t: Transitions) -> Tensor:
        drawn = self(t.following(), input="obs_next")
        values = self.critics_old(t.obs_next, drawn.act).flatten(1)
        if len(values) != self.ensemble_size:
            raise UsageError(f"the critics must give [{self.ensemble_size}, batch, 1] values")
        subset = values[self._draws.normal(self, values[:, 0]).argsort()[: self.subset_size]]
        value = subset.amin(0) if self.target_mode == "min" else subset.mean(0)
        return value - self._temperature.times(drawn.log_prob.ravel())

    def loss_of_critics(self, t: Transitions) -> Loss:
        errors = self.critics(t.obs, t.act).flatten(1) - t.returns.flatten()
        return Loss(t.mean(errors.square().mean(0)), priority=errors.mean(0))

    def list_objectives(self) -> list[Objective]:
        critics = Objective("loss/critics", self.loss_of_critics, self.critics_optim)
        return [critics, *self._actor_objectives(every=self.actor_delay)]
