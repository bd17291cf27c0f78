"""Giving each worker process global random streams of its own: Python's, NumPy's and torch's."""

import hashlib
import pickle
import random
import sys
from collections.abc import Sequence
from typing import ClassVar

import numpy as np


def seeds_from_streams(salt: int) -> list[int]:
    """A seed that follows from each of this process's streams and `salt`. None of them advances."""
    torch = sys.modules.get("torch")  # a worker need not import it
    torch_state = torch.get_rng_state().numpy().tobytes() if torch else None
    states = (random.getstate(), np.random.get_state(), torch_state)
    digests = (hashlib.sha256(pickle.dumps((state, salt))).digest() for state in states)
    return [int.from_bytes(digest[:4]) for digest in digests]


def seed_streams(seeds: Sequence[int]) -> None:
    for_python, for_numpy, for_torch = seeds
    random.seed(for_python)
    np.random.seed(for_numpy)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(for_torch)


def part_streams(index: int) -> None:
    """Move this process's streams away from those of the siblings that were forked with it."""
    seed_streams(seeds_from_streams(index))


class Ticket:
    """A number that no other open worker has, and the first seeds of the worker that holds it.

    So training and test workers differ even if nothing was drawn between making them.
    """

    _held: ClassVar[set[int]] = set()

    def __init__(self) -> None:
        self._number = min(set(range(len(self._held) + 1)) - self._held)
        self._held.add(self._number)
        self.seeds = seeds_from_streams(self._number)

    def release(self) -> None:
        self._held.discard(self._number)
