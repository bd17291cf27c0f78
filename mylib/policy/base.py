"""What every policy has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from mylib.core import state as saved_state
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import has_hooks, is_stock, stock
from mylib.core.stopwatch import Stopwatch
from mylib.data import Batch, ReplayBuffer, to_numpy
from mylib.exploration import Bonus
from mylib.losses import gae
from mylib.net.optimize import descend
from mylib.policy.rewards import with_bonus
from mylib.policy.staging import compiled, placed
from mylib.policy.targets import NStep

#: Torch's layers that, in training mode, draw at random or depend on the rest of the batch.
_UNSTEADY = (
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm),
    *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d, nn.RReLU),
    *(nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout),
    *(nn.FeatureAlphaDropout, nn.RNNBase, nn.MultiheadAttention, nn.modules.lazy.LazyModuleMixin),
)
_AS_GOOD_AS_INFINITE = 1e30
_COUNTED = (spaces.Discrete, spaces.MultiDiscrete)  # from their `start`


@stock
class BasePolicy(ABC, nn.Module):
    """Subclasses write `forward` and `learn`, and usually `process_fn`.

    Args:
        action_scaling: map actions from [-1, 1] to the bounds of a Box `action_space`. With None,
            that is done if the space has bounds.
        action_bound_method: first bound them to [-1, 1], by "clip" or "tanh". With None, they are
            clipped if they are scaled.
        lr_scheduler: stepped once per `update`.
        bonus: `update` adds it to the rewards that it learns from, and trains it too.
    """

    #: Attributes that hold networks which follow the trained one. They stay in eval mode, and do
    #: not act during training.
    _target_networks: tuple[str, ...] = ()

    _acts_with_bonus = False
    _can_compile = False

    def __init__(
        self,
        observation_space: spaces.Space[Any] | None = None,
        action_space: spaces.Space[Any] | None = None,
        action_scaling: bool | None = False,
        action_bound_method: str | None = "",
        lr_scheduler: Any = None,
        *,
        bonus: Bonus | None = None,
    ) -> None:
        super().__init__()
        if action_bound_method not in (None, "", "clip", "tanh"):
            raise UsageError(f"action_bound_method is clip, tanh or '', not {action_bound_method}")
        if isinstance(action_space, list):  # a vector env's: one per env
            action_space = action_space[0]
        if action_scaling is None:
            action_scaling = _has_bounds(action_space)
        if action_bound_method is None:
            action_bound_method = "clip" if action_scaling else ""
        if (
            action_scaling
            and isinstance(action_space, spaces.Box)
            and not _has_bounds(action_space)
        ):
            raise UsageError(f"action_scaling needs finite bounds, which {action_space} lacks")
        self.observation_space = observation_space
        self.action_space = action_space
        self.action_type = "continuous" if isinstance(action_space, spaces.Box) else ""
        if isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            self.action_type = "discrete"
        self.action_scaling = action_scaling
        self.action_bound_method = action_bound_method
        self.lr_scheduler = lr_scheduler
        self._bonus = bonus
        self.updating = False
        self._compiled: set[str] = set()  # the methods that have gone through the compiler
        self._compile_options: dict[str, Any] | None = None
        self._sampling, self._learning = Stopwatch(), Stopwatch()
        self._learning_ahead = Stopwatch()  # on a trainer's helper thread

    @abstractmethod
    def forward(self, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        """Choose `act` for `batch.obs`. The result's `state` comes back on the next step."""

    @abstractmethod
    def learn(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        """Improve on a batch from `process_fn`, and return the numbers to log."""

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        """Add to a sampled batch what `learn` needs from the buffer, such as returns."""
        return batch

    def post_process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> None:
        """Send `batch.weight` to a buffer that keeps priorities."""
        if "weight" in batch and hasattr(buffer, "update_weight"):
            buffer.update_weight(indices, batch.weight)

    def update(
        self, sample_size: int, buffer: ReplayBuffer | None, **kwargs: Any
    ) -> dict[str, Any]:
        """Sample, `process_fn`, `learn`, `post_process_fn`. A size of 0 takes the whole buffer."""
        if buffer is None:
            return {}
        with self._sampling:
            batch, indices = self._draw_batch(sample_size, buffer)
        figures: dict[str, float] = {}
        with self._one_update():
            drawn, rewarded = batch, buffer
            if self._bonus is not None:
                drawn, (rewarded, figures) = Batch(batch), self._add_bonus(batch, buffer, indices)
            batch = self.process_fn(batch, rewarded, indices)
            result = self.learn(batch, **kwargs)
            if self._bonus is not None:
                figures |= self._bonus.learn(drawn)
            self.post_process_fn(batch, buffer, indices)
        return result | figures if figures else result

    def compile_updates(self, **options: Any) -> None:
        """From now on, find targets and losses through `torch.compile`, given these options.

        On a GPU it uses CUDA graphs. The networks are then given tensors, not arrays. A policy
        that finds neither through the library, or that learns from windows, refuses.
        """
        if not self._can_compile:
            raise UsageError(self._cannot_compile())
        self._compile_options = options

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Within the block, batch norm and dropout are in evaluation mode. Exploration stays on.

        A collector plays within it, so that an action never depends on the other envs.
        """
        idle = self._idle_modules()
        nets = [net for name, net in self._modules.items() if net is not None and name not in idle]
        layers = [layer for net in nets for layer in _unsteady_layers(net)]
        for layer in layers:
            layer.training = False
        try:
            yield
        finally:
            for layer in layers:
                layer.training = True

    def exploration_noise(self, act: Any, batch: Batch) -> Any:
        """Perturb actions. Only a collector made with `exploration_noise=True` calls this."""
        return act

    def map_action(self, act: Any) -> Any:
        """From the actions that the policy chooses and the buffer stores to the env's own."""
        space = self.action_space
        if isinstance(space, _COUNTED) and np.count_nonzero(space.start):
            return act + space.start
        if space is None and isinstance(act, np.ndarray) and act.dtype.kind == "f":
            self._require_space_to_map()
        if not (isinstance(space, spaces.Box) and isinstance(act, np.ndarray)):
            return act
        if self.action_bound_method:
            act = np.clip(act, -1, 1) if self.action_bound_method == "clip" else np.tanh(act)
        if not self.action_scaling:
            return act
        low, high = _bounds(space)
        return low + (high - low) * (act + 1) / 2

    def map_action_inverse(self, act: Any) -> Any:
        """Undo `map_action`, so that random actions are stored like the policy's."""
        space = self.action_space
        if isinstance(space, _COUNTED) and np.count_nonzero(space.start):
            return np.asarray(act) - space.start
        if not isinstance(space, spaces.Box):
            return act
        act, tiny = np.asarray(act), np.finfo(np.float32).eps
        if self.action_scaling:
            low, high = _bounds(space)
            act = (act - low) * 2 / np.maximum(high - low, tiny) - 1
        if self.action_bound_method == "tanh":
            act = np.arctanh(np.clip(act, tiny - 1, 1 - tiny))
        return act

    def train(self, mode: bool = True) -> "BasePolicy":
        super().train(mode)
        for name in self._target_networks:
            if name in self._modules:
                getattr(self, name).eval()
        return self

    def get_state(self) -> dict[str, Any]:
        """All that `state_dict` leaves out and training depends on, as plain data.

        That is every attribute, a subclass's too, that is an optimiser, a scheduler, a generator,
        a number, an array or a tensor, or that has a `get_state` of its own.
        """
        return saved_state.gather(self)

    def set_state(self, state: dict[str, Any]) -> None:
        """Take back what `get_state` gave. Weights go through `load_state_dict`."""
        saved_state.scatter(self, state)

    @staticmethod
    def compute_nstep_return(
        batch: Batch,
        buffer: ReplayBuffer,
        indice: np.ndarray,
        target_q_fn: Callable[[ReplayBuffer, np.ndarray], Tensor],
        gamma: float = 0.99,
        n_step: int = 1,
        rew_norm: bool = False,
    ) -> Batch:
        """Set `batch.returns` [B, K] to the n-step targets of the rows `indice`.

        `target_q_fn(buffer, rows)` values the next observation of the rows where the returns
        stop, which is after fewer than `n_step` steps at the end of an episode or of the data.
        """
        if rew_norm:
            raise UsageError("n-step returns do not support reward normalization")
        steps = NStep.read(buffer, np.asarray(indice), gamma, n_step)
        with torch.no_grad():
            batch.returns = steps.targets(target_q_fn(buffer, steps.last))
        if "weight" in batch:
            batch.weight = sent(batch.weight, batch.returns.device, batch.returns.dtype)
        return batch

    @staticmethod
    def compute_episodic_return(
        batch: Batch,
        buffer: ReplayBuffer,
        indices: np.ndarray,
        v_s_: Any = None,
        v_s: Any = None,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The λ-returns and the advantages of rows in time order, such as `buffer.sample(0)`.

        `v_s_` and `v_s` are the values of each row's next and own observation. Without `v_s_`,
        the returns are plain discounted sums, and `gae_lambda` must be 1.
        """
        if v_s_ is None and gae_lambda != 1:
            raise UsageError("without the values v_s_, gae_lambda must be 1")
        following = np.zeros(len(indices)) if v_s_ is None else to_numpy(v_s_).ravel()
        following = np.where(BasePolicy.value_mask(buffer, indices), following, 0)
        values = np.roll(following, 1) if v_s is None else to_numpy(v_s).ravel()
        successors = buffer.next(indices)
        ends = (successors == indices) | (successors != np.roll(indices, -1))
        advantages = gae(batch.rew + gamma * following - values, ends, gamma * gae_lambda)
        return advantages + values, advantages

    @staticmethod
    def value_mask(buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray:
        """Whether each row's next state has a value, as it does after a time limit."""
        return ~buffer.terminated[indices]

    def soft_update(self, tgt: nn.Module, src: nn.Module, tau: float) -> None:
        """Move the parameters of `tgt` the fraction `tau` of the way to those of `src`."""
        with torch.no_grad():
            for target, source in zip(tgt.parameters(), src.parameters(), strict=True):
                target.lerp_(source, tau)

    @contextmanager
    def _one_update(self) -> Iterator[None]:
        vars(self)["updating"] = True  # a module's own `__setattr__` is slow
        if self._compile_options is not None:
            torch.compiler.cudagraph_mark_step_begin()
        try:
            with self._learning:
                yield
        finally:
            vars(self)["updating"] = False
        if self._compile_options is not None and not self._compiled:
            raise UsageError(self._cannot_compile())
        if self.lr_scheduler is not None:
            self.lr_scheduler.step()

    def _cannot_compile(self) -> str:
        name = type(self).__name__
        return f"{name}'s update cannot be compiled: leave out --compile or compile_updates."

    def _require_space_to_map(self) -> None:
        if self.action_space is None and (self.action_scaling or self.action_bound_method):
            raise UsageError(
                "action_scaling and action_bound_method need the env's bounds: give the policy "
                "action_space=env.action_space"
            )

    def _draw_batch(self, size: int, buffer: ReplayBuffer) -> tuple[Batch, np.ndarray]:
        return buffer.sample(size)

    def _add_bonus(
        self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray
    ) -> tuple[ReplayBuffer, dict[str, float]]:
        """Add the bonus to `batch.rew`. Returns a buffer that does likewise, and what to log."""
        assert self._bonus is not None
        return with_bonus(self._bonus, batch, buffer, indices)

    def _annotate(self, rows: Batch, env_ids: np.ndarray, first: np.ndarray) -> None:
        """Called by a collector with each step's rows, to add fields before they are stored."""
        if self._bonus is not None and self.training:
            rows.bonus = self._bonus.on_step(rows, env_ids, first)

    def _descend(self, optim: torch.optim.Optimizer, batch: Batch) -> dict[str, float]:
        """One step down `_losses`, which may leave priorities in `batch.weight`."""
        rows = placed(self, batch, "obs", "act", "weight")
        given = vars(rows).get("weight")
        losses = compiled(self, self._losses)(rows)
        if vars(rows).get("weight") is given:  # importance weights must not pass for priorities
            vars(batch).pop("weight", None)
        elif rows is not batch:
            batch.weight = rows.weight
        return descend(optim, losses, batch)()

    def _follow(self, target: nn.Module, source: nn.Module, tau: float) -> None:
        """`soft_update`, and a plain copy of what is not learned, such as running statistics."""
        self.soft_update(target, source, tau)
        for own, theirs in zip(target.buffers(), source.buffers(), strict=True):
            own.copy_(theirs)

    def _idle_modules(self) -> tuple[str, ...]:
        """The attributes whose weights play no part in acting during training."""
        return self._target_networks + (() if self._acts_with_bonus else ("_bonus",))

    def _extra_inputs(self) -> tuple[str, ...]:
        """The fields besides the observation that the networks may look at. Ours look at none."""
        ours = all(
            is_stock(net, "forward") and not has_hooks(net) for net in self._modules.values()
        )
        return () if ours and not has_hooks(self) else ("info",)

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        """What `learn` reports for a batch from `process_fn`, found without learning from it."""
        raise UsageError(f"{type(self).__name__} cannot give its loss on held-out rows")

    def _check_action_space(self, space: spaces.Space[Any]) -> None:
        """Called by a collector: refuse an env whose actions this policy cannot produce."""

    def _stored_action_space(self, space: spaces.Space[Any]) -> spaces.Space[Any]:
        """Where stored actions lie, if the env's lie in `space`. A file's reader needs to know."""
        if not isinstance(self.action_space, spaces.Box) or not isinstance(space, spaces.Box):
            return space
        if self.action_bound_method == "tanh":
            return spaces.Box(-np.inf, np.inf, space.shape)
        return spaces.Box(-1, 1, space.shape) if self.action_scaling else space

    def _plan_updates(self, buffer: ReplayBuffer, in_flight: int) -> Any:
        """A function that prepares updates to follow `in_flight` others, or None.

        It runs on another thread during those others. It takes their number and batch size, and
        returns functions that each finish one `update` without reading the buffer. Given an
        event too, it leaves to them what it can once that is set.
        """
        return None


def _has_bounds(space: spaces.Space[Any] | None) -> bool:
    """Envs often write the largest float for a bound that they do not have."""
    is_box = isinstance(space, spaces.Box) and space.is_bounded()
    return is_box and max(np.abs(bound).max() for bound in _bounds(space)) < _AS_GOOD_AS_INFINITE


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """As floats, since the distance between two small integers may not fit their type."""
    dtype = np.promote_types(space.dtype, np.float32)
    return space.low.astype(dtype, copy=False), space.high.astype(dtype, copy=False)


def _unsteady_layers(module: nn.Module) -> list[nn.Module]:
    found: list[nn.Module] = []
    if module.training and isinstance(module, _UNSTEADY):
        found.append(module)
    for child in module._modules.values():
        found += _unsteady_layers(child) if child is not None else []
    return found
