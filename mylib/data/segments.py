"""Tianshou's `SegmentTree`, for samplers of one's own. Our buffers have a faster one."""

from typing import Any

import numpy as np


class SegmentTree:
    """`size` numbers, at first 0, with sums of ranges and searches by sum in logarithmic time."""

    def __init__(self, size: int) -> None:
        self._size, self._leaves = size, 1 << (size - 1).bit_length()
        self._sums = np.zeros(2 * self._leaves)  # node k has the children 2k and 2k + 1

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        return self._sums[self._nodes(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._sums[nodes := np.atleast_1d(self._nodes(index))] = value
        for _ in range(self._leaves.bit_length() - 1):
            nodes = nodes // 2
            self._sums[nodes] = self._sums[2 * nodes] + self._sums[2 * nodes + 1]

    def reduce(self, start: int = 0, end: int | None = None) -> float:
        """The sum of `self[start:end]`."""
        low, high = (edge + self._leaves for edge in slice(start, end).indices(self._size)[:2])
        total = 0.0
        while low < high:
            total += self._sums[low] * (low % 2) + self._sums[high - 1] * (high % 2)
            low, high = (low + 1) // 2, high // 2
        return total

    def get_prefix_sum_idx(self, value: Any) -> Any:
        """For each value, the first index at which the running sum reaches it."""
        left = np.array(value, float)
        if not ((left >= 0) & (left < self._sums[1])).all():
            raise AssertionError(f"each value must be from 0 to under the total, {self._sums[1]}")
        nodes = np.ones(left.shape, int)
        for _ in range(self._leaves.bit_length() - 1):
            first, second = self._sums[2 * nodes], self._sums[2 * nodes + 1]
            passes = ((first < left) | (first == 0)) & (second > 0)  # never to an empty one
            left, nodes = left - first * passes, 2 * nodes + passes
        return (nodes - self._leaves)[()] if nodes.ndim else int(nodes) - self._leaves

    def _nodes(self, index: Any) -> Any:
        if not ((np.asarray(index) >= 0) & (np.asarray(index) < self._size)).all():
            raise IndexError(f"an index must be from 0 to {self._size - 1}")
        return np.asarray(index) + self._leaves
