"""Critics of continuous actions."""

from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.data.transitions import Transitions
from mylib.optim import Loss, Objective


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


def _loss(net: nn.Module, t: Transitions) -> Loss:
    error = net(t.obs, t.act).flatten() - t.returns.flatten()
    return Loss(t.mean(error.square()), priority=error)
