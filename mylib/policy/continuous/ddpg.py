"""Deep deterministic policy gradients (Lillicrap et al. 2016)."""

import copy
from functools import reduce
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.errors import UsageError
from mylib.core.overrides import is_stock, stock
from mylib.data import Batch, ReplayBuffer
from mylib.data.batch import wrap
from mylib.exploration import BaseNoise, GaussianNoise
from mylib.net.optimize import Report, descend, weighted_mean
from mylib.policy.base import BasePolicy
from mylib.policy.choices import info_of
from mylib.policy.staging import compiled, placed
from mylib.policy.targets import check_target_settings, read_next

Noise = BaseNoise | Literal["default"] | None


@stock
class DDPGPolicy(BasePolicy):
    """A critic learns Q(s, a) from n-step targets, and an actor climbs it.

    The actor's actions, which the buffer stores, run from -1 to 1. Given `action_space=`, they
    are clipped to that range and scaled to the env's.

    Args:
        actor: `actor(obs, state=, info=)` gives actions [B, D] and a state.
        critic: `critic(obs, act)` gives values [B, 1].
        tau: the fraction of the way that an update moves the target networks.
        exploration_noise: added by a collector that explores; by default, Gaussian of σ 0.1.
        estimation_step: the n of the n-step targets.
    """

    _critics: tuple[str, ...] = ("critic",)
    _target_networks: tuple[str, ...] = ("actor_old", "critic_old")
    _can_compile = True
    actor: nn.Module
    actor_optim: Optimizer

    def __init__(
        self,
        actor: nn.Module | None,
        actor_optim: Optimizer | None,
        critic: nn.Module | None,
        critic_optim: Optimizer | None,
        tau: float = 0.005,
        gamma: float = 0.99,
        exploration_noise: Noise = "default",
        reward_normalization: bool = False,
        estimation_step: int = 1,
        action_scaling: bool | None = None,
        action_bound_method: str | None = None,
        **kwargs: Any,
    ) -> None:
        if action_scaling is None:  # a squashed actor cannot reach all of an unbounded space
            action_scaling = kwargs.get("action_space") is not None
        super().__init__(
            action_scaling=action_scaling, action_bound_method=action_bound_method, **kwargs
        )
        check_target_settings(gamma, estimation_step, reward_normalization, tau)
        if action_bound_method == "tanh":
            raise UsageError("action_bound_method='tanh' would squash actions twice: use 'clip'")
        if isinstance(exploration_noise, str) and exploration_noise != "default":
            raise UsageError(f"exploration_noise is a BaseNoise or None, not {exploration_noise!r}")
        self._require_space_to_map()
        if self.action_space is not None:
            self._check_action_space(self.action_space)
        self._adopt("actor", actor, actor_optim)
        self._adopt("critic", critic, critic_optim)
        self.tau, self._gamma, self._n_step, self._rew_norm = tau, gamma, estimation_step, False
        is_default = isinstance(exploration_noise, str)  # made now, to follow `np.random.seed`
        self.set_exp_noise(GaussianNoise(sigma=0.1) if is_default else exploration_noise)  # type: ignore[arg-type]

    def set_exp_noise(self, noise: BaseNoise | None) -> None:
        """Set what `exploration_noise` adds. Eval mode uses a copy, to leave training alone."""
        self._noise = noise
        self._test_noise = noise._apart() if isinstance(noise, BaseNoise) else noise

    def sync_weight(self) -> None:
        """Move each target network `tau` of the way to its trained one."""
        for name in self._target_networks:
            self._follow(getattr(self, name), getattr(self, name.removesuffix("_old")), self.tau)

    def forward(
        self, batch: Batch, state: Any = None, model: str = "actor", input: str = "obs", **_: Any
    ) -> Batch:
        """The `act` of the network `model`, without noise, and its new `state`."""
        act, state = getattr(self, model)(batch[input], state=state, info=info_of(batch))
        return wrap({"act": self._shaped(act), "state": state})

    def exploration_noise(self, act: Any, batch: Batch) -> Any:
        noise = self._noise if self.training else self._test_noise
        if noise is None or not isinstance(act, np.ndarray):
            return act
        return (act + noise(act.shape)).astype(act.dtype)

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        return self.compute_nstep_return(
            batch, buffer, indices, self._target_q, self._gamma, self._n_step
        )

    def learn(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        rows = placed(self, batch, "obs", "act", "weight")
        errors, reports = [], []
        for name in self._critics:
            loss, error = compiled(self, self._critic_loss)(getattr(self, name), rows)
            errors.append(error)
            reports.append(descend(getattr(self, f"{name}_optim"), {f"loss/{name}": loss}, batch))
        batch.weight = sum(errors) / len(errors)
        reports += self._improve_actor(rows)
        return {name: value for report in reports for name, value in report().items()}

    def _adopt(self, name: str, net: nn.Module | None, optim: Optimizer | None) -> None:
        if net is not None:
            setattr(self, name, net)
            setattr(self, f"{name}_optim", optim)
            if f"{name}_old" in self._target_networks:
                setattr(self, f"{name}_old", copy.deepcopy(net).eval())

    def _shaped(self, act: Tensor) -> Tensor:
        """As the space's own samples are, so that the buffer holds random actions alike."""
        shape = getattr(self.action_space, "shape", None)
        if shape is not None and act.shape[1:] != shape and act.shape[1:].numel() == np.prod(shape):
            return act.reshape(act.shape[0], *shape)
        return act

    def _critic_loss(self, critic: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        error = critic(batch.obs, batch.act).flatten() - batch.returns.flatten()
        return weighted_mean(error.square(), batch), error.detach()

    def _improve_actor(self, batch: Batch) -> list[Report]:
        """The part of an update that follows the critics' steps."""
        loss = compiled(self, self._actor_loss)(batch)
        report = descend(self.actor_optim, {"loss/actor": loss}, batch, own_only=True)
        self.sync_weight()
        return [report]

    def _actor_loss(self, batch: Batch) -> Tensor:
        return -getattr(self, self._critics[0])(batch.obs, self(batch).act).mean()

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        critics = {
            f"loss/{name}": self._critic_loss(getattr(self, name), batch)[0]
            for name in self._critics
        }
        total = torch.stack(list(critics.values())).sum()
        return {"loss": total, **critics, "loss/actor": self._actor_loss(batch)}

    def _target_q(self, buffer: ReplayBuffer, indices: np.ndarray) -> Tensor:
        rows = placed(self, read_next(self, buffer, indices), "obs_next")
        return compiled(self, self._next_value)(rows)

    def _next_value(self, rows: Batch) -> Tensor:
        return self._least_value(rows.obs_next, self._next_action(rows), "_old")

    def _next_action(self, rows: Batch) -> Tensor:
        return self(rows, model="actor_old", input="obs_next").act

    def _least_value(self, obs: Any, act: Tensor, suffix: str = "") -> Tensor:
        """The lowest of the critics' values, or of their targets': [B]."""
        values = (getattr(self, name + suffix)(obs, act).flatten() for name in self._critics)
        return reduce(torch.minimum, values)

    def _check_action_space(self, space: spaces.Space[Any]) -> None:
        if is_stock(self, "map_action") and not isinstance(space, spaces.Box):
            raise UsageError(
                f"{type(self).__name__} needs a task with continuous (Box) actions, "
                f"but this has {space}."
            )
