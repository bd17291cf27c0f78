"""The running return and length of each env's open episode."""

import numpy as np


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

    def clear(self, ids: np.ndarray) -> None:
        self.returns[ids], self.lengths[ids] = 0, 0
