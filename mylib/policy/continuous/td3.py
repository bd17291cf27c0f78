"""Twin delayed DDPG (Fujimoto et al. 2018)."""

from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch
from mylib.net.optimize import Report
from mylib.policy.continuous.ddpg import DDPGPolicy, Noise
from mylib.policy.draws import Draws


@stock
class TD3Policy(DDPGPolicy):
    """DDPG whose targets take the lower of two critics, at a blurred action.

    Other arguments are those of `DDPGPolicy`.

    Args:
        policy_noise: the deviation of the noise on a target's action.
        update_actor_freq: updates between those that also move the actor and the targets.
        noise_clip: the bound of that noise, or 0 for none.
    """

    _critics = ("critic1", "critic2")
    _target_networks = ("actor_old", "critic1_old", "critic2_old")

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
        exploration_noise: Noise = "default",
        policy_noise: float = 0.2,
        update_actor_freq: int = 2,
        noise_clip: float = 0.5,
        reward_normalization: bool = False,
        estimation_step: int = 1,
        **kwargs: Any,
    ) -> None:
        shared = (tau, gamma, exploration_noise, reward_normalization, estimation_step)
        super().__init__(actor, actor_optim, None, None, *shared, **kwargs)
        if update_actor_freq < 1:
            raise UsageError(f"update_actor_freq must be at least 1, got {update_actor_freq}")
        self._adopt("critic1", critic1, critic1_optim)
        self._adopt("critic2", critic2, critic2_optim)
        self._policy_noise, self._noise_clip = policy_noise, noise_clip
        self._freq, self._cnt, self._last = update_actor_freq, 0, 0.0
        self._draws = Draws()

    def learn(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        losses = {"loss/actor": self._last} | super().learn(batch)
        self._last, self._cnt = losses["loss/actor"], self._cnt + 1
        return losses

    def _improve_actor(self, batch: Batch) -> list[Report]:
        return [] if self._cnt % self._freq else super()._improve_actor(batch)

    def _next_action(self, rows: Batch) -> Tensor:
        act = super()._next_action(rows)
        noise, bound = self._draws.normal(self, act) * self._policy_noise, self._noise_clip
        return act + (noise.clamp(-bound, bound) if bound > 0 else noise)
