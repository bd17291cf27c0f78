"""What a trainer needs of a collector, wherever its envs are."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from mylib.core.stopwatch import Stopwatch
from mylib.data.buffer.replay import ReplayBuffer

#: For each buffer, a token of the latest collector that wrote to it.
_turns: WeakKeyDictionary[Any, object] = WeakKeyDictionary()


class CollectTimes(NamedTuple):
    acting: Stopwatch
    emulating: Stopwatch


class BaseCollector(ABC):
    """Fills `buffer` from `env_num` envs that `policy` plays, and counts what it has collected."""

    policy: Any
    buffer: ReplayBuffer
    env_num: int
    _turn: object = None
    _last_filled: ReplayBuffer | None = None

    @abstractmethod
    def collect(
        self, n_step: int | None = None, n_episode: int | None = None, random: bool = False
    ) -> dict[str, Any]: ...

    @abstractmethod
    def reset_env(self) -> None: ...

    def reset_buffer(self, keep_statistics: bool = False) -> None:
        self.buffer.reset(keep_statistics=keep_statistics)

    def reset_stat(self) -> None:
        self.collect_step, self.collect_episode, self.collect_time = 0, 0, 0.0
        self.times = CollectTimes(acting=Stopwatch(), emulating=Stopwatch())

    def get_state(self) -> dict[str, Any]:
        """The counters. The envs' own state is not included."""
        return {
            "step": self.collect_step,
            "episode": self.collect_episode,
            "time": self.collect_time,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the counters and start new episodes."""
        self.collect_step, self.collect_episode = state["step"], state["episode"]
        self.collect_time = state["time"]
        self.reset_env()

    def get_episodes(self) -> dict[str, Any]:
        """What a checkpoint needs to resume the open episodes, as plain data."""
        return self.get_state()  # envs that are elsewhere are some steps ahead

    def set_episodes(self, state: dict[str, Any], device: Any) -> int:
        """Call it once the buffer is restored. Returns how many envs had to start a new episode."""
        self.set_state(state)
        self.reset_stat()
        return self.env_num

    def wrapper_state(self) -> Any:
        """That of a wrapper around the envs, such as a normaliser, or None."""
        return None

    def _take_turn(self) -> bool:
        """Whether the buffer's open episodes may be another's, or lack some of our steps."""
        buffer, last = self.buffer, self._last_filled
        is_ours = False
        if last is not None and _turns.get(last, self) is self._turn:
            if buffer is last:
                return False
            # We may have been given a copy of our buffer, such as one that was saved and loaded.
            is_ours = buffer.row_store.has_open_episodes_of(last.row_store)
        _turns[buffer] = self._turn = object()
        self._last_filled = buffer
        return not is_ours

    def _count(self, steps: int, episodes: int, seconds: float) -> None:
        self.collect_step += steps
        self.collect_episode += episodes
        self.collect_time += seconds
