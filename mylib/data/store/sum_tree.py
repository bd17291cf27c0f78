"""Drawing positions in proportion to their weights, many at a time."""

import numpy as np

# NumPy's cost is per call, so the tree is wide and shallow: a million leaves are two levels down.
_WIDTH = 32
_SHIFT = np.array(_WIDTH.bit_length() - 1)  # with a plain int, a shift takes twice as long
_MOST_ROOTS = 1024
_ONES = np.ones(_WIDTH)


class SumTree:
    """`size` weights, at first 0. A sum is always found anew, so rounding cannot build up."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # from the leaves up, each [parents, _WIDTH]
        while size > _MOST_ROOTS:
            size = -(-size // _WIDTH)
            self._levels.append(np.zeros((size, _WIDTH)))
        self._roots = np.zeros(size)

    def get(self, index: np.ndarray) -> np.ndarray:
        return (self._levels[0] if self._levels else self._roots).take(index)

    def set(self, index: np.ndarray, weights: np.ndarray) -> None:
        for level in self._levels:
            level.put(index, weights)
            index = index >> _SHIFT
            weights = level.take(index, 0).dot(_ONES)
        self._roots[index] = weights

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray | None:
        """`count` positions, with replacement, or None if every weight is 0."""
        sums = np.add.accumulate(self._roots)
        if not sums[-1]:
            return None
        # A new number for each level, in place of the last one's remainder, which could be rounded
        # past the last child that has any weight.
        shares = rng.random((1 + len(self._levels), count))
        index = sums.searchsorted(shares[-1] * sums[-1], "right")
        for level, share in zip(reversed(self._levels), shares):
            sums = np.add.accumulate(level.take(index, 0), 1)
            index = (index << _SHIFT) + (sums > (share * sums[:, -1])[:, None]).argmax(1)
        return index
