"""Giving each worker process global random streams of its own: Python's, NumPy's and torch's."""

import hashlib
import pickle
import random
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np


def stream_states() -> dict[str, Any]:
    torch = sys.modules.get("torch")  # a worker need not import it
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state().numpy() if torch else None,
    }


def restore_streams(states: dict[str, Any]) -> None:
    version, words, spare_normal = states["python"]
    random.setstate((version, tuple(words), spare_normal))
    np.random.set_state(states["numpy"])
    if states["torch"] is not None and (torch := sys.modules.get("torch")):
        torch.set_rng_state(torch.tensor(states["torch"]))


def seeds_from_streams(salt: int) -> list[int]:
    """A seed that follows from each of this process's streams and `salt`. None of them advances."""
    states = stream_states().values()
    digests = (hashlib.sha256(pickle.dumps((state, salt))).digest() for state in states)
    return [int.from_bytes(digest[:4]) for digest in digests]


def seed_streams(seeds: Sequence[int]) -> None:
    for_python, for_numpy, for_torch = seeds
    random.seed(for_python)
    np.random.seed(for_numpy)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(for_torch)


def separate_streams(index: int) -> None:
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
