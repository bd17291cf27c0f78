"""Truncated quantile critics (Kuznetsov et al. 2020)."""

from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data.transitions import Transitions
from mylib.losses import quantile_huber, quantile_midpoints
from mylib.optim import Loss, Objective
from mylib.policy.continuous.base import Noise
from mylib.policy.continuous.ensemble import EnsemblePolicy
from mylib.policy.parts.temperature import Alpha


@stock
@recorded
class TQCPolicy(EnsemblePolicy):
    """SAC whose critics learn quantiles. A target pools them all, and drops the highest.

    Other arguments are those of `SACPolicy`.

    Args:
        critics: gives [E, B, N] quantiles, as a `Critic` of `EnsembleLinear` layers with a
            `last_size` does.
        dropped_per_critic: quantiles that a target drops. More make the values more cautious.
    """

    def __init__(
        self,
        actor: nn.Module,
        actor_optim: Optimizer,
        critics: nn.Module,
        critics_optim: Optimizer,
        dropped_per_critic: int = 2,
        tau: float = 0.005,
        gamma: float = 0.99,
        alpha: Alpha = 0.2,
        estimation_step: int = 1,
        exploration_noise: Noise = None,
        deterministic_eval: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(tau, exploration_noise, gamma=gamma, n_step=estimation_step, **kwargs)
        self._adopt_actor(actor, actor_optim, alpha, deterministic_eval)
        self._adopt_ensemble(critics, critics_optim)
        self._dropped = dropped_per_critic

    def next_value_of(self, t: Transitions) -> Tensor:
        """The quantiles [B, M] that are kept."""
        drawn = self(t.following(), input="obs_next")
        quantiles = self.critics_old(t.obs_next, drawn.act)
        if quantiles.ndim != 3 or not 0 <= self._dropped < quantiles.shape[2]:
            raise UsageError("the critics must give [critics, batch, N], and not all N be dropped")
        pooled = quantiles.transpose(0, 1).flatten(1).sort(1).values
        kept = pooled[:, : pooled.shape[1] - self._dropped * len(quantiles)]
        return kept - self._temperature.times(drawn.log_prob)

    def loss_of_critics(self, t: Transitions) -> Loss:
        quantiles = self.critics(t.obs, t.act)
        fractions = quantile_midpoints(quantiles.shape[2]).to(quantiles).repeat(len(quantiles))
        pooled = quantiles.transpose(0, 1).flatten(1)
        losses = quantile_huber(pooled, t.returns, fractions)[0] / t.returns.shape[1]
        return Loss(t.mean(losses), priority=t.returns.mean(1) - pooled.mean(1))

    def list_objectives(self) -> list[Objective]:
        critics = Objective("loss/critics", self.loss_of_critics, self.critics_optim)
        return [critics, *self._actor_objectives()]
