"""What the actor-critics for continuous actions share."""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import still_describes, stock
from mylib.core.torch_internals import children_of
from mylib.data import Batch, to_numpy
from mylib.data.batch import wrap
from mylib.engine.plans import ActingForm
from mylib.exploration import BaseNoise, GaussianNoise
from mylib.policy.parts.choices import info_of
from mylib.policy.parts.critics import Critic, Critics
from mylib.policy.parts.target import Target, require_fractions, target_copy
from mylib.policy.replay import ReplayPolicy

Noise = BaseNoise | Literal["default"] | None


@stock
@recorded
class ContinuousPolicy(ReplayPolicy):
    """An actor with noise on its actions, and critics with targets. See `DDPGPolicy`."""

    actor: nn.Module
    actor_optim: Optimizer
    _stored_keys = {"actor_optim": "actor_optim", "noise": "_noise", "test_noise": "_test_noise"}
    _optional_keys = ("noise", "test_noise")

    def __init__(
        self,
        tau: float,
        exploration_noise: Noise,
        action_scaling: bool | None = None,
        action_bound_method: str | None = None,
        **kwargs: Any,
    ) -> None:
        if action_scaling is None:  # a squashed actor cannot reach all of an unbounded space
            action_scaling = not isinstance(kwargs.get("action_space"), spaces.Discrete | None)
        super().__init__(
            action_scaling=action_scaling, action_bound_method=action_bound_method, **kwargs
        )
        require_fractions(tau=tau)
        if action_bound_method == "tanh":
            raise UsageError("action_bound_method='tanh' would squash actions twice: use 'clip'")
        self.get_action_map().require_space()
        if self.action_space is not None:
            self.check_action_space(self.action_space)
        if isinstance(exploration_noise, str):
            if exploration_noise != "default":
                raise UsageError(f"exploration_noise is a BaseNoise, not {exploration_noise!r}")
            exploration_noise = GaussianNoise(sigma=0.1)  # made now, to follow `np.random.seed`
        self.tau = tau
        self.set_exp_noise(exploration_noise)

    def forward(
        self, batch: Batch, state: Any = None, model: str = "actor", input: str = "obs", **_: Any
    ) -> Batch:
        """The `act` of the network `model`, without noise, and its new `state`."""
        act, state = getattr(self, model)(batch[input], state=state, info=info_of(batch))
        return wrap({"act": self._shaped(act), "state": state})

    def set_exp_noise(self, noise: BaseNoise | None) -> None:
        """Set what `exploration_noise` adds. Eval mode uses a copy, to leave training alone."""
        self._noise = noise
        self._test_noise = noise.copy_apart() if isinstance(noise, BaseNoise) else noise

    def exploration_noise(self, act: Any, batch: Batch) -> Any:
        noise = self._noise if self.training else self._test_noise
        if noise is None or not isinstance(act, np.ndarray):
            return act
        return (act + noise(act.shape)).astype(act.dtype)

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        """The density of the noise. Without any, it is infinite."""
        noise = self._noise if self.training else self._test_noise
        if noise is None or not explored:
            return np.full(len(act), np.inf)
        if not (
            isinstance(noise, BaseNoise) and still_describes(noise, "log_density", ["__call__"])
        ):
            return super().log_prob_of(act, result, batch, explored)
        return noise.log_density(act - to_numpy(result.act))

    def sync_weight(self) -> None:
        """Move each target network `tau` of the way to its trained one."""
        for target in self._followers():
            target.follow(self.soft_update)

    @abstractmethod
    def _critic_set(self) -> Critics: ...

    def _followers(self) -> list[Target]:
        return [Target(one.target, one.net, self.tau) for one in self._critic_set()]

    def _after_steps(self) -> None:
        self.sync_weight()

    def _acting_form(self) -> ActingForm:
        methods, actor = ("forward", "_shaped"), children_of(self).get("actor")
        return ActingForm(ContinuousPolicy, methods, actor, "point", None, self.action_space)

    def _shaped(self, act: Tensor) -> Tensor:
        """As the space's own samples are, so that the buffer holds random actions alike."""
        shape = getattr(self.action_space, "shape", None)
        if shape is not None and act.shape[1:] != shape and act.shape[1:].numel() == np.prod(shape):
            return act.reshape(act.shape[0], *shape)
        return act

    def _require_actions(self, space: spaces.Space[Any]) -> None:
        if not isinstance(space, spaces.Box):
            raise UsageError(
                f"{type(self).__name__} needs a task with continuous (Box) actions, "
                f"but this has {space}."
            )


@stock
class TwinCriticPolicy(ContinuousPolicy):
    """One that has two critics, under the names that Tianshou gives them."""

    _stored_keys = {"critic1_optim": "critic1_optim", "critic2_optim": "critic2_optim"}

    def _adopt_critics(
        self, critic1: nn.Module, optim1: Optimizer, critic2: nn.Module, optim2: Optimizer
    ) -> None:
        self.critic1, self.critic1_old, self.critic1_optim = critic1, target_copy(critic1), optim1
        self.critic2, self.critic2_old, self.critic2_optim = critic2, target_copy(critic2), optim2

    def _critic_set(self) -> Critics:
        first = Critic("critic1", self.critic1, self.critic1_old, self.critic1_optim)
        second = Critic("critic2", self.critic2, self.critic2_old, self.critic2_optim)
        return Critics((first, second))
