"""Sharing out a rollout's rows among gradient steps."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from mylib.data import tree
from mylib.data.batch import Batch, wrap
from mylib.data.transitions import Transitions


class Minibatches(NamedTuple):
    """One pass over `rows`."""

    rows: Batch
    indices: list[np.ndarray]  # of each minibatch

    def each(self) -> Iterator[Transitions]:
        return (Transitions.of(_taken(self.rows, index)) for index in self.indices)


def shuffled(rows: Batch, size: int, rng: np.random.Generator) -> Minibatches:
    """Parts of `size` rows. A short tail joins the part before it."""
    count = len(rows.act)
    cuts = np.arange(size, count - size + 1, size)
    return Minibatches(rows, np.split(rng.permutation(count), cuts))


def shuffled_stretches(
    rows: Batch, size: int, length: int, rng: np.random.Generator
) -> Minibatches:
    """The same, but runs of `length` rows stay in order. `starts` gains the first row of each."""
    count = len(rows.act)
    firsts = np.arange(0, count, length)
    runs, per_part = np.split(np.arange(count), firsts[1:]), max(1, size // length)
    cuts = np.arange(per_part, count // length - per_part + 1, per_part)
    parts = np.split(rng.permutation(len(runs)), cuts)
    rows = wrap(vars(rows) | {"starts": rows.starts | (np.arange(count) % length == 0)})
    return Minibatches(rows, [np.concatenate([runs[k] for k in chosen]) for chosen in parts])


def in_order(rows: Batch, size: int) -> Iterator[Batch]:
    for first in range(0, len(rows.act), size):
        yield wrap(tree.take(rows, slice(first, first + size)))


def _taken(rows: Batch, index: np.ndarray) -> Batch:
    """`rows[index]`. Indexing each tensor with an array would convert it anew each time."""
    places = torch.from_numpy(index)

    def take(leaf: Any) -> Any:
        is_quick = isinstance(leaf, torch.Tensor) and leaf.is_cpu and leaf.is_contiguous()
        return leaf.index_select(0, places) if is_quick else tree.take(leaf, index)

    return wrap(tree.map_leaves(take, rows))
