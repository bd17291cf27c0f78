"""A column that only a few rows of a buffer have."""

import copy
from typing import Any

import numpy as np

from mylib.data import tree
from mylib.data.store import columns


class SparseColumn:
    """Values for some of `size` rows, in a pool that grows with their number."""

    def __init__(self, size: int, field: str) -> None:
        self._field = field
        self._slot = np.zeros(size, np.int32)  # each row's place in the pool, or 0 for none
        self._pool: Any = None
        self._pool_size = 1
        self._free: list[int] = []

    def is_empty(self) -> bool:
        return len(self._free) == self._pool_size - 1

    def has(self, index: np.ndarray | slice) -> np.ndarray:
        return self._slot[index] > 0

    def read(self, index: np.ndarray) -> Any:
        return tree.take(self._pool, self._slot[index])

    def arrays(self) -> tuple[np.ndarray, Any]:
        """Each row's place in the pool, and the pool, which is replaced when it grows."""
        return self._slot, self._pool

    def reserve(self, values: Any, count: int) -> None:
        """Make room for `count` rows like `values`, or raise. Nothing that is stored changes."""
        if len(self._free) < count:
            size = self._pool_size + max(count, self._pool_size // 2)
            if self._pool is not None:
                old = slice(self._pool_size)
                self._pool = columns.put(None, old, self._pool, size, self._field)
            self._free.extend(range(self._pool_size, size))
            self._pool_size = size
        self._pool = columns.fit(self._pool, values, self._pool_size, (self._field,))

    def write(self, index: np.ndarray, values: Any) -> None:
        """Store values, for which room is reserved, in rows that have none."""
        self._slot[index] = slots = self._free[-len(index) :]
        del self._free[-len(index) :]
        columns.assign(self._pool, slots, values)

    def drop(self, index: np.ndarray | slice) -> None:
        if not self.is_empty() and np.count_nonzero(slots := self._slot[index]):
            self._free.extend(slots[slots > 0].tolist())
            self._slot[index] = 0

    def adopt(self, index: np.ndarray, pool: Any) -> None:
        """Have an empty column use `pool`, whose rows from the second on are those of `index`."""
        self._slot[index] = np.arange(1, len(index) + 1)
        self._pool, self._pool_size = pool, len(index) + 1

    def part(self, rows: slice) -> "SparseColumn":
        """These rows alone, to be read."""
        part = copy.copy(self)
        vars(part).update(_slot=self._slot[rows])
        return part

    def snapshot(self) -> dict[str, Any]:
        index = np.flatnonzero(self._slot)
        return {"index": index, "values": self.read(index) if len(index) else None}

    def restore(self, state: dict[str, Any]) -> None:
        self.drop(slice(None))
        if len(state["index"]):
            self.reserve(state["values"], len(state["index"]))
            self.write(state["index"], state["values"])
