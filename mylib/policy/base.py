"""What every policy has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import first_override, stock
from mylib.core.replaced import refuse_overrides
from mylib.core.state import Stateful
from mylib.core.torch_internals import children_of
from mylib.data import Batch, ReplayBuffer, to_numpy
from mylib.data.transitions import look_ahead
from mylib.engine import Chooser, Engine, EngineName, Prepare, UpdateTimes
from mylib.engine.plans import ActingForm, LearningForm, UpdatePlan
from mylib.env.old_spaces import modern
from mylib.exploration import Bonus
from mylib.losses import bootstrapped, gae
from mylib.net.modes import unsteady_layers
from mylib.optim import Objective
from mylib.policy.parts.action_map import ActionMap
from mylib.policy.parts.choices import EpsilonGreedy
from mylib.policy.parts.rewards import with_bonus
from mylib.policy.parts.target import Target
from mylib.policy.parts.units import measure_units


@stock
@recorded
class BasePolicy(Stateful, ABC, nn.Module):
    """Subclasses write `forward` and `learn`, and usually `process_fn`.

    Args:
        action_scaling: map actions from [-1, 1] to the bounds of a Box `action_space`. With None,
            that is done if the space has bounds.
        action_bound_method: first bound them to [-1, 1], by "clip" or "tanh". With None, they are
            clipped if they are scaled.
        lr_scheduler: stepped once per `update`.
        bonus: `update` adds it to the rewards that it learns from, and trains it too.

    Attributes:
        sees_last_step: `forward` needs `last_act`, `last_rew`, `first` and `env_id` in its batch.
        carries_state: its `state` outlives an episode.
    """

    sees_last_step = False
    carries_state = False
    agent_id: Any = 0
    _acts_with_bonus = False
    _learning_options: tuple[str, ...] | None = None  # the keywords that our `learn` reads
    _stored_keys = {"lr_scheduler": "lr_scheduler", "bonus": "_bonus"}
    _passing_attributes: ClassVar[tuple[str, ...]] = ("_units_hold_to", "agent_id")
    _units_hold_to = 0.0  # a buffer's length

    def __init_subclass__(cls, **others: Any) -> None:
        super().__init_subclass__(**others)
        refuse_overrides(cls)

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
        if isinstance(action_space, list):  # a vector env's: one per env
            action_space = action_space[0]
        observation_space, action_space = modern(observation_space), modern(action_space)
        mapping = ActionMap.resolved(action_space, action_scaling, action_bound_method)
        self.action_space, self.action_scaling, self.action_bound_method = mapping
        self.observation_space = observation_space
        self.action_type = "continuous" if isinstance(action_space, spaces.Box) else ""
        if isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            self.action_type = "discrete"
        self.lr_scheduler = lr_scheduler
        self.updating = False
        self._bonus, self._engine = bonus, Engine()

    def set_agent_id(self, agent_id: Any) -> None:
        """Called by a `MultiAgentPolicyManager`, with the agent that this policy plays."""
        self.agent_id = agent_id

    # Acting

    @abstractmethod
    def forward(self, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        """Choose `act` for `batch.obs`. The result's `state` comes back on the next step."""

    def exploration_noise(self, act: Any, batch: Batch) -> Any:
        """Perturb actions. Only a collector made with `exploration_noise=True` calls this."""
        return act

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        """The log probability [B] of having taken `act`, or its log density, or NaN if unknown.

        If you override `forward` or `exploration_noise` and not this, a collector stores NaN.

        Args:
            result: what `forward` gave for `batch`.
            explored: whether its action has just been through `exploration_noise`.
        """
        return np.full(len(act), np.nan)

    def map_action(self, act: Any) -> Any:
        """From the actions that the policy chooses and the buffer stores to the env's own."""
        return act if isinstance(act, Tensor) else self.get_action_map().to_env(act)

    def map_action_inverse(self, act: Any) -> Any:
        """Undo `map_action`, so that random actions are stored like the policy's."""
        return self.get_action_map().from_env(act)

    def get_action_map(self) -> ActionMap:
        return ActionMap(self.action_space, self.action_scaling, self.action_bound_method)

    def check_action_space(self, space: spaces.Space[Any]) -> None:
        """Called by a collector: refuse an env whose actions this policy cannot produce."""
        if not first_override(self, BasePolicy, ["map_action"]):  # one's own may reach any space
            self._require_actions(space)

    def take_likeliest_actions(self) -> None:
        """From now on, draw no action at random in eval mode."""

    def acting_part(self) -> "BasePolicy":
        """This policy or, if it only passes on another's actions, that one."""
        return self

    def epsilon_greedy(self) -> EpsilonGreedy | None:
        """What holds its ε, or that of a policy which it wraps."""
        inner = (one for one in self.modules() if isinstance(one, BasePolicy) and one is not self)
        return next(filter(None, (one.epsilon_greedy() for one in inner)), None)

    def annotate_rows(self, rows: Batch, env_ids: np.ndarray, first: np.ndarray) -> None:
        """Called by a collector with each step's rows, to add fields before they are stored."""
        if self._bonus is not None and self.training:
            rows.bonus = self._bonus.on_step(rows, env_ids, first)

    def resting_modules(self) -> list[nn.Module]:
        """The children whose weights play no part in acting during training."""
        bonus = [] if self._bonus is None or self._acts_with_bonus else [self._bonus]
        return [target.net for target in self._followers()] + bonus

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Within the block, batch norm and dropout are in evaluation mode. Exploration stays on.

        A collector plays within it, so that an action never depends on the other envs.
        """
        resting = self.resting_modules()
        layers = unsteady_layers(net for net in children_of(self).values() if net not in resting)
        for layer in layers:
            layer.training = False
        try:
            yield
        finally:
            for layer in layers:
                layer.training = True

    def quick_chooser(self) -> Chooser | None:
        """What gives the `act` of `forward` for plain observations, if the engine has anything."""
        return self._engine.chooser(self, self._acting_form())

    def train(self, mode: bool = True) -> "BasePolicy":
        super().train(mode)
        for target in self._followers():
            target.net.eval()
        return self

    # Learning

    def update(
        self, sample_size: int, buffer: ReplayBuffer | None, **kwargs: Any
    ) -> dict[str, Any]:
        """Sample, `process_fn`, `learn`, `post_process_fn`. A size of 0 takes the whole buffer."""
        if buffer is None:
            return {}
        if kwargs and (known := self._learning_options) is not None:
            unknown = sorted(kwargs.keys() - known)
            if unknown and not first_override(self, None, ["learn", "update"]):
                raise UsageError(f"{type(self).__name__}.update makes no use of {unknown}")
        self._measure_units(buffer)
        plan = self._update_plan()
        if plan and (made := self._engine.updates(self, plan, buffer, sample_size, 1)):
            (figures,) = made
            return figures
        with self._engine.times.sampling:
            batch, indices = self._draw_batch(sample_size, buffer)
        figures = {}
        with self.one_update():
            drawn, rewarded = batch, buffer
            if self._bonus is not None:
                drawn, (rewarded, figures) = Batch(batch), self._add_bonus(batch, buffer, indices)
            batch = self.process_fn(batch, rewarded, indices)
            result = self.learn(batch, **kwargs)
            if self._bonus is not None:
                figures |= self._bonus.learn(drawn)
            self.post_process_fn(batch, buffer, indices)
        return result | figures if figures else result

    def update_round(
        self, count: int, sample_size: int, buffer: ReplayBuffer
    ) -> Iterable[dict[str, Any]]:
        """What `count` calls of `update` give. Go through it all, or some may not be made."""
        if not count:
            return []
        self._measure_units(buffer)
        plan = self._update_plan()
        made = self._engine.updates(self, plan, buffer, sample_size, count) if plan else None
        return made or (self.update(sample_size, buffer) for _ in range(count))

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        """Add to a sampled batch what `learn` needs from the buffer, such as returns."""
        return batch

    @abstractmethod
    def learn(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        """Improve on a batch from `process_fn`, and return the numbers to log."""

    def post_process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> None:
        """Send `batch.weight` to a buffer that keeps priorities."""
        if "weight" in batch and hasattr(buffer, "update_weight"):
            buffer.update_weight(indices, batch.weight)

    def list_objectives(self) -> list[Objective]:
        """The optimiser steps that the library's `learn` takes, in order."""
        return []

    def held_out_losses(self, buffer: ReplayBuffer, indices: np.ndarray) -> dict[str, float]:
        """What `learn` would report for these rows, found without learning from them."""
        raise UsageError(f"{type(self).__name__} cannot give its loss on held-out rows")

    def priorities_of(self, buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray | None:
        """The priorities that `update` would give these rows, or None if only it can tell."""
        return None

    def reset_targets(self) -> None:
        """Make each target network, and any average of the weights, a copy of what it follows."""
        for target in self._followers():
            target._replace(tau=1.0).follow(self.soft_update)

    @property
    def exploration_bonus(self) -> Bonus | None:
        return self._bonus

    @contextmanager
    def one_update(self) -> Iterator[None]:
        """Surrounds an update: sets `updating`, counts its time and steps the scheduler."""
        engine = self._engine
        vars(self)["updating"] = True  # a module's own `__setattr__` is slow
        try:
            with engine.one_update(self):
                yield
        finally:
            vars(self)["updating"] = False
        if self.lr_scheduler is not None:
            self.lr_scheduler.step()

    # Speed

    def use_engine(self, name: EngineName) -> None:
        """With "plain", every update runs the policy's own methods. The default is "auto"."""
        self._engine.choose(name)

    def describe_engine(self) -> str:
        """Which code will make the updates and, unless it is the compiled engine, why."""
        plan, has_steps = self._update_plan(), bool(self.list_objectives())
        return self._engine.describe(self, plan, self._learning_form(), has_steps)

    def compile_updates(self, **options: Any) -> None:
        """From now on, find targets and losses through `torch.compile`, given these options.

        On a GPU it uses CUDA graphs. The networks are then given tensors, not arrays. A policy
        that finds neither through the library, or that learns from windows, refuses.
        """
        self._engine.compile(self, options, can=bool(self.list_objectives()))

    def plan_ahead(self, buffer: ReplayBuffer, in_flight: int) -> Prepare | None:
        """If another thread can prepare the updates that follow `in_flight` others, how to."""
        self._measure_units(buffer)
        plan = self._update_plan()
        return None if plan is None else self._engine.draw_ahead(self, plan, buffer, in_flight)

    @property
    def update_times(self) -> UpdateTimes:
        return self._engine.times

    # For subclasses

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
        last, reward, discount = look_ahead(buffer, np.asarray(indice), n_step, gamma)
        with torch.no_grad():
            batch.returns = bootstrapped(reward, discount, target_q_fn(buffer, last))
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
        return ~buffer.as_drawn().terminated[indices]

    def soft_update(self, tgt: nn.Module, src: nn.Module, tau: float) -> None:
        """Move the parameters of `tgt` the fraction `tau` of the way to those of `src`."""
        with torch.no_grad():
            for target, source in zip(tgt.parameters(), src.parameters(), strict=True):
                target.lerp_(source, tau)

    def _measure_units(self, buffer: ReplayBuffer) -> None:
        if len(buffer) > self._units_hold_to:
            self._units_hold_to = measure_units(self, buffer)

    def _followers(self) -> list[Target]:
        """The networks that follow trained ones."""
        return []

    def _require_actions(self, space: spaces.Space[Any]) -> None:
        """Raise unless the library's `map_action` takes this policy's actions into `space`."""

    def _update_plan(self) -> UpdatePlan | None:
        return None

    def _learning_form(self) -> LearningForm | None:
        return None

    def _acting_form(self) -> ActingForm | None:
        return None

    def _draw_batch(self, size: int, buffer: ReplayBuffer) -> tuple[Batch, np.ndarray]:
        return buffer.sample(size)

    def _add_bonus(
        self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray
    ) -> tuple[ReplayBuffer, dict[str, float]]:
        """Add the bonus to `batch.rew`. Returns a buffer that does likewise, and what to log."""
        assert self._bonus is not None
        return with_bonus(self._bonus, batch, buffer, indices)
