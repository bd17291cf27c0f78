"""Tianshou's buffers that are made of other buffers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mylib.core.errors import UsageError
from mylib.data.batch import Batch
from mylib.data.buffer.replay import ReplayBuffer, VectorReplayBuffer
from mylib.data.hindsight import HERReplayBuffer, HERVectorReplayBuffer
from mylib.data.prioritized import PrioritizedReplayBuffer, PrioritizedVectorReplayBuffer
from mylib.data.store.store import Added


class ReplayBufferManager(VectorReplayBuffer):
    """A `VectorReplayBuffer` with sub-buffers like these empty ones. Read them as `buffers`."""

    def __init__(self, buffer_list: Sequence[ReplayBuffer]) -> None:
        super().__init__(**_layout(buffer_list))


class PrioritizedReplayBufferManager(PrioritizedVectorReplayBuffer):
    """`ReplayBufferManager` with the priorities of the first buffer."""

    def __init__(self, buffer_list: Sequence[PrioritizedReplayBuffer]) -> None:
        priorities = buffer_list[0].row_store.priorities
        assert priorities is not None
        own = {key: priorities.settings()[key] for key in ("alpha", "beta", "weight_norm")}
        super().__init__(**_layout(buffer_list), **own)


class HERReplayBufferManager(HERVectorReplayBuffer):
    """`ReplayBufferManager` with the hindsight of the first buffer."""

    def __init__(self, buffer_list: Sequence[HERReplayBuffer]) -> None:
        like = buffer_list[0]
        super().__init__(
            compute_reward_fn=like.compute_reward_fn,
            compute_terminated_fn=like.compute_terminated_fn,
            horizon=like.horizon,
            future_k=1 / (1 - like.future_p),
            **_layout(buffer_list),
        )


class CachedReplayBuffer(ReplayBuffer):
    """Keeps each env's open episode in a cache, and moves it to `main_buffer` when it ends.

    Its rows, its length and its draws are those of `main_buffer`, in which episodes lie whole.

    Args:
        cached_buffer_num: the number of envs.
        max_episode_length: the rows of a cache. Of a longer episode, only the last are kept.
    """

    def __init__(
        self, main_buffer: ReplayBuffer, cached_buffer_num: int, max_episode_length: int
    ) -> None:
        if type(main_buffer) is not ReplayBuffer or min(cached_buffer_num, max_episode_length) < 1:
            raise UsageError(
                "CachedReplayBuffer takes a plain ReplayBuffer, and caches of 1 or more rows"
            )
        self._hold(main_buffer.row_store)
        self.cached_buffer_num = cached_buffer_num
        self.cached_buffers = [
            ReplayBuffer(max_episode_length, **self.options) for _ in range(cached_buffer_num)
        ]

    @property
    def main_buffer(self) -> ReplayBuffer:
        return ReplayBuffer.over(self.row_store)

    @property
    def buffers(self) -> list[ReplayBuffer]:
        return [self.main_buffer, *self.cached_buffers]

    @property
    def buffer_num(self) -> int:
        return self.cached_buffer_num

    def add(self, batch: Any, buffer_ids: Any = None) -> Added:
        """As a vector buffer's. Indices are -1 but for the rows that end an episode."""
        batch, found = Batch(batch), []
        for row, env in enumerate(range(self.buffer_num) if buffer_ids is None else buffer_ids):
            _, total, length, _ = self.cached_buffers[env].add(batch[[row]], buffer_ids=[0])
            moved = self._move(env) if length[0] else [-1]
            found.append((moved[-1], total[0], length[0], moved[0]))
        index, totals, lengths, starts = map(np.array, zip(*found))
        return index, totals, lengths, starts

    def close_episodes(self, buffer_ids: np.ndarray) -> None:
        for env in buffer_ids:
            self.cached_buffers[env].close_episodes(np.zeros(1, int))
            self._move(env)

    def reset(self, keep_statistics: bool = False) -> None:
        for buffer in self.buffers:
            buffer.reset(keep_statistics)

    def save_hdf5(self, path: Any, compression: str | None = "gzip") -> None:
        """Save `main_buffer`."""
        self.main_buffer.save_hdf5(path, compression)

    def _move(self, env: int) -> Any:
        moved = self.update(cache) if len(cache := self.cached_buffers[env]) else ()
        cache.reset()
        return moved


def _layout(buffers: Sequence[ReplayBuffer]) -> dict[str, Any]:
    first = buffers[0]
    if any(
        len(one) or (one.maxsize, one.options) != (first.maxsize, first.options) for one in buffers
    ):
        raise UsageError(
            "a manager's buffers must be empty, and of one size and kind. To join buffers that "
            "hold rows, add each to a ReplayBuffer with update"
        )
    for one in buffers:
        one.row_store.read_only = "a manager stands in for it, so use that manager's `buffers`"
    return {"total_size": first.maxsize * len(buffers), "buffer_num": len(buffers), **first.options}
