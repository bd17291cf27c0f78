"""Knowing when two vector envs, or two slots of one, play the very same env."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

from mylib.core.errors import UsageError


class Moves:
    """Counts the steps and resets of some envs, and those of each other `Moves` that has one."""

    def __init__(self, envs: Sequence[Any]) -> None:
        self.count = 0
        self.envs: dict[int, Any] = {}  # by id, which holding them keeps from being used again
        for slot, env in enumerate(envs):
            if id(core := getattr(env, "unwrapped", env)) in self.envs:
                raise UsageError(
                    f"Envs {list(self.envs).index(id(core))} and {slot} are the same "
                    f"{type(core).__name__} object, so each would see the other's steps. Let every "
                    "function make a new env, as in `lambda: gym.make(task)`."
                )
            self.envs[id(core)] = core
        self.sharers = [other for other in _all if other.envs.keys() & self.envs.keys()]
        for other in self.sharers:
            other.sharers.append(self)
        _all.add(self)

    def add(self) -> None:
        self.count += 1
        for other in self.sharers:
            other.count += 1

    def release(self) -> None:
        """Let go of the envs, once they are closed."""
        self.add()
        for other in self.sharers:
            other.sharers.remove(self)
        self.envs, self.sharers = {}, []


_all: WeakSet[Moves] = WeakSet()
