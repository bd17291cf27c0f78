"""What a trainer needs of a collector, wherever its envs are."""

from abc import ABC, abstractmethod
from typing import Any

from mylib.core.stopwatch import Stopwatch
from mylib.data.buffer.replay import ReplayBuffer


class BaseCollector(ABC):
    """Fills `buffer` from `env_num` envs that `policy` plays, and counts what it has collected."""

    policy: Any
    buffer: ReplayBuffer
    env_num: int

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
        self._acting, self._emulating = Stopwatch(), Stopwatch()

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

    def _count(self, steps: int, episodes: int, seconds: float) -> None:
        self.collect_step += steps
        self.collect_episode += episodes
        self.collect_time += seconds
