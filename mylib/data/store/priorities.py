"""How likely each row of a buffer is to be drawn (Schaul et al. 2016)."""

import math
from typing import Any

import numpy as np

from mylib.core.errors import NonFiniteError, UsageError
from mylib.core.resources import require_memory
from mylib.data.store import sampling
from mylib.data.store.compact import RingColumns
from mylib.data.store.sum_tree import SumTree

_LEAST = float(np.finfo(np.float32).eps)  # added to a priority, so that no row is shut out
_MOST = float(np.finfo(np.float32).max)
_MOST_ALPHA = 7  # with which the sum of all rows' `_MOST ** alpha` is still finite
_BYTES_PER_ROW = 17


class Priorities:
    """A row's priority to the power `alpha` is its mass. Rows that lack history have no chance."""

    def __init__(self, store: RingColumns, alpha: float, beta: float, weight_norm: bool) -> None:
        if not 0 <= alpha <= _MOST_ALPHA:
            raise UsageError(f"alpha must be from 0 to {_MOST_ALPHA}, got {alpha}")
        require_memory(store.size * _BYTES_PER_ROW, f"Giving priorities to {store.size:,} rows")
        self._store = store
        self.alpha, self.weight_norm = float(alpha), bool(weight_norm)
        self.set_beta(beta)
        self.clear()

    def set_beta(self, beta: float) -> None:
        if not 0 <= beta < math.inf:
            raise UsageError(f"beta must be 0 or more, got {beta}")
        self.beta = float(beta)

    def clear(self) -> None:
        self.highest = self.lowest = 1.0  # of all priorities so far
        self.masses = np.zeros(self._store.size)
        self._chances = SumTree(self._store.size)

    def admit(self, index: np.ndarray) -> None:
        """Give rows that have just been written the highest priority so far."""
        self.masses[index] = self.highest**self.alpha
        if (depth := self._store.stack_num) > 1:  # the oldest rows may have lost frames to them
            rings = self._store.rings
            written = np.unique(index // rings.capacity)
            wrapped = written[rings.length[written] == rings.capacity]
            index = np.concatenate([index, rings.upcoming(wrapped, depth - 1)[:, 1:].ravel()])
        self._enter(index)

    def assign(self, index: np.ndarray, errors: np.ndarray) -> None:
        """Make |errors| the priorities of the stored rows `index`, or raise and change nothing."""
        priorities = np.abs(errors, dtype=float) + _LEAST
        # On so few numbers, these are several times as fast as `max` and `min`. A NaN wins.
        top, bottom = priorities.argmax(), priorities.argmin()
        if not (highest := priorities.item(top)) <= _MOST:
            raise NonFiniteError(
                f"row {index[top]} was given the priority {errors[top]}, which is not a finite "
                "float32; no priority was changed"
            )
        self.highest = max(self.highest, highest)
        self.lowest = min(self.lowest, priorities.item(bottom))
        self.masses[index] = masses = priorities**self.alpha
        if self._store.stack_num > 1:
            masses = masses * (self._chances.get(index) > 0)
        self._chances.set(index, masses)

    def holds(self, index: np.ndarray) -> bool:
        """Whether all are stored rows. Only those have a mass, which is the quickest sign."""
        if not index.size or index.item(index.argmin()) < 0:
            return False
        try:
            return np.count_nonzero(self.masses.take(index)) == index.size
        except IndexError:
            return False

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if (index := self._chances.draw(count, rng)) is None:
            raise sampling.nothing_to_draw(self._store)
        return index

    def weights(self, index: np.ndarray) -> np.ndarray:
        """Importance weights, up to a common factor."""
        return (self.masses[index] / self.lowest) ** -self.beta

    def batch_weights(self, index: np.ndarray) -> np.ndarray:
        weights = self.weights(index)
        return weights / weights.max() if self.weight_norm and index.size else weights

    def settings(self) -> dict[str, Any]:
        keys = ("alpha", "beta", "weight_norm", "highest", "lowest")
        return {key: getattr(self, key) for key in keys}

    @classmethod
    def restored(
        cls, store: RingColumns, settings: dict[str, Any], masses: np.ndarray
    ) -> "Priorities":
        """From `settings` and the masses of the stored rows, oldest first and ring after ring."""
        self = cls(store, settings["alpha"], settings["beta"], settings["weight_norm"])
        self.highest, self.lowest = float(settings["highest"]), float(settings["lowest"])
        if not (
            _LEAST <= self.lowest <= self.highest <= _MOST
            and ((masses > 0) & (masses <= 2 * _MOST**self.alpha)).all()
        ):
            raise ValueError("its priorities are not all positive and finite")
        for index, part in zip(sampling.chunks(store.rings.stored()), sampling.chunks(masses)):
            self.masses[index] = part
            self._enter(index)
        return self

    def _enter(self, index: np.ndarray) -> None:
        masses = self.masses[index]
        if self._store.stack_num > 1:
            masses *= self._store.has_history(index, self._store.sample_avail)
        self._chances.set(index, masses)
