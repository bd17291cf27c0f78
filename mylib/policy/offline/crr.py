"""Critic-regularised regression (Wang et al. 2020), for discrete actions."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Categorical

from mylib.core.devices import is_traced, sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.core.rng import new_generator
from mylib.data import Batch, ReplayBuffer, to_numpy
from mylib.losses import cql_gap, crr_weight
from mylib.net.optimize import weighted_mean
from mylib.policy.base import BasePolicy
from mylib.policy.choices import (
    as_indices,
    at_actions,
    features_and_mask,
    info_of,
    masked,
    require_discrete,
)
from mylib.policy.staging import compiled, placed
from mylib.policy.targets import check_target_settings


@stock
class DiscreteCRRPolicy(BasePolicy):
    """Imitates the data's actions, the more so the better a critic finds them.

    Args:
        actor: gives logits [B, A] and a state.
        critic: gives the values [B, A] alone. `optim` trains both.
        policy_improvement_mode: with `ratio_upper_bound` and `beta`, see `losses.crr_weight`.
        min_q_weight: the weight of CQL's term on the critic.
        target_update_freq: updates between copies to the target networks; 0 means none are used.
        deterministic_eval: in eval mode, take the likeliest action in place of drawing one.
    """

    _can_compile = True
    _target_networks = ("actor_old", "critic_old")

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        optim: torch.optim.Optimizer,
        discount_factor: float = 0.99,
        policy_improvement_mode: str = "exp",
        ratio_upper_bound: float = 20.0,
        beta: float = 1.0,
        min_q_weight: float = 10.0,
        target_update_freq: int = 0,
        reward_normalization: bool = False,
        deterministic_eval: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if (mode := policy_improvement_mode) not in ("exp", "binary", "all"):
            raise UsageError(f"policy_improvement_mode is exp, binary or all, not {mode!r}")
        if not beta > 0:
            raise UsageError(f"beta must be above 0, got {beta}")
        check_target_settings(discount_factor, 1, reward_normalization, 1)
        self.actor, self.critic, self.optim = actor, critic, optim
        # Without target networks these are the trained ones, so that the state_dict has both names.
        self.actor_old, self.critic_old = actor, critic
        if target_update_freq > 0:
            self.actor_old, self.critic_old = (copy.deepcopy(net).eval() for net in (actor, critic))
        else:
            self._target_networks = ()  # type: ignore[assignment]
        self._gamma, self._freq, self._iter = discount_factor, target_update_freq, 0
        self._policy_improvement_mode, self._beta = mode, beta
        self._ratio_upper_bound, self._min_q_weight = ratio_upper_bound, min_q_weight
        self._deterministic_eval = deterministic_eval
        self._rng = new_generator()

    def sync_weight(self) -> None:
        """Copy both networks to their targets."""
        self.actor_old.load_state_dict(self.actor.state_dict())
        self.critic_old.load_state_dict(self.critic.state_dict())

    def forward(self, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        """The actor's `logits` and `state`, their distribution `dist`, and an `act` from it."""
        logits, state = _logits(self.actor, batch, "obs", state)
        scores = to_numpy(logits)
        if self.training or not self._deterministic_eval:
            scores = scores + self._rng.gumbel(size=scores.shape)
        dist = Categorical(logits=logits, validate_args=not is_traced())
        return Batch(logits=logits, act=scores.argmax(1), state=state, dist=dist)

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        return self.compute_nstep_return(batch, buffer, indices, self._target_q, self._gamma)

    def learn(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        if self._freq > 0 and self._iter % self._freq == 0:
            self.sync_weight()
        losses = self._descend(self.optim, batch)
        self._iter += 1
        return losses

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        features, mask = features_and_mask(batch)
        q, log_pi = self.critic(features), _logits(self.actor, batch, "obs")[0].log_softmax(1)
        taken = at_actions(q, batch.act)
        error = sent(batch.returns, q.device, q.dtype).flatten() - taken
        critic = weighted_mean(error.square(), batch) / 2
        advantage = taken - (log_pi.exp() * q).sum(1)
        mode, bound = self._policy_improvement_mode, self._ratio_upper_bound
        weight = crr_weight(advantage, mode, self._beta, bound)
        actor = -weighted_mean(weight * at_actions(log_pi, batch.act), batch)
        cql = weighted_mean(cql_gap(masked(q, mask), as_indices(batch.act, q)), batch)
        batch.weight = error.detach()
        loss = actor + critic + self._min_q_weight * cql
        return {"loss": loss, "loss/actor": actor, "loss/critic": critic, "loss/cql": cql}

    def _target_q(self, buffer: ReplayBuffer, indices: np.ndarray) -> Tensor:
        return compiled(self, self._next_value)(placed(self, buffer[indices], "obs_next"))

    def _next_value(self, rows: Batch) -> Tensor:
        logits, _ = _logits(self.actor_old, rows, "obs_next")
        return (logits.softmax(1) * self.critic_old(features_and_mask(rows, "obs_next")[0])).sum(1)

    def _check_action_space(self, space: spaces.Space[Any]) -> None:
        require_discrete(self, space)


def _logits(actor: nn.Module, batch: Batch, key: str, state: Any = None) -> tuple[Tensor, Any]:
    features, mask = features_and_mask(batch, key)
    logits, state = actor(features, state=state, info=info_of(batch))
    return masked(logits, mask), state
