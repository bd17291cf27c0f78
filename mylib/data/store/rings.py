"""Where rows live: equal rings laid end to end, one for each stream of transitions."""

from typing import Any

import numpy as np


class Rings:
    """Index arithmetic for `count` rings. Ring k owns rows k * capacity to (k + 1) * capacity.

    No walk leaves its ring, passes the write position or crosses a `done` row.
    """

    def __init__(self, count: int, capacity: int) -> None:
        self.count, self.capacity = count, capacity
        self.first_row = np.arange(count) * capacity
        self.cursor = np.zeros(count, int)  # the next position to write
        self.length = np.zeros(count, int)
        # Whether the oldest row's episode began in a row that has been overwritten.
        self.beheaded = np.zeros(count, bool)

    def clear(self) -> None:
        self.cursor[:], self.length[:], self.beheaded[:] = 0, 0, False

    def newest(self) -> np.ndarray:
        """Each ring's newest row, or its first if it is empty."""
        return self.first_row + np.where(self.length > 0, (self.cursor - 1) % self.capacity, 0)

    def upcoming(self, rings: np.ndarray, count: int) -> np.ndarray:
        """The newest row of each of `rings`, then the `count` to be written: [rings, 1 + count]."""
        positions = self.cursor[rings][:, None] + np.arange(-1, count)
        return self.first_row[rings][:, None] + positions % self.capacity

    def claim(self, rings: np.ndarray, index: np.ndarray, done: np.ndarray) -> None:
        """Count the rows `index` [rings, count] as written. `done` still has their old flags."""
        length, last = self.length[rings] + index.shape[1], index[:, -1]
        self.beheaded[rings] = (length > self.capacity) & ~done[last]
        self.length[rings] = np.minimum(length, self.capacity)
        self.cursor[rings] = (last + 1) % self.capacity

    def holds(self, index: np.ndarray) -> np.ndarray:
        ring, position = np.divmod(index, self.capacity)
        return (index >= 0) & (ring < self.count) & (position < self.length[ring % self.count])

    def nth(self, ordinals: np.ndarray) -> np.ndarray:
        """The stored rows with these ordinals, counted oldest first and ring after ring."""
        ends = self.length.cumsum()
        ring = ends.searchsorted(ordinals, "right")
        return self.first_row[ring] + (self.cursor[ring] - ends[ring] + ordinals) % self.capacity

    def stored(self) -> np.ndarray:
        """Every row, oldest first and ring after ring."""
        return self.nth(np.arange(self.length.sum()))

    def rank(self, index: np.ndarray) -> np.ndarray:
        """How many older rows each row's ring holds."""
        ring = index // self.capacity
        return (index - self.cursor[ring] + self.length[ring]) % self.capacity

    def shift(self, index: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The rows `steps` further round the ring."""
        position = index % self.capacity
        return (index - position) + (position + steps) % self.capacity

    def behind(self, index: np.ndarray, limit: int, done: np.ndarray) -> np.ndarray:
        """How many stored rows of the same episode precede each row, up to `limit`."""
        ends = done[self.shift(index[:, None], np.arange(-1, -limit - 2, -1))]
        ends[:, -1] = True
        return np.minimum(ends.argmax(1), self.rank(index))

    def ahead(self, index: np.ndarray, limit: int, done: np.ndarray) -> np.ndarray:
        """How many stored rows of the same episode follow each row, up to `limit`."""
        ends = done[self.shift(index[:, None], np.arange(limit + 1))]
        ends[:, -1] = True
        newer = (self.cursor[index // self.capacity] - index - 1) % self.capacity
        return np.minimum(ends.argmax(1), newer)

    def snapshot(self) -> dict[str, Any]:
        return {"cursor": self.cursor, "length": self.length, "beheaded": self.beheaded}

    def restore(self, state: dict[str, Any]) -> None:
        for key, array in self.snapshot().items():
            array[:] = state[key]
