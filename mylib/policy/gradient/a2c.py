"""Advantage actor-critic (Mnih et al. 2016), with GAE (Schulman et al. 2016)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch, ReplayBuffer, minibatches, to_numpy, tree
from mylib.data.batch import wrap
from mylib.data.minibatches import Minibatches
from mylib.data.transitions import Transitions, require_next
from mylib.engine.plans import ActingForm, GradientForm
from mylib.net.common import ActorCritic
from mylib.net.masks import features_of
from mylib.net.memory import Stretches
from mylib.optim import Loss, Objective
from mylib.policy.gradient.pg import PGPolicy
from mylib.policy.parts.advantages import Advantages, continued, explained_variance, repeated_next
from mylib.policy.parts.distributions import log_prob
from mylib.policy.parts.memories import has_memory, stored_states
from mylib.policy.parts.rewards import drawn_bonus


@stock
@recorded
class A2CPolicy(PGPolicy):
    """`PGPolicy` with a critic, whose values turn returns into advantages.

    Other arguments are those of `PGPolicy`, but `reward_normalization` here divides the critic's
    targets by their running deviation.

    Args:
        critic: `critic(obs)` gives values [B, 1].
        vf_coef, ent_coef: the weights of the critic's squared error and of the entropy.
        max_grad_norm: the longest gradient.
        max_batchsize: the most rows to value at once.
        clip_apart: apply `max_grad_norm` to each of the optimiser's groups by itself.
        truncation_is_terminal: give no value to a state in which time ran out.
        bonus_discount: if given, the critic gives [B, 2]. Its second value is that of the bonus
            alone, at this discount, and runs on across episodes.
        head_weights: of those two heads' advantages, by default 2 and 1.
        sequence_length: the most steps that a `Memory` is trained through. By default, an env's
            whole share of the rollout, if that fits in a minibatch.

    Examples:
        >>> actor = discrete.Actor(Net(4, hidden_sizes=[64]), 2, softmax_output=False)
        >>> critic = discrete.Critic(Net(4, hidden_sizes=[64]))
        >>> optim = torch.optim.RMSprop(ActorCritic(actor, critic).parameters(), lr=7e-4)
        >>> policy = A2CPolicy(actor, critic, optim, action_space=gym.spaces.Discrete(2))
        >>> len(policy(Batch(obs=torch.zeros(5, 4), info={})).act)
        5
    """

    _learned_fields: tuple[str, ...] = ("returns", "adv")
    _trains_memory = True

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        optim: torch.optim.Optimizer,
        dist_fn: Callable[..., Any] | None = None,
        vf_coef: float = 0.5,
        ent_coef: float = 0.01,
        max_grad_norm: float | None = None,
        gae_lambda: float = 0.95,
        max_batchsize: int = 256,
        *,
        clip_apart: bool = False,
        truncation_is_terminal: bool = False,
        bonus_discount: float | None = None,
        head_weights: tuple[float, float] | None = None,
        sequence_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(actor, optim, dist_fn, **kwargs)
        if not (0 <= gae_lambda <= 1 and 0 <= (bonus_discount or 0) <= 1):
            raise UsageError("gae_lambda and bonus_discount must be from 0 to 1")
        if bonus_discount is not None and self._bonus is None:
            raise UsageError(
                "a second value head is for a bonus: give bonus=, or no bonus_discount"
            )
        if sequence_length is not None and sequence_length < 1:
            raise UsageError(f"sequence_length must be at least 1, got {sequence_length}")
        if head_weights is not None and bonus_discount is None:
            raise UsageError("head_weights weighs two value heads: give bonus_discount too")
        if not (max_grad_norm or 0) >= 0:
            raise UsageError(f"max_grad_norm must be above 0, or None, got {max_grad_norm}")
        if clip_apart and not max_grad_norm:
            raise UsageError("clip_apart says how max_grad_norm is applied: give that too")
        self.critic = critic
        self._actor_critic = ActorCritic(actor, critic)
        self._recurrent = has_memory(actor, critic)
        if sequence_length is not None and not self._recurrent:
            raise UsageError("sequence_length is for networks that share a Memory")
        # Subclasses written for Tianshou use these names.
        self._weight_vf, self._weight_ent, self._grad_norm = vf_coef, ent_coef, max_grad_norm
        self._lambda, self._batch = gae_lambda, max_batchsize
        self._clip_apart = clip_apart
        self._truncation_is_terminal = truncation_is_terminal
        self._bonus_discount, self._head_weights = bonus_discount, head_weights or (2.0, 1.0)
        self._sequence_length, self._steps_per_env = sequence_length, 1

    def forward(self, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        result = super().forward(batch, state, **kwargs)
        if self._recurrent and result.state is not None:  # a collector stores only the one after
            before = torch.zeros_like(result.state) if state is None else state
            result.policy = Batch(state_before=before)
        return result

    def loss_of(self, t: Transitions) -> Loss:
        dist, values = self._dist_and_values(t)
        actor = -(log_prob(dist, t.act) * t.extras["adv"]).mean()
        errors = (values.view_as(t.returns) - t.returns).square()
        return self._total("loss/actor", actor, errors, dist)

    def list_objectives(self) -> list[Objective]:
        limit, apart = self._grad_norm, self._clip_apart
        return [Objective("loss", self.loss_of, self.optim, max_norm=limit, each_group=apart)]

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        self._scale_rewards(batch, buffer, indices)
        return self._compute_returns(batch, buffer, indices)

    def learn(  # type: ignore[override]
        self, batch: Batch, batch_size: int, repeat: int, **kwargs: Any
    ) -> dict[str, Any]:
        result = super().learn(batch, batch_size, repeat, **kwargs)
        if "v_s" in batch:
            values, targets = (to_numpy(batch[key]) for key in ("v_s", "returns"))
            result["explained_variance"] = explained_variance(values, targets)
        return result

    def _learning_form(self) -> GradientForm:
        return GradientForm(
            written_for=A2CPolicy,
            actor=self.actor,
            critic=self.critic,
            optim=self.optim,
            normalizer=self._obs_moments,
            action_space=self.action_space,
            dist_fn=self.dist_fn,
            max_norm=self._grad_norm,
            each_group=self._clip_apart,
            value_weight=self._weight_vf,
            entropy_weight=self._weight_ent,
        )

    def _acting_form(self) -> ActingForm:
        return super()._acting_form()._replace(written_for=A2CPolicy)

    def _compute_returns(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        """Set `v_s`, `returns`, `adv` and, unless it is known, `logp_old`."""
        follows = continued(buffer, indices)
        env = indices // (buffer.maxsize // buffer.buffer_num)
        self._steps_per_env = -(-len(env) // len(np.unique(env)))
        after = None
        if self._recurrent:
            batch.state, after = stored_states(buffer, indices)
        with self.acting():
            v_s, logp, next_values = self._evaluate_rollout(batch, follows, after)
        if self._recurrent:
            batch.starts = ~np.roll(follows, 1)
        scale = np.sqrt(self.ret_rms.var + self._eps) if self._rew_norm else 1.0
        values = to_numpy(v_s).astype(float) * scale
        advantages = Advantages(
            partial(self.compute_episodic_return, batch, buffer, indices),
            self._gamma,
            self._lambda,
            self._truncation_is_terminal,
            self._bonus_discount,
        )
        per_head = advantages.of(batch, env, values, next_values * scale)
        adv = per_head[:, 0] if self._bonus_discount is None else per_head @ self._head_weights
        returns = per_head + values
        if self._rew_norm:
            self.ret_rms.update(returns)
        batch.v_s, batch.adv = v_s.squeeze(1), sent(adv, v_s.device, v_s.dtype)
        batch.returns = sent(returns / scale, v_s.device, v_s.dtype).squeeze(1)
        vars(batch).setdefault("logp_old", logp)
        return batch

    @torch.no_grad()
    def _evaluate_rollout(
        self, batch: Batch, follows: np.ndarray, after: Any
    ) -> tuple[Tensor, Tensor, np.ndarray]:
        """Each row's values [N, heads], its action's log probability, and its next values.

        A `Memory` takes each step from the state that it was played from, or from that `after`.
        """
        require_next(batch.obs_next)
        rows, values, logps = self._rows(batch), [], []
        rows.pop("starts", None)
        evaluate = self._engine.shared(self, self._dist_and_values)
        for part in minibatches.in_order(rows, self._batch):
            dist, value = evaluate(Transitions.of(part))
            values.append(value)
            logps.append(log_prob(dist, part.act))
        v_s = torch.cat(values)
        next_values = np.roll(to_numpy(v_s).astype(float), -1, 0)
        unseen = np.flatnonzero(~repeated_next(batch, follows))
        for index in np.split(unseen, range(self._batch, len(unseen), self._batch)):
            obs, state = tree.take(batch.obs_next, index), None if after is None else after[index]
            next_values[index] = to_numpy(self._values(wrap(obs), state))
        return v_s, torch.cat(logps), next_values

    def _minibatches(self, rows: Batch, size: int) -> Minibatches:
        if not self._recurrent:
            return super()._minibatches(rows, size)
        length = min(self._sequence_length or size, self._steps_per_env, size)
        return minibatches.shuffled_stretches(rows, size, length, self._draws.learning)

    def _dist_and_values(self, t: Transitions) -> tuple[Any, Tensor]:
        if not self._recurrent:
            return self(t.batch(taken=t.act)).dist, self._values(t.obs)
        state = t.extras["state"]
        state = Stretches(state, t.extras["starts"]) if "starts" in t.extras else state
        return self(t.batch(taken=t.act), state).dist, self._values(t.obs, state)

    def _values(self, obs: Any, state: Any = None) -> Tensor:
        """[B, heads]."""
        features = self._normalized(features_of(obs))
        values = self.critic(features) if state is None else self.critic(features, state=state)
        heads = 1 if self._bonus_discount is None else 2
        if values.numel() != len(values) * heads:
            raise UsageError(
                f"the critic must give [batch, {heads}], but gave {list(values.shape)}"
            )
        return values if values.ndim == 2 else values.reshape(-1, heads)

    def _total(self, name: str, actor: Tensor, errors: Tensor, dist: Any) -> Loss:
        """Value errors and entropies are summed within a row, and averaged over rows."""
        critic = errors.sum() / len(errors)
        with torch.set_grad_enabled(torch.is_grad_enabled() and self._weight_ent != 0):
            entropy = dist.entropy().sum() / len(errors)
        total = actor.add(critic, alpha=self._weight_vf).sub(entropy, alpha=self._weight_ent)
        return Loss(total, figures={name: actor, "loss/vf": critic, "loss/ent": entropy})

    def _add_bonus(
        self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray
    ) -> tuple[ReplayBuffer, dict[str, float]]:
        if self._bonus_discount is None:
            return super()._add_bonus(batch, buffer, indices)
        assert self._bonus is not None
        batch.bonus_rew, means = drawn_bonus(self._bonus, buffer, indices)
        return buffer, means
