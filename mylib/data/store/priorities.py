"""How likely each row of a buffer is to be drawn (Schaul et al. 2016)."""

import math
from typing import Any

import numpy as np

from mylib.core.errors import NonFiniteError, UsageError
from mylib.core.jit import jitted
from mylib.core.resources import require_memory
from mylib.data.store import sampling
from mylib.data.store.compact import RingColumns
from mylib.data.store.kernels import priorities as kernels
from mylib.data.store.kernels.priorities import ALPHA, BETA, HIGHEST, LEAST, LOWEST, MOST
from mylib.data.store.sum_tree import SumTree

_MOST_ALPHA = 7  # with which the sum of all rows' `MOST ** alpha` is still finite
_BYTES_PER_ROW = 17


class Priorities:
    """A row's priority to the power `alpha` is its mass. Rows that lack history have no chance.

    Attributes:
        numbers: the highest and the lowest of all priorities so far, alpha and beta.
        masses: of each row. Only stored rows have one.
        tree: of their chances.
    """

    def __init__(self, store: RingColumns, alpha: float, beta: float, weight_norm: bool) -> None:
        if not 0 <= alpha <= _MOST_ALPHA:
            raise UsageError(f"alpha must be from 0 to {_MOST_ALPHA}, got {alpha}")
        require_memory(store.size * _BYTES_PER_ROW, f"Giving priorities to {store.size:,} rows")
        self._store = store
        self.numbers, self.weight_norm = np.array([1.0, 1.0, alpha, 0.0]), bool(weight_norm)
        self.set_beta(beta)
        self.clear()

    def set_beta(self, beta: float) -> None:
        if not 0 <= beta < math.inf:
            raise UsageError(f"beta must be 0 or more, got {beta}")
        self.numbers[BETA] = beta

    def clear(self) -> None:
        self.numbers[[HIGHEST, LOWEST]] = 1
        self.masses = np.zeros(self._store.size)
        self.tree = SumTree(self._store.size)

    def admit(self, index: np.ndarray) -> None:
        """Give rows that have just been written the highest priority so far."""
        self.masses[index] = self.numbers[HIGHEST] ** self.numbers[ALPHA]
        if (depth := self._store.stack_num) > 1:  # the oldest rows may have lost frames to them
            rings = self._store.rings
            written = np.unique(index // rings.capacity)
            wrapped = written[rings.length[written] == rings.capacity]
            index = np.concatenate([index, rings.upcoming(wrapped, depth - 1)[:, 1:].ravel()])
        self._enter(index)

    def assign(self, index: np.ndarray, errors: np.ndarray) -> None:
        """Make |errors| the priorities of the stored rows `index`, or raise and change nothing."""
        if self.assign_quickly(index, errors):
            return
        priorities = np.abs(errors, dtype=float) + LEAST
        if not priorities[top := priorities.argmax()] <= MOST:  # a NaN wins
            raise NonFiniteError(
                f"row {index[top]} was given the priority {errors[top]}, which is not a finite "
                "float32; no priority was changed"
            )
        numbers = self.numbers
        numbers[HIGHEST] = max(numbers[HIGHEST], priorities[top])
        numbers[LOWEST] = min(numbers[LOWEST], priorities.min())
        self.masses[index] = masses = priorities ** numbers[ALPHA]
        self._renew(index, masses)

    def assign_quickly(self, index: Any, errors: np.ndarray) -> bool:
        """`assign`, for an `index` that is not checked. Says whether a kernel could do it."""
        kernel = jitted(kernels.assign, "f8[] f8[] i8[:] f8[:] f8[]")
        if not (kernel and _is_plain(index) and errors.shape == index.shape):
            return False
        masses = errors.astype(float)
        if kernel(self.masses, self.numbers, index, masses, masses):
            return False
        self._renew(index, masses)
        return True

    def holds(self, index: Any) -> bool:
        """Whether all are stored rows. Only those have a mass, which is the quickest sign."""
        if not (_is_plain(index) and index.size) or index.item(index.argmin()) < 0:
            return False
        try:
            return np.count_nonzero(self.masses.take(index)) == index.size
        except IndexError:
            return False

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if (index := self.tree.draw(count, rng)) is None:
            raise sampling.nothing_to_draw(self._store)
        return index

    def weights(self, index: np.ndarray, normalizes: bool) -> np.ndarray:
        """Importance weights: up to a common factor, or else as shares of the largest."""
        if (weights := self.weights_quickly(index, normalizes)) is not None:
            return weights
        weights = (self.masses[index] / self.numbers[LOWEST]) ** -self.numbers[BETA]
        return weights / weights.max() if normalizes and index.size else weights

    def weights_quickly(self, index: Any, normalizes: bool) -> np.ndarray | None:
        """`weights`, for an `index` that is not checked, if a kernel can find them."""
        kernel = jitted(kernels.weigh, "f8[] f8[] i8[:] i8 f8[]")
        if not (kernel and _is_plain(index)):
            return None
        weights = np.empty(len(index))
        return (
            None if kernel(self.masses, self.numbers, index, int(normalizes), weights) else weights
        )

    def batch_weights(self, index: np.ndarray) -> np.ndarray:
        return self.weights(index, self.weight_norm)

    def settings(self) -> dict[str, Any]:
        highest, lowest, alpha, beta = self.numbers.tolist()
        given = {"alpha": alpha, "beta": beta, "weight_norm": self.weight_norm}
        return given | {"highest": highest, "lowest": lowest}

    @classmethod
    def restored(
        cls, store: RingColumns, settings: dict[str, Any], masses: np.ndarray
    ) -> "Priorities":
        """From `settings` and the masses of the stored rows, oldest first and ring after ring."""
        self = cls(store, settings["alpha"], settings["beta"], settings["weight_norm"])
        self.numbers[[HIGHEST, LOWEST]] = highest, lowest = settings["highest"], settings["lowest"]
        if not (
            LEAST <= lowest <= highest <= MOST
            and ((masses > 0) & (masses <= 2 * MOST ** self.numbers[ALPHA])).all()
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
        self.tree.set(index, masses)

    def _renew(self, index: np.ndarray, masses: np.ndarray) -> None:
        has_chance = self._store.stack_num == 1 or self.tree.get(index) > 0
        self.tree.set(index, masses if has_chance is True else masses * has_chance)


def _is_plain(index: Any) -> bool:
    return type(index) is np.ndarray and index.ndim == 1 and index.dtype == np.int64
