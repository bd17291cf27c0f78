"""Conservative Q-learning (Kumar et al. 2020) for continuous actions, on top of SAC."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.core.replaced import Replaced
from mylib.data import Batch, tree
from mylib.data.transitions import Transitions
from mylib.optim import Loss, Objective
from mylib.policy.continuous.sac import SACPolicy
from mylib.policy.parts.critics import Critic
from mylib.policy.parts.temperature import Alpha


@stock
@recorded
class CQLPolicy(SACPolicy):
    """SAC whose critics also push down the values of actions that the data did not take.

    The penalty is a soft maximum of Q over drawn actions, less Q of the data's. The actions are
    drawn uniformly, and from the actor in this state and in the next. Other arguments are those of
    `SACPolicy`.

    Args:
        cql_weight: the penalty's weight.
        temperature: of the soft maximum.
        with_lagrange: learn a further weight, at the rate `cql_alpha_lr` and between `alpha_min`
            and `alpha_max`, which keeps the penalty near `lagrange_threshold`.
        min_action, max_action: the range of the uniform actions.
        num_repeat_actions: how many are drawn in each of the three ways.
        clip_grad: the longest gradient of a critic.
    """

    actor_pred, calc_actor_loss = Replaced("forward"), Replaced("loss_of_actor")
    calc_pi_values, calc_random_values = Replaced("loss_of_critic"), Replaced("loss_of_critic")
    _losses_look_ahead = True
    _stored_keys = {"cql_log_alpha": "cql_log_alpha", "cql_alpha_optim": "cql_alpha_optim"}

    def __init__(
        self,
        actor: nn.Module,
        actor_optim: Optimizer,
        critic1: nn.Module,
        critic1_optim: Optimizer,
        critic2: nn.Module,
        critic2_optim: Optimizer,
        cql_alpha_lr: float = 1e-4,
        cql_weight: float = 1.0,
        tau: float = 0.005,
        gamma: float = 0.99,
        alpha: Alpha = 0.2,
        temperature: float = 1.0,
        with_lagrange: bool = True,
        lagrange_threshold: float = 10.0,
        min_action: float = -1.0,
        max_action: float = 1.0,
        num_repeat_actions: int = 10,
        alpha_min: float = 0.0,
        alpha_max: float = 1e6,
        clip_grad: float = 1.0,
        device: Any = "cpu",
        **kwargs: Any,
    ) -> None:
        nets = actor, actor_optim, critic1, critic1_optim, critic2, critic2_optim
        super().__init__(*nets, tau, gamma, alpha, **kwargs)
        if not (temperature > 0 and num_repeat_actions > 0 and min_action < max_action):
            raise UsageError(
                "temperature, num_repeat_actions and the actions' range must be above 0"
            )
        self.cql_weight, self.temperature, self.clip_grad = cql_weight, temperature, clip_grad
        self.with_lagrange, self.lagrange_threshold = with_lagrange, lagrange_threshold
        self.min_action, self.max_action = min_action, max_action
        self.num_repeat_actions, self.device = num_repeat_actions, device
        self.alpha_min, self.alpha_max = alpha_min, alpha_max
        self.cql_log_alpha = torch.zeros(1, device=device, requires_grad=True)
        self.cql_alpha_optim = Adam([self.cql_log_alpha], lr=cql_alpha_lr)

    def loss_of_critic(self, critic: Critic, t: Transitions) -> Loss:
        drawn = {} if "drawn" in t.extras else self._draw_actions(t)
        act, log_prob = ((t.extras | drawn)[key] for key in ("drawn", "drawn_log_prob"))
        q = critic.net(t.obs, t.act).flatten()
        others = critic.net(tree.repeat(t.obs, log_prob.shape[1]), act).view_as(log_prob)
        soft_maximum = ((others - log_prob) / self.temperature).logsumexp(1) * self.temperature
        error, penalty = q - t.returns.flatten(), self.cql_weight * (soft_maximum - q).mean()
        passed = drawn | {f"penalty/{critic.name}": penalty.detach()}
        if self.with_lagrange:
            penalty = self._multiplier().detach() * (penalty - self.lagrange_threshold)
        return Loss(t.mean(error.square()) + penalty, priority=error, passed=passed)

    def loss_of_multiplier(self, t: Transitions) -> Loss:
        penalty = (t.extras["penalty/critic1"] + t.extras["penalty/critic2"]) / 2
        loss = -self._multiplier() * (penalty - self.lagrange_threshold)
        return Loss(loss, figures={"cql_alpha": self._multiplier()})

    def list_objectives(self) -> list[Objective]:
        critics = [
            Objective(
                f"loss/{one.name}",
                partial(self.loss_of_critic, one),
                one.optim,
                max_norm=self.clip_grad,
            )
            for one in self._critic_set()
        ]
        multiplier = Objective("loss/cql_alpha", self.loss_of_multiplier, self.cql_alpha_optim)
        return [*critics, *super().list_objectives()[2:], *[multiplier] * self.with_lagrange]

    def _multiplier(self) -> Tensor:
        return self.cql_log_alpha.exp().clamp(self.alpha_min, self.alpha_max).sum()

    @torch.no_grad()
    def _draw_actions(self, t: Transitions) -> dict[str, Tensor]:
        """Actions [B × K, D], with each row's together, and their log densities [B, K]."""
        count, rows = self.num_repeat_actions, len(t.returns)
        now, later = (
            self(Batch(obs=tree.repeat(obs, count))) for obs in (t.obs, t.extras["obs_ahead"])
        )
        like, span = now.act.flatten(1), self.max_action - self.min_action
        uniform = self.min_action + span * sent(
            (self._draws.stream(self) or np.random).random(like.shape), like.device, like.dtype
        )
        density = torch.full_like(now.log_prob, -like.shape[1] * math.log(span))
        acts = [one.reshape(rows, count, -1) for one in (uniform, now.act, later.act)]
        log_probs = [one.view(rows, count) for one in (density, now.log_prob, later.log_prob)]
        return {
            "drawn": torch.cat(acts, 1).flatten(0, 1),
            "drawn_log_prob": torch.cat(log_probs, 1),
        }

    def _learning_form(self) -> None:
        return None
