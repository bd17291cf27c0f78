"""REINFORCE (Williams 1992), and what all policy-gradient methods share."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Categorical

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.core.statistics import RunningMeanStd
from mylib.core.torch_internals import device_of
from mylib.data import Batch, ReplayBuffer, minibatches, to_numpy, tree
from mylib.data.batch import wrap
from mylib.data.minibatches import Minibatches
from mylib.data.transitions import Transitions
from mylib.engine.plans import ActingForm
from mylib.net.encoders import Encoder
from mylib.net.layers.noisy import noisy_layers
from mylib.net.masks import features_and_mask, masked
from mylib.net.memory import Memory
from mylib.net.moments import moments_for
from mylib.net.reuse import call_once
from mylib.optim import Loss, Objective
from mylib.policy.base import BasePolicy
from mylib.policy.parts.choices import (
    info_of,
)
from mylib.policy.parts.distributions import distribution_for, log_prob
from mylib.policy.parts.draws import Draws
from mylib.policy.parts.reward_scale import RewardScale
from mylib.policy.parts.target import require_fractions

_NOT_FOR_NETWORKS = ("rew", "terminated", "truncated", "done", "obs_next", "policy", "weight")


@stock
@recorded
class PGPolicy(BasePolicy):
    """Draws actions from a distribution, and makes those with high returns more likely.

    An observation with the keys `obs` and `mask` feeds `obs` to the networks and limits actions to
    the mask. Noisy layers keep their noise for a rollout and its update.

    Args:
        model: `model(obs, state=, info=)` gives the arguments of `dist_fn`, and a state.
        dist_fn: makes a torch distribution. With None, `action_space` chooses a faster one of ours,
            for which the model gives logits, or `(mu, sigma)` if actions are continuous.
        reward_normalization: standardise returns by their running statistics.
        deterministic_eval: in eval mode, take the likeliest action.
        norm_obs: standardise each Box in `observation_space`, but not classes or masks. The
            statistics move only between an update and the next rollout.
        scale_rewards: divide rewards by the running deviation of their discounted sum.
    """

    #: What the loss reads of a batch, beside the observation and action.
    _learned_fields: tuple[str, ...] = ("returns",)
    _learning_options = ("batch_size", "repeat")
    _trains_memory = False
    _stored_keys = {
        "optim": "optim",
        "return_moments": "ret_rms",
        "reward_scale": "_reward_scale",
        "draws": "_draws",
    }

    def __init__(
        self,
        model: nn.Module,
        optim: torch.optim.Optimizer,
        dist_fn: Callable[..., Any] | None = None,
        discount_factor: float = 0.99,
        reward_normalization: bool = False,
        action_scaling: bool | None = None,
        action_bound_method: str | None = None,
        deterministic_eval: bool = False,
        *,
        norm_obs: bool = False,
        scale_rewards: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            action_scaling=action_scaling, action_bound_method=action_bound_method, **kwargs
        )
        require_fractions(the_discount_factor=discount_factor)
        if dist_fn is None:
            self._own_distribution = distribution_for(self.action_space)
        if dist_fn is None and any(vars(model).get(key) for key in ("softmax", "softmax_output")):
            raise UsageError("without a dist_fn, the actor must give logits: turn its softmax off")
        if deterministic_eval and not self.action_type:
            raise UsageError("deterministic_eval needs action_space=")
        if not self._trains_memory and any(isinstance(part, Memory) for part in model.modules()):
            raise UsageError("only A2CPolicy and PPOPolicy can train a Memory")
        self.actor, self.optim, self.dist_fn = model, optim, dist_fn
        # Subclasses written for Tianshou use these names.
        self._gamma, self._rew_norm, self._eps = discount_factor, reward_normalization, 1e-8
        self._deterministic_eval = deterministic_eval
        self.ret_rms = RunningMeanStd()
        self._obs_moments = moments_for(self.observation_space) if norm_obs else None
        self._reward_scale = RewardScale(discount_factor) if scale_rewards else None
        self._draws = Draws()

    def forward(self, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        """The actor's output as `logits`, their `dist`, a drawn `act`, and the new `state`.

        Rows that are being learned from have the action that was `taken`, and draw none.
        """
        features, mask = features_and_mask(batch)
        output, after = self.actor(self._normalized(features), state=state, info=info_of(batch))
        dist = self._distribution(output, mask)
        if "taken" in batch:
            act = batch.taken
        elif self._deterministic_eval and not self.training:
            act = self._likeliest(output, dist, mask)
        else:
            act = dist.sample() if self.dist_fn else dist.sample(self._draws.stream(self))
        return wrap({"logits": output, "act": act, "state": after, "dist": dist})

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        if self._deterministic_eval and not self.training:
            return np.full(len(act), np.inf if self.action_type == "continuous" else 0.0)
        return to_numpy(log_prob(result.dist, result.act))

    def take_likeliest_actions(self) -> None:
        self._deterministic_eval = True

    def loss_of(self, t: Transitions) -> Loss:
        return Loss(-(log_prob(self(t.batch(taken=t.act)).dist, t.act) * t.returns).mean())

    def list_objectives(self) -> list[Objective]:
        return [Objective("loss", self.loss_of, self.optim)]

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        self._scale_rewards(batch, buffer, indices)
        # With no critic, an episode that was cut off is given the mean return.
        guess = np.full(len(indices), self.ret_rms.mean)
        returns, _ = self.compute_episodic_return(
            batch, buffer, indices, guess, None, self._gamma, 1
        )
        batch.returns = returns
        if self._rew_norm:
            batch.returns = (returns - self.ret_rms.mean) / np.sqrt(self.ret_rms.var + self._eps)
            self.ret_rms.update(returns)
        return batch

    def learn(  # type: ignore[override]
        self, batch: Batch, batch_size: int, repeat: int, **kwargs: Any
    ) -> dict[str, Any]:
        """`repeat` shuffled passes. Returns lists, with an entry for each gradient step."""
        if self._obs_moments is not None:
            self._require_unscaled_inputs()
        steps = self._steps(self._passes(batch, batch_size, repeat))
        return {key: [step[key] for step in steps] for key in steps[0]}

    def post_process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> None:
        """Make the changes that would have spoiled the update's probability ratios."""
        if self._obs_moments is not None:
            self._obs_moments.update(features_and_mask(batch)[0])
        for layer in noisy_layers(self):
            layer.sample(self._draws.stream(self))

    def _acting_form(self) -> ActingForm:
        return ActingForm(
            written_for=PGPolicy,
            methods=("forward", "_normalized", "_distribution", "_likeliest"),
            net=self.actor,
            rule="drawn",
            rng=None
            if self._deterministic_eval and not self.training
            else self._draws.stream(self),
            action_space=self.action_space,
            dist_fn=self.dist_fn,
            normalizer=self._obs_moments,
        )

    def _steps(self, passes: Iterator[Minibatches]) -> list[dict[str, float]]:
        """A step on each minibatch, and its figures."""
        (objective,) = self.list_objectives()
        return self._engine.steps(self, objective, self._learning_form(), passes)

    def _passes(self, batch: Batch, batch_size: int, repeat: int) -> Iterator[Minibatches]:
        rows = self._rows(batch, *self._learned_fields)
        for number in range(repeat):
            if number:
                self._between_passes(batch, rows)
            yield self._minibatches(rows, batch_size)

    def _between_passes(self, batch: Batch, rows: Batch) -> None:
        """A chance to renew the fields of `rows`."""

    def _minibatches(self, rows: Batch, size: int) -> Minibatches:
        return minibatches.shuffled(rows, size, self._draws.learning)

    def _rows(self, batch: Batch, *numbers: str) -> Batch:
        """What the networks need of a rollout, put on their device once for all passes over it."""
        rows = {name: value for name, value in vars(batch).items() if name not in _NOT_FOR_NETWORKS}
        device, placed = device_of(self), self._engine.place(self, Transitions.of(batch))
        rows |= {"obs": placed.obs, "act": sent(placed.act, device)}
        rows |= {name: sent(batch[name], device, torch.float32) for name in numbers}
        return wrap(
            {name: value for name, value in rows.items() if _has_rows(value, len(rows["act"]))}
        )

    def _distribution(self, output: Any, mask: Any) -> Any:
        if self.dist_fn is None:
            return self._own_distribution(output, mask)
        dist = self.dist_fn(*output) if isinstance(output, tuple) else self.dist_fn(output)
        if mask is None:
            return dist
        if not isinstance(dist, Categorical):
            raise UsageError("an action mask needs a dist_fn that gives a Categorical, or none")
        return Categorical(logits=masked(dist.logits, mask))

    def _likeliest(self, output: Any, dist: Any, mask: Any) -> Tensor:
        if self.dist_fn is None:
            return dist.mode
        return output[0] if self.action_type == "continuous" else masked(output, mask).argmax(-1)

    def _normalized(self, features: Any) -> Any:
        return features if self._obs_moments is None else call_once(self._obs_moments, features)

    def _scale_rewards(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> None:
        if not len(indices):
            raise UsageError("cannot learn from an empty buffer; collect some steps first")
        if self._reward_scale is not None:
            batch.rew = self._reward_scale(batch, buffer, indices)

    def _require_unscaled_inputs(self) -> None:
        encoders = (part for part in self.modules() if isinstance(part, Encoder))
        bonus = () if self._bonus is None else set(self._bonus.modules())
        if any(vars(one).get("white", 1) != 1 for one in encoders if one not in bonus):
            raise UsageError(
                "norm_obs standardises bytes, and the encoder would scale them again: "
                "use make_encoder(space, scale_bytes=False)"
            )

    def _require_actions(self, space: spaces.Space[Any]) -> None:
        if self.dist_fn is None and space != self.action_space:
            raise UsageError(f"The policy was made for {self.action_space}, not for {space}.")


def _has_rows(value: Any, count: int) -> bool:
    """A `process_fn` of one's own may have added anything to the batch."""
    leaves = [leaf for _, leaf in tree.leaves(value)]
    return bool(leaves) and all(getattr(leaf, "shape", ())[:1] == (count,) for leaf in leaves)
