"""Batches, replay buffers and the collector that fills them."""

from mylib.data import readonly  # noqa: F401  # so that files can load as lazy buffers
from mylib.data.batch import Batch
from mylib.data.buffer.replay import ReplayBuffer, VectorReplayBuffer
from mylib.data.buffer.splitting import hold_out
from mylib.data.collect.collector import Collector
from mylib.data.collect.uneven import AsyncCollector
from mylib.data.convert import to_numpy, to_torch, to_torch_as
from mylib.data.hindsight import HERReplayBuffer, HERVectorReplayBuffer
from mylib.data.managers import (
    CachedReplayBuffer,
    HERReplayBufferManager,
    PrioritizedReplayBufferManager,
    ReplayBufferManager,
)
from mylib.data.origin import Origin
from mylib.data.prioritized import PrioritizedReplayBuffer, PrioritizedVectorReplayBuffer
from mylib.data.segments import SegmentTree

__all__ = [
    "AsyncCollector",
    "Batch",
    "CachedReplayBuffer",
    "Collector",
    "HERReplayBuffer",
    "HERReplayBufferManager",
    "HERVectorReplayBuffer",
    "Origin",
    "PrioritizedReplayBuffer",
    "PrioritizedReplayBufferManager",
    "PrioritizedVectorReplayBuffer",
    "ReplayBuffer",
    "ReplayBufferManager",
    "SegmentTree",
    "VectorReplayBuffer",
    "hold_out",
    "to_numpy",
    "to_torch",
    "to_torch_as",
]
