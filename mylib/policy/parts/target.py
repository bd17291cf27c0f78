"""A network that follows a trained one."""

import copy
from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from mylib.core.errors import UsageError


class Target(NamedTuple):
    """`net` moves the fraction `tau` of the way to `source`. It stays in eval mode."""

    net: nn.Module
    source: nn.Module
    tau: float = 1.0

    def follow(self, soft_update: Callable[[nn.Module, nn.Module, float], None]) -> None:
        """What is not learned, such as running statistics, is always copied whole."""
        if self.tau == 1:
            self.net.load_state_dict(self.source.state_dict())
            return
        soft_update(self.net, self.source, self.tau)
        for own, theirs in zip(self.net.buffers(), self.source.buffers(), strict=True):
            own.copy_(theirs)


def target_copy(net: nn.Module) -> nn.Module:
    return copy.deepcopy(net).eval()


def require_fractions(**numbers: float) -> None:
    for name, number in numbers.items():
        if not 0 <= number <= 1:
            raise UsageError(f"{name.replace('_', ' ')} must be from 0 to 1, got {number}")
