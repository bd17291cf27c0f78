"""CrossQ (Bhatt et al. 2024)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch
from mylib.data.transitions import Transitions
from mylib.optim import Loss, Objective
from mylib.policy.continuous.base import Noise
from mylib.policy.continuous.soft import SoftPolicy
from mylib.policy.parts.critics import Critics
from mylib.policy.parts.temperature import Alpha


@stock
@recorded
class CrossQPolicy(SoftPolicy):
    """SAC with batch normalisation in its critics, and no target networks.

    Each critic values a batch and its successors in one pass, so that both are normalised alike.
    Other arguments are those of `SACPolicy`.

    Args:
        critic1, critic2: should have `norm_layer=nn.BatchNorm1d`. `critics_optim` trains both.
        actor_delay: updates for each one of the actor.
    """

    _losses_look_ahead, _has_returns = True, False
    _stored_keys = {"critics_optim": "critics_optim"}

    def __init__(
        self,
        actor: nn.Module,
        actor_optim: Optimizer,
        critic1: nn.Module,
        critic2: nn.Module,
        critics_optim: Optimizer,
        gamma: float = 0.99,
        alpha: Alpha = 0.2,
        actor_delay: int = 3,
        estimation_step: int = 1,
        exploration_noise: Noise = None,
        deterministic_eval: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(1.0, exploration_noise, gamma=gamma, n_step=estimation_step, **kwargs)
        if actor_delay < 1:
            raise UsageError(f"actor_delay must be at least 1, got {actor_delay}")
        self._adopt_actor(actor, actor_optim, alpha, deterministic_eval)
        self.critic1, self.critic2, self.critics_optim = critic1, critic2, critics_optim
        self._actor_delay = actor_delay

    def loss_of_critics(self, t: Transitions) -> Loss:
        with torch.no_grad():
            drawn = self(Batch(obs=t.extras["obs_ahead"]))
        obs = Batch.cat([Batch(obs=t.obs), Batch(obs=t.extras["obs_ahead"])]).obs
        act = torch.cat(
            [sent(t.act, drawn.act.device, drawn.act.dtype).view_as(drawn.act), drawn.act]
        )
        now, later = self._values(obs, act).chunk(2, 1)
        soft_value = later.detach().amin(0) - self._temperature.times(drawn.log_prob.ravel())
        errors = now - (t.extras["reward"] + t.extras["discount"] * soft_value)
        return Loss(t.mean(errors.square().sum(0)), priority=errors.mean(0))

    def list_objectives(self) -> list[Objective]:
        critics = Objective("loss/critics", self.loss_of_critics, self.critics_optim)
        return [critics, *self._actor_objectives(every=self._actor_delay)]

    def _values(self, obs: Any, act: Tensor) -> Tensor:
        """[2, B]."""
        return torch.stack([net(obs, act).flatten() for net in (self.critic1, self.critic2)])

    def _value_to_seek(self, obs: Any, act: Tensor) -> Tensor:
        with self.acting():  # the actor's own actions must not move the critics' statistics
            return self._values(obs, act).amin(0)

    def _critic_set(self) -> Critics:
        """None has a target to follow it."""
        return Critics()
