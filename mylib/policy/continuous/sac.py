"""Soft actor-critic (Haarnoja et al. 2018), with a fixed or a learned temperature."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Independent, Normal
from torch.optim import Optimizer

from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import has_hooks, is_stock, stock
from mylib.data import Batch
from mylib.data.batch import wrap
from mylib.losses import squashed_gaussian
from mylib.net.optimize import Report, descend
from mylib.policy.choices import info_of
from mylib.policy.continuous.ddpg import DDPGPolicy, Noise
from mylib.policy.draws import Draws
from mylib.policy.staging import compiled


@stock
class SACPolicy(DDPGPolicy):
    """A Gaussian actor, squashed by tanh, seeks the lower of two critics plus its own entropy.

    Other arguments are those of `DDPGPolicy`.

    Args:
        actor: gives `(mu, sigma)` and a state, as `ActorProb` does.
        alpha: the temperature, by which entropy is weighed. To learn it, give a target entropy,
            a tensor that holds log alpha, and that tensor's optimiser.
        deterministic_eval: in eval mode, act with tanh(mu).
    """

    _critics = ("critic1", "critic2")
    _target_networks = ("critic1_old", "critic2_old")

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
        alpha: float | tuple[float, Tensor, Optimizer] = 0.2,
        reward_normalization: bool = False,
        estimation_step: int = 1,
        exploration_noise: Noise = None,
        deterministic_eval: bool = True,
        **kwargs: Any,
    ) -> None:
        shared = (tau, gamma, exploration_noise, reward_normalization, estimation_step)
        super().__init__(actor, actor_optim, None, None, *shared, **kwargs)
        self._adopt("critic1", critic1, critic1_optim)
        self._adopt("critic2", critic2, critic2_optim)
        self._deterministic_eval, self._draws = deterministic_eval, Draws()
        self._is_auto_alpha = isinstance(alpha, tuple)
        self._alpha: float | Tensor
        if not isinstance(alpha, tuple):
            self._alpha = alpha
            return
        self._target_entropy, log_alpha, self._alpha_optim = float(alpha[0]), *alpha[1:]
        if log_alpha.numel() != 1 or not log_alpha.requires_grad:
            raise UsageError("log alpha must be a tensor of one number that requires a gradient")
        self._log_alpha: Tensor
        vars(self)["_log_alpha"] = log_alpha  # even a Parameter stays out of the state_dict
        self._alpha = log_alpha.detach().exp()

    def forward(  # type: ignore[override]
        self, batch: Batch, state: Any = None, input: str = "obs", **_: Any
    ) -> Batch:
        """`act` and its `log_prob`, the actor's `logits` and `state`, and `dist` before tanh."""
        result = self._sample(batch, state, input)
        mu, sigma = result["logits"]
        normal = Normal(mu, sigma, validate_args=False)
        return Batch(**result, dist=Independent(normal, 1, validate_args=False))

    def _sample(self, batch: Batch, state: Any, input: str) -> dict[str, Any]:
        logits, state = self.actor(batch[input], state=state, info=info_of(batch))
        if not isinstance(logits, tuple):
            raise UsageError("SAC's actor must give (mu, sigma), as ActorProb does")
        mu, is_fixed = logits[0], self._deterministic_eval and not self.training
        noise = torch.zeros_like(mu) if is_fixed else self._draws.normal(self, mu)
        act, log_prob = squashed_gaussian(mu, logits[1], noise)
        return {"logits": logits, "act": self._shaped(act), "state": state, "log_prob": log_prob}

    def _soft_value(self, batch: Batch, input: str, suffix: str = "") -> tuple[Tensor, Tensor]:
        """Q − alpha log π for a drawn action, and that log π. Both are [B]."""
        is_plain = is_stock(self, "forward") and not has_hooks(self)
        drawn = wrap(self._sample(batch, None, input)) if is_plain else self(batch, input=input)
        value, log_prob = self._least_value(batch[input], drawn.act, suffix), drawn.log_prob.ravel()
        alpha = self._alpha if not self._is_auto_alpha else sent(self._alpha, value.device)
        return value - alpha * log_prob, log_prob.detach()

    def _next_value(self, rows: Batch) -> Tensor:
        return self._soft_value(rows, "obs_next", "_old")[0]

    def _actor_loss(self, batch: Batch) -> Tensor:
        return -self._soft_value(batch, "obs")[0].mean()

    def _improve_actor(self, batch: Batch) -> list[Report]:
        value, log_prob = compiled(self, self._soft_value)(batch, "obs")
        reports = [descend(self.actor_optim, {"loss/actor": -value.mean()}, batch, own_only=True)]
        if self._is_auto_alpha:
            shortfall = (log_prob.mean() + self._target_entropy).to(self._log_alpha.device)
            loss = -(self._log_alpha * shortfall).sum()
            reports.append(descend(self._alpha_optim, {"loss/alpha": loss}, batch))
            self._alpha = alpha = self._log_alpha.detach().exp()
            reports.append(lambda: {"alpha": alpha.ravel().tolist()[0]})
        self.sync_weight()
        return reports
