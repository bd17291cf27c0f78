"""What the steps share: a drawn batch, a target that follows, and the figures of each turn."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mylib.engine.cpu.inputs import Observations
from mylib.engine.cpu.kernels import elementwise, optimizers
from mylib.engine.cpu.kernels.calling import Array
from mylib.engine.cpu.tape import MOST_TURNS, Tape


class Sample(NamedTuple):
    """Where each turn finds its transitions."""

    obs: Observations
    obs_next: Observations
    act: Any  # the column, which `obs.rows` index
    terms: Array  # [3, B]: the summed reward, the discount, and whether the task goes on
    share: Array  # [B], each sample's weight in a mean, its importance included
    priority: Array  # [B], which the step writes
    spoiled: Callable[[], Exception]  # the error for a loss that is not finite


class Figures:
    """The numbers that a step logs, and their values in each turn of a play."""

    def __init__(self, *names: str) -> None:
        self.names, self.now = names, np.zeros(len(names), np.float32)
        self._history = np.zeros((MOST_TURNS, len(names)), np.float32)

    def __getitem__(self, name: str) -> Array:
        """Its place, and those after it."""
        return self.now[self.names.index(name) :]

    def begin(self, tape: Tape) -> None:
        tape.clear(self.now)

    def end(self, tape: Tape) -> None:
        tape.call(optimizers.note_figures, self.now, tape.clock, self._history)

    def of_turns(self, count: int) -> list[dict[str, float]]:
        return [dict(zip(self.names, row)) for row in self._history[:count].tolist()]


def follow(tape: Tape, pairs: list[tuple[Array, Array, bool]], tau: float) -> None:
    for own, source, is_learned in pairs:
        for part in tape.in_parts(len(own)):
            tape.call(
                elementwise.follow, own[part], source[part], float(tau) if is_learned else 1.0
            )
