"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch, ReplayBuffer
from mylib.data.transitions import Transitions
from mylib.engine.plans import Clip, GradientForm
from mylib.losses import clipped_surrogate, clipped_value_error
from mylib.optim import Loss, Objective
from mylib.policy.gradient.a2c import A2CPolicy
from mylib.policy.parts.distributions import log_prob

_KL_MARGIN = 1.5


@stock
@recorded
class PPOPolicy(A2CPolicy):
    """`A2CPolicy` that can pass over a rollout many times, as it gains nothing by straying far.

    Other arguments are those of `A2CPolicy`.

    Args:
        eps_clip: how far an action's probability may move, as a fraction of the old one.
        dual_clip: above 1, the most that this ratio counts for where the advantage is negative.
        value_clip: the critic, too, gains nothing by moving more than `eps_clip`.
        advantage_normalization: standardise the advantages of each minibatch.
        recompute_advantage: find them anew before each pass.
        target_kl: end an update once the divergence from the old policy is 1.5 times this.

    Examples:
        >>> actor = discrete.Actor(Net(4, hidden_sizes=[64]), 2, softmax_output=False)
        >>> critic = discrete.Critic(Net(4, hidden_sizes=[64]))
        >>> optim = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=3e-4)
        >>> policy = PPOPolicy(actor, critic, optim, action_space=gym.spaces.Discrete(2))
        >>> len(policy(Batch(obs=torch.zeros(5, 4), info={})).act)
        5
    """

    _learned_fields = ("returns", "adv", "v_s", "logp_old")
    _stored_keys = {"eps_clip": "_eps_clip"}

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        optim: torch.optim.Optimizer,
        dist_fn: Callable[..., Any] | None = None,
        eps_clip: float = 0.2,
        dual_clip: float | None = None,
        value_clip: bool = False,
        advantage_normalization: bool = True,
        recompute_advantage: bool = False,
        *,
        target_kl: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(actor, critic, optim, dist_fn, **kwargs)
        if dual_clip is not None and not dual_clip > 1:
            raise UsageError(f"dual_clip must be above 1, got {dual_clip}")
        if target_kl is not None and not target_kl > 0:
            raise UsageError(f"target_kl must be above 0, got {target_kl}")
        self.set_eps_clip(eps_clip)
        self._dual_clip, self._value_clip, self._target_kl = dual_clip, value_clip, target_kl
        self._norm_adv, self._recompute_adv = advantage_normalization, recompute_advantage

    def loss_of(self, t: Transitions) -> Loss:
        dist, values = self._dist_and_values(t)
        advantage, values = t.extras["adv"], values.view_as(t.returns)
        if self._norm_adv and len(advantage) > 1:
            std, mean = torch.std_mean(advantage)
            advantage = (advantage - mean) / (std + self._eps)
        log_ratio = log_prob(dist, t.act) - t.extras["logp_old"]
        ratio = log_ratio.exp()
        actor = clipped_surrogate(ratio, advantage, self._eps_clip, self._dual_clip).mean()
        if self._value_clip:
            errors = clipped_value_error(values, t.extras["v_s"], t.returns, self._eps_clip)
        else:
            errors = (values - t.returns).square()
        loss, change = self._total("loss/clip", actor, errors, dist), ratio.detach() - 1
        loss.figures["kl"] = (change - log_ratio.detach()).mean()
        loss.figures["clip_fraction"] = (change.abs() > self._eps_clip).mean(dtype=change.dtype)
        return loss

    def list_objectives(self) -> list[Objective]:
        (objective,) = super().list_objectives()
        return [objective._replace(ends_passes=self._has_moved_too_far)]

    def set_eps_clip(self, eps_clip: float) -> None:
        if not eps_clip >= 0:
            raise UsageError(f"eps_clip must be 0 or more, got {eps_clip}")
        self._eps_clip = eps_clip

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        if self._recompute_adv:
            self._rollout = buffer, indices
        return super().process_fn(batch, buffer, indices)

    def _between_passes(self, batch: Batch, rows: Batch) -> None:
        if self._recompute_adv:
            buffer, indices = self._rollout
            batch = self._compute_returns(batch, buffer, indices)
            rows.update(returns=batch.returns, adv=batch.adv, v_s=batch.v_s)

    def _has_moved_too_far(self, figures: dict[str, Any]) -> bool:
        return self._target_kl is not None and figures["kl"].item() > _KL_MARGIN * self._target_kl

    def _learning_form(self) -> GradientForm:
        clip = Clip(
            eps=self._eps_clip,
            dual=self._dual_clip,
            values=self._value_clip,
            advantage_eps=self._eps if self._norm_adv else None,
            most_kl=None if self._target_kl is None else _KL_MARGIN * self._target_kl,
        )
        return super()._learning_form()._replace(written_for=PPOPolicy, clip=clip)
