"""The running return and length of each env's open episode."""

import numpy as np

from mylib.core.jit import jitted
from mylib.data.store.kernels.steps import count_step


class Tally:
    """Rewards may be numbers or vectors; the first ones added settle which."""

    def __init__(self, count: int) -> None:
        self.returns = np.zeros(count)
        self.lengths = np.zeros(count, int)

    def add(self, ids: np.ndarray, rew: np.ndarray, steps: int | np.ndarray = 1) -> None:
        if self.returns.shape[1:] != rew.shape[1:]:
            self.returns = np.zeros((len(self.lengths), *rew.shape[1:]))
        self.returns[ids] += rew
        self.lengths[ids] += steps

    def step(self, ids: np.ndarray, rew: np.ndarray) -> np.ndarray:
        """`add` one step of these envs. Says for which of them it is their episode's first."""
        is_plain = rew.shape == ids.shape and self.returns.ndim == 1 and rew.dtype.char == "d"
        if is_plain and (kernel := jitted(count_step, "f8[] i8[] i8[:] f8[:] ?[]")):
            first = np.empty(len(ids), bool)
            if kernel(self.returns, self.lengths, ids, rew, first):
                return first
        first = self.lengths[ids] == 0
        self.add(ids, rew)
        return first

    def clear(self, ids: np.ndarray) -> None:
        self.returns[ids], self.lengths[ids] = 0, 0
