"""An algorithm is a list of objectives, each a loss and the optimiser that lowers it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.optim import Optimizer

from mylib.data.transitions import Transitions


class Loss(NamedTuple):
    """The value of an objective on one batch.

    Attributes:
        value: the number to minimise.
        priority: [B], each row's new priority, such as its TD error.
        figures: more numbers to log.
        passed: what the later objectives of the same update find in `extras`.
    """

    value: Tensor
    priority: Tensor | None = None
    figures: dict[str, Tensor] = {}
    passed: dict[str, Tensor] = {}


class Objective(NamedTuple):
    """One optimiser step of an update.

    Attributes:
        name: under which the loss is logged.
        loss: finds it for a batch.
        optim: takes the step.
        every: the step is taken in one of this many updates.
        first: the number of the first of those, from 0.
        own_only: skip the gradients of weights that `optim` does not hold.
        max_norm: the longest gradient.
        each_group: apply that to each of the optimiser's groups by itself.
        ends_passes: given a minibatch's figures, whether to take no more steps on this rollout.
    """

    name: str
    loss: Callable[[Transitions], Loss]
    optim: Optimizer
    every: int = 1
    own_only: bool = False
    max_norm: float | None = None
    each_group: bool = False
    ends_passes: Callable[[dict[str, Any]], bool] | None = None
    first: int = 0

    def figures_of(self, loss: Loss) -> dict[str, Tensor]:
        return {self.name: loss.value, **loss.figures}
