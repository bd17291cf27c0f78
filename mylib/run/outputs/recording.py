"""Recording a policy's transitions to a file."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from mylib.core.files import atomic_path, require_writable
from mylib.data import Collector, ReplayBuffer, VectorReplayBuffer
from mylib.data.collect.outcome import summarize
from mylib.data.files import HDF5Writer
from mylib.data.files.loading import is_pickle
from mylib.data.store.indexing import slices
from mylib.trainer.progress import Progress

_TURNS_PER_COLLECT = 50


@dataclass
class Recording:
    """A file of `steps` transitions that is still to be made."""

    path: str
    steps: int
    random_share: float
    options: dict[str, Any]

    def __post_init__(self) -> None:
        require_writable(self.path)

    def make(self, like: Collector, interrupted: Callable[[], bool]) -> dict[str, Any]:
        """Play as the collector `like` would. Returns the scores of the games that were ended."""
        count, returns, lengths = like.env_num, [], []
        with self._target(count) as buffer:
            player = Collector(
                like.policy,
                like.env,
                buffer,
                like.preprocess_fn,
                like.exploration_noise,
                record_log_prob=True,
            )
            progress = Progress(True, lambda: f"rows={len(buffer):,}")
            progress.begin("Recording", self.steps)
            try:
                for turns, random in self._collects(count):
                    if interrupted():
                        raise KeyboardInterrupt
                    result = player.collect(n_step=turns * count, random=random)
                    returns.extend(result["game_rews"])
                    lengths.extend(result["game_lens"])
                    progress.advance(result["n/st"])
            finally:
                progress.end()
        print(f"Saved {len(buffer):,} rows to {self.path}", flush=True)
        return summarize(np.array(returns), np.array(lengths))

    def _collects(self, count: int) -> Iterator[tuple[int, bool]]:
        """For each collect, the steps that each of `count` envs takes, and if they are random."""
        turns = -(-self.steps // count)
        random_turns = round(turns * self.random_share)
        for total, random in ((random_turns, True), (turns - random_turns, False)):
            for part in slices(total, _TURNS_PER_COLLECT):
                yield part.stop - part.start, random

    @contextmanager
    def _target(self, count: int) -> Iterator[ReplayBuffer | HDF5Writer]:
        if not is_pickle(self.path):
            with HDF5Writer(self.path, count, **self.options) as writer:
                yield writer
            return
        yield (buffer := VectorReplayBuffer(self.steps, count, **self.options))
        with atomic_path(self.path) as partial, partial.open("wb") as file:
            pickle.dump(buffer, file, protocol=5)  # which writes arrays without copying them
