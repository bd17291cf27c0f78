"""Drawing positions in proportion to their weights, many at a time."""

import numpy as np

from mylib.core.jit import jitted
from mylib.data.store.kernels import priorities as kernels
from mylib.data.store.kernels.priorities import WIDTH

_MOST_ROOTS = 1024


class SumTree:
    """`size` weights, at first 0. A sum is always found anew, so rounding cannot build up.

    It is wide and shallow, which suits NumPy and the cache: a million leaves are two levels down.

    Attributes:
        sums: each level in turn, from the leaves to the roots.
        starts: where each level begins.
        room: for a kernel to add up the roots in.
    """

    def __init__(self, size: int) -> None:
        starts = [0]
        while size > _MOST_ROOTS:
            size = -(-size // WIDTH)
            starts.append(starts[-1] + size * WIDTH)
        self.sums, self.starts = np.zeros(starts[-1] + size), np.array(starts, np.int64)
        self.room = np.zeros(size)

    def get(self, index: np.ndarray) -> np.ndarray:
        return self.sums.take(index)

    def set(self, index: np.ndarray, weights: np.ndarray) -> None:
        """The caller has checked `index`."""
        if kernel := jitted(kernels.set_weights, "f8[] i8[] i8[:] f8[:]"):
            return kernel(self.sums, self.starts, index, weights)
        *lower, roots = self._levels()
        for level in lower:
            level[index], index = weights, index // WIDTH
            weights = level.reshape(-1, WIDTH).take(index, 0).sum(1)
        roots[index] = weights

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray | None:
        """`count` positions, with replacement, or None if every weight is 0."""
        # A new number for each level, in place of the last one's remainder, which could be rounded
        # past the last child that has any weight.
        shares = rng.random((len(self.starts), count))
        if kernel := jitted(kernels.draw, "f8[] i8[] f8[,] f8[] i8[]"):
            index = np.empty(count, np.int64)
            return None if kernel(self.sums, self.starts, shares, self.room, index) else index
        *lower, roots = self._levels()
        if not (sums := roots.cumsum())[-1]:
            return None
        index = sums.searchsorted(shares[-1] * sums[-1], "right")
        for level, share in zip(reversed(lower), shares):
            sums = level.reshape(-1, WIDTH).take(index, 0).cumsum(1)
            index = index * WIDTH + (sums > (share * sums[:, -1])[:, None]).argmax(1)
        return index

    def _levels(self) -> list[np.ndarray]:
        return np.split(self.sums, self.starts[1:])
