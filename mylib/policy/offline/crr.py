"""Critic-regularised regression (Wang et al. 2020), for discrete actions."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Categorical

from mylib.core.construction import recorded
from mylib.core.devices import is_traced, sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.core.rng import new_generator
from mylib.data import Batch, to_numpy
from mylib.data.transitions import Transitions
from mylib.losses import cql_gap, crr_weight
from mylib.net.masks import features_and_mask, features_of, mask_of, masked
from mylib.optim import Loss, Objective
from mylib.policy.parts.alias import Alias
from mylib.policy.parts.choices import as_indices, at_actions, info_of
from mylib.policy.parts.target import Target, target_copy
from mylib.policy.replay import ReplayPolicy


@stock
@recorded
class DiscreteCRRPolicy(ReplayPolicy):
    """Imitates the data's actions, the more so the better a critic finds them.

    Args:
        actor: gives logits [B, A] and a state.
        critic: gives the values [B, A] alone. `optim` trains both.
        policy_improvement_mode: with `ratio_upper_bound` and `beta`, see `losses.crr_weight`.
        min_q_weight: the weight of CQL's term on the critic.
        target_update_freq: updates between copies to the target networks; 0 means none are used.
        deterministic_eval: in eval mode, take the likeliest action in place of drawing one.
    """

    _iter = Alias("_update_count")
    _stored_keys = {"optim": "optim", "rng": "_rng"}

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
        super().__init__(discount_factor, 1, reward_normalization, **kwargs)
        if (mode := policy_improvement_mode) not in ("exp", "binary", "all"):
            raise UsageError(f"policy_improvement_mode is exp, binary or all, not {mode!r}")
        if not beta > 0:
            raise UsageError(f"beta must be above 0, got {beta}")
        self.actor, self.critic, self.optim = actor, critic, optim
        # Without target networks these are the trained ones, so that the state_dict has both names.
        self.actor_old, self.critic_old = actor, critic
        if target_update_freq > 0:
            self.actor_old, self.critic_old = target_copy(actor), target_copy(critic)
        self._freq = target_update_freq
        self._policy_improvement_mode, self._beta = mode, beta
        self._ratio_upper_bound, self._min_q_weight = ratio_upper_bound, min_q_weight
        self._deterministic_eval = deterministic_eval
        self._rng = new_generator()

    def sync_weight(self) -> None:
        """Copy both networks to their targets."""
        for target in self._followers():
            target.follow(self.soft_update)

    def forward(self, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        """The actor's `logits` and `state`, their distribution `dist`, and an `act` from it."""
        logits, state = _logits(self.actor, batch, "obs", state)
        scores = to_numpy(logits)
        if self.training or not self._deterministic_eval:
            scores = scores + self._rng.gumbel(size=scores.shape)
        dist = Categorical(logits=logits, validate_args=not is_traced())
        return Batch(logits=logits, act=scores.argmax(1), state=state, dist=dist)

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        if self._deterministic_eval and not self.training:
            return np.zeros(len(act))
        return to_numpy(at_actions(result.dist.logits, act))

    def take_likeliest_actions(self) -> None:
        self._deterministic_eval = True

    def next_value_of(self, t: Transitions) -> Tensor:
        logits, _ = _logits(self.actor_old, t.following(), "obs_next")
        return (logits.softmax(1) * self.critic_old(features_of(t.obs_next))).sum(1)

    def loss_of(self, t: Transitions) -> Loss:
        q = self.critic(features_of(t.obs))
        log_pi, taken = (
            _logits(self.actor, t.batch(), "obs")[0].log_softmax(1),
            at_actions(q, t.act),
        )
        error = sent(t.returns, q.device, q.dtype).flatten() - taken
        advantage = taken - (log_pi.exp() * q).sum(1)
        mode, bound = self._policy_improvement_mode, self._ratio_upper_bound
        actor = -t.mean(crr_weight(advantage, mode, self._beta, bound) * at_actions(log_pi, t.act))
        critic = t.mean(error.square()) / 2
        cql = t.mean(cql_gap(masked(q, mask_of(t.obs)), as_indices(t.act, q)))
        figures = {"loss/actor": actor, "loss/critic": critic, "loss/cql": cql}
        return Loss(actor + critic + self._min_q_weight * cql, error, figures)

    def list_objectives(self) -> list[Objective]:
        return [Objective("loss", self.loss_of, self.optim)]

    def _before_steps(self) -> None:
        if self._freq > 0 and self._update_count % self._freq == 0:
            self.sync_weight()

    def _followers(self) -> list[Target]:
        both = [Target(self.actor_old, self.actor), Target(self.critic_old, self.critic)]
        return both if self._freq > 0 else []

    def _require_actions(self, space: spaces.Space[Any]) -> None:
        self.get_action_map().require_discrete(space, type(self).__name__)


def _logits(actor: nn.Module, batch: Batch, key: str, state: Any = None) -> tuple[Tensor, Any]:
    features, mask = features_and_mask(batch, key)
    logits, state = actor(features, state=state, info=info_of(batch))
    return masked(logits, mask), state
