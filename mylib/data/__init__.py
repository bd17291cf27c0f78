"""Batches, replay buffers and the collector that fills them."""

from mylib.core.overrides import stock
from mylib.data.batch import Batch
from mylib.data.buffer.episodes import hold_out
from mylib.data.buffer.replay import ReplayBuffer, VectorReplayBuffer
from mylib.data.collect.collector import Collector
from mylib.data.convert import to_numpy, to_torch, to_torch_as
from mylib.data.origin import Origin
from mylib.data.prioritized import PrioritizedReplayBuffer, PrioritizedVectorReplayBuffer
from mylib.data.readonly import Subset

__all__ = [
    "Batch",
    "Collector",
    "Origin",
    "PrioritizedReplayBuffer",
    "PrioritizedVectorReplayBuffer",
    "ReplayBuffer",
    "VectorReplayBuffer",
    "hold_out",
    "to_numpy",
    "to_torch",
    "to_torch_as",
]

for _kind in (ReplayBuffer, PrioritizedReplayBuffer, Subset):
    stock(_kind)
