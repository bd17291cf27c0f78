"""Sharing out a rollout's rows among gradient steps."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from mylib.data import Batch, tree
from mylib.data.batch import wrap


def shuffled(rows: Batch, size: int, rng: np.random.Generator) -> Iterator[Batch]:
    """One pass, in parts of `size` rows. A short tail joins the part before it."""
    count = len(rows.act)
    for index in np.split(rng.permutation(count), np.arange(size, count - size + 1, size)):
        yield _taken(rows, index)


def shuffled_stretches(
    rows: Batch, size: int, length: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """The same, but runs of `length` rows stay in order. `starts` gains the first row of each."""
    count = len(rows.act)
    firsts = np.arange(0, count, length)
    runs, per_part = np.split(np.arange(count), firsts[1:]), max(1, size // length)
    cuts = np.arange(per_part, count // length - per_part + 1, per_part)
    for chosen in np.split(rng.permutation(len(runs)), cuts):
        index = np.concatenate([runs[k] for k in chosen])
        part = _taken(rows, index)
        part.starts = part.starts | (index % length == 0)
        yield part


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
