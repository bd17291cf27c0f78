"""Sharing out a rollout's rows among gradient steps."""

from collections.abc import Iterator

import numpy as np

from mylib.data import Batch, tree
from mylib.data.batch import wrap


def shuffled(rows: Batch, size: int, rng: np.random.Generator) -> Iterator[Batch]:
    """One pass, in parts of `size` rows. A short tail joins the part before it."""
    count = len(rows.act)
    for index in np.split(rng.permutation(count), np.arange(size, count - size + 1, size)):
        yield wrap(tree.take(rows, index))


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
        part = wrap(tree.take(rows, index))
        part.starts = part.starts | (index % length == 0)
        yield part


def in_order(rows: Batch, size: int) -> Iterator[Batch]:
    for first in range(0, len(rows.act), size):
        yield wrap(tree.take(rows, slice(first, first + size)))
