"""REINFORCE (Williams 1992), and what all policy-gradient methods share."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Categorical

from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import has_hooks, is_stock, stock
from mylib.core.statistics import RunningMeanStd
from mylib.data import Batch, ReplayBuffer
from mylib.data.batch import wrap
from mylib.net.encoders import Encoder
from mylib.net.memory import Memory
from mylib.net.noisy import noisy_layers
from mylib.net.optimize import Report, descend
from mylib.policy.base import BasePolicy
from mylib.policy.choices import features_and_mask, info_of, masked
from mylib.policy.draws import Draws
from mylib.policy.gradient import minibatches
from mylib.policy.gradient.distributions import distribution_for
from mylib.policy.gradient.normalizers import RewardScale, moments_for
from mylib.policy.staging import compiled, device_of, placed
from mylib.policy.targets import check_target_settings


@stock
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

    #: What `_losses` reads of a batch, beside the observation and action.
    _learned_fields: tuple[str, ...] = ("returns",)
    _can_compile = True
    _trains_memory = False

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
        check_target_settings(discount_factor, 1, False, 1)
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
        """The actor's output as `logits`, their `dist`, a drawn `act`, and the new `state`."""
        features, mask = features_and_mask(batch)
        output, after = self.actor(self._normalized(features), state=state, info=info_of(batch))
        dist = self._distribution(output, mask)
        if self._deterministic_eval and not self.training:
            act = self._likeliest(output, dist, mask)
        else:
            act = dist.sample() if self.dist_fn else dist.sample(self._draws.stream(self))
        return wrap({"logits": output, "act": act, "state": after, "dist": dist})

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
        steps = self._descend_all(self._passes(batch, batch_size, repeat))
        return {key: [step[key] for step in steps] for key in steps[0]}

    def post_process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> None:
        """Make the changes that would have spoiled the update's probability ratios."""
        if self._obs_moments is not None:
            self._obs_moments.update(features_and_mask(batch)[0])
        for layer in noisy_layers(self):
            layer.sample(self._draws.stream(self))

    def _descend_all(self, parts: Iterator[Batch]) -> list[dict[str, float]]:
        """A gradient step on each part, and the losses of each step."""
        reports: list[Report] = []
        for part in parts:
            if self._compile_options is not None:  # or each would record a CUDA graph of its own
                self.optim.zero_grad()
                torch.compiler.cudagraph_mark_step_begin()
            losses = compiled(self, self._losses)(part)
            if reports and self._has_moved_too_far(losses):
                break
            reports.append(self._step(losses, part))
        return [report() for report in reports]

    def _passes(self, batch: Batch, batch_size: int, repeat: int) -> Iterator[Batch]:
        rows = self._rows(batch, *self._learned_fields)
        for number in range(repeat):
            if number:
                self._between_passes(batch, rows)
            yield from self._minibatches(rows, batch_size)

    def _between_passes(self, batch: Batch, rows: Batch) -> None:
        """A chance to renew the fields of `rows`."""

    def _minibatches(self, rows: Batch, size: int) -> Iterator[Batch]:
        return minibatches.shuffled(rows, size, self._draws.learning)

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": -(log_prob(self._dist(batch), batch.act) * batch.returns).mean()}

    def _has_moved_too_far(self, losses: dict[str, Any]) -> bool:
        return False

    def _step(self, losses: dict[str, Tensor], batch: Batch) -> Report:
        return descend(self.optim, losses, batch)

    def _rows(self, batch: Batch, *numbers: str, key: str = "obs") -> Batch:
        """What the networks need of a rollout, made ready once for all passes over it."""
        rows = vars(batch) if not self._acts_as_built() else {}
        rows = rows | {name: batch[name] for name in self._extra_inputs() if name in batch}
        features, mask = features_and_mask(placed(self, batch, key), key)
        rows |= {"features": self._normalized(features), "act": sent(batch.act, device_of(self))}
        rows |= {name: sent(batch[name], device_of(self), torch.float32) for name in numbers}
        return wrap(rows | ({} if mask is None else {"mask": mask}))

    def _dist(self, rows: Batch) -> Any:
        """The distribution for some of `_rows`, with no action drawn if that can be helped."""
        if not self._acts_as_built():
            return self(rows).dist
        output, _ = self.actor(rows.features, state=None, info=info_of(rows))
        return self._distribution(output, vars(rows).get("mask"))

    def _acts_as_built(self) -> bool:
        return is_stock(self, "forward") and not has_hooks(self)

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
        return features if self._obs_moments is None else self._obs_moments(features)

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

    def _check_action_space(self, space: spaces.Space[Any]) -> None:
        if self.dist_fn is None and is_stock(self, "map_action") and space != self.action_space:
            raise UsageError(f"The policy was made for {self.action_space}, not for {space}.")


def log_prob(dist: Any, act: Tensor) -> Tensor:
    """[B], whether or not `dist` sums over an action's parts itself."""
    parts = dist.log_prob(act)
    return parts if parts.ndim == 1 else parts.flatten(1).sum(1)
