"""Critics, of continuous actions or of discrete ones."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.data.transitions import Transitions
from mylib.net.masks import features_of
from mylib.optim import Loss, Objective
from mylib.policy.parts.choices import at_actions


class Critic(NamedTuple):
    name: str
    net: nn.Module  # `net(obs, act)` gives values [B, 1]
    target: nn.Module
    optim: Optimizer


class Critics(tuple[Critic, ...]):
    """Each learns the same returns. The lowest of their values is the one to trust."""

    def objectives(self) -> list[Objective]:
        return [Objective(f"loss/{one.name}", partial(_loss, one.net), one.optim) for one in self]

    def least(self, obs: Any, act: Tensor) -> Tensor:
        """[B]."""
        return reduce(torch.minimum, [one.net(obs, act).flatten() for one in self])

    def least_target(self, obs: Any, act: Tensor) -> Tensor:
        return reduce(torch.minimum, [one.target(obs, act).flatten() for one in self])


class DiscreteCritics(Critics):
    """Here `net(obs)` gives the values [B, A] of every action."""

    def objectives(self) -> list[Objective]:
        losses = [partial(_loss, partial(_value_of_taken, one.net)) for one in self]
        return [Objective(f"loss/{one.name}", loss, one.optim) for one, loss in zip(self, losses)]

    def least_of_all(self, obs: Any, of_targets: bool) -> Tensor:
        """[B, A]."""
        nets = [one.target if of_targets else one.net for one in self]
        return reduce(torch.minimum, [net(features_of(obs)) for net in nets])

    def least_target(self, obs: Any, act: Any) -> Tensor:
        return at_actions(self.least_of_all(obs, of_targets=True), act)


def _value_of_taken(net: nn.Module, obs: Any, act: Any) -> Tensor:
    return at_actions(net(features_of(obs)), act)


def _loss(value_of: Callable[[Any, Any], Tensor], t: Transitions) -> Loss:
    error = value_of(t.obs, t.act).flatten() - t.returns.flatten()
    return Loss(t.mean(error.square()), priority=error)
