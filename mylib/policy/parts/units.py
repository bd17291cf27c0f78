"""Measuring a buffer's observations and rewards, so that a policy can learn from raw units."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.overrides import stock
from mylib.data import ReplayBuffer
from mylib.net.encoders import NormalizedVector
from mylib.net.masks import features_of

_GROWTH = 1.25  # of the buffer, between two measurements
_MOST_OBSERVATIONS, _READ_AT_ONCE = 16_384, 512
_LARGEST_REWARD = 10.0  # once scaled; it keeps rare rewards from being blown up
_TOLERATED_FACTOR = 3.0


@stock
class RewardUnit(nn.Module):
    """What rewards are divided by: their root mean square, or a tenth of the largest if more."""

    size: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("size", torch.ones(()))
        self.register_buffer("count", torch.zeros((), dtype=torch.long))

    def measure(self, rewards: np.ndarray, count: int) -> None:
        """After the first time it changes only if it is far off, as values must be relearned."""
        size = max(
            np.sqrt(np.square(rewards, dtype=float).mean()), abs(rewards).max() / _LARGEST_REWARD
        )
        is_far_off = size and abs(math.log(size / self.size.item())) > math.log(_TOLERATED_FACTOR)
        if is_far_off or (size and not self.count):
            self.size.fill_(size)
        self.count.fill_(count)


def measure_units(policy: nn.Module, buffer: ReplayBuffer) -> float:
    """Measure what the buffer has outgrown. Returns its length at which that is next due.

    It draws no random number, and all that decides it is among the weights, so runs resume exactly.
    """
    vectors = [one for one in policy.modules() if isinstance(one, NormalizedVector)]
    units = [one for one in policy.modules() if isinstance(one, RewardUnit)]
    counts = [one.moments.count for one in vectors] + [one.count for one in units]
    if not counts:
        return math.inf
    if len(buffer) > _GROWTH * min(map(int, counts)):
        rows = buffer.sample_indices(0)
        if not len(rows):
            return 0
        for unit in units:
            unit.measure(buffer.rew[rows], len(buffer))
        if vectors:
            _measure_vectors(vectors, buffer, rows)
    return _GROWTH * min(map(int, counts))


def _measure_vectors(
    vectors: list[NormalizedVector], buffer: ReplayBuffer, rows: np.ndarray
) -> None:
    # Steps of the golden ratio are even, and cannot fall in time with episodes of a fixed length.
    if len(rows) > _MOST_OBSERVATIONS:
        places = np.arange(_MOST_OBSERVATIONS) * (5**0.5 - 1) / 2 % 1
        rows = rows[np.sort(places * len(rows)).astype(int)]
    readers = {one.path: one for one in vectors}
    parts: dict[object, list[np.ndarray]] = {path: [] for path in readers}
    for chunk in np.array_split(rows, -(-len(rows) // _READ_AT_ONCE)):  # pictures may come along
        obs = buffer.read_fields(chunk, ("obs",)).obs
        seen = features_of(obs)
        for path, reader in readers.items():
            parts[path].append(reader.own_part(seen))
    columns = {path: np.concatenate(found) for path, found in parts.items()}
    for one in vectors:
        one.moments.measure(columns[one.path], len(buffer))
