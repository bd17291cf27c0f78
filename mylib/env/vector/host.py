"""One env, with results that its caller may keep."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from mylib.core.arrays import owned
from mylib.core.rng import derive_seeds
from mylib.env.backend import Info
from mylib.env.scores import keep_raw_score, wrappers_of
from mylib.env.vector.journal import Journal, rewind_generator
from mylib.env.vector.streams import restore_streams, seed_streams, stream_states


class EnvHost:
    """Runs the commands of a vector env on one env, in this process or in a worker."""

    def __init__(self, env_fn: Callable[[], Any]) -> None:
        self.env = env_fn()
        keep_raw_score(self.env)
        self._journal: Journal | None = None

    def reset(self, kwargs: dict[str, Any]) -> tuple[Any, Info]:
        self._journal = Journal(self.env, kwargs)
        result = self.env.reset(**kwargs)
        obs, info = result if self._has_info(result) else (result, {})
        self._journal.latest = obs = owned(obs)
        return obs, owned(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        if journal := self._journal:
            journal.add(action)
        result = self.env.step(action)
        if len(result) == 4:  # Gym before 0.26 had a single `done`
            obs, rew, done, info = result
            cut = bool(info.get("TimeLimit.truncated", False))
            result = obs, rew, done and not cut, done and cut, info
        obs, rew, terminated, truncated, info = result
        obs, rew = owned(obs), rew if type(rew) is float else owned(rew)
        terminated, truncated = bool(terminated), bool(truncated)
        if journal:
            journal.latest = obs, rew, terminated, truncated
        info = {} if type(info) is dict and not info else owned(info)
        return obs, rew, terminated, truncated, info

    def journal(self) -> dict[str, Any] | None:
        return None if self._journal is None else self._journal.entry()

    def replay(self, entry: dict[str, Any] | None) -> bool:
        """Play the episode that `journal` gave again, and say if it has come to the same point."""
        if entry is None:
            return False
        rewind_generator(self.env, entry)
        self.reset(entry["reset_kwargs"])
        for action in entry["actions"]:
            if any(self.step(action)[2:4]):  # the episode was open, so this one is another
                return False
        return self._journal is not None and self._journal.digest() == entry["digest"]

    def seed(self, seed: int | None) -> Any:
        self._journal = None
        if (space := self.find_attr("action_space")) is not None:
            space.seed(seed)
        if callable(getattr(self.env, "seed", None)):
            return self.env.seed(seed)
        self.env.reset(seed=seed)
        return [seed]

    def get_attr(self, key: str) -> Any:
        holders = self._holders(key)
        return getattr(holders[0] if holders else self.env, key)

    def find_attr(self, key: str) -> Any:
        """None if the env lacks it."""
        holders = self._holders(key)
        return getattr(holders[0], key) if holders else None

    def set_attr(self, key: str, value: Any) -> None:
        # All that have it, as a wrapper may hold a copy of what the env within goes by.
        *wrappers, innermost = self._holders(key) or [getattr(self.env, "unwrapped", self.env)]
        setattr(innermost, key, value)
        for wrapper in reversed(wrappers):
            # One that only passes the attribute on needs no value, or cannot be given one.
            if getattr(wrapper, key) is not value:
                with contextlib.suppress(AttributeError):
                    setattr(wrapper, key, value)

    def render(self, kwargs: dict[str, Any]) -> Any:
        return self.env.render(**kwargs)

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _holders(self, key: str) -> list[Any]:
        """The wrappers and the env that have this attribute, outermost first."""
        layers = [self.env, *wrappers_of(self.env), getattr(self.env, "unwrapped", self.env)]
        return [one for one in {id(one): one for one in layers}.values() if hasattr(one, key)]

    def _has_info(self, result: Any) -> bool:
        """Gym before 0.26 returned the observation alone, which may itself be a pair."""
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        parts = getattr(getattr(self.env, "observation_space", None), "spaces", None)
        return not (isinstance(parts, tuple) and self.env.observation_space.contains(result))


class WorkerHost(EnvHost):
    """An env that has a process to itself, so that its seed governs the global streams too."""

    def __init__(self, env_fn: Callable[[], Any], index: int, seeds: Sequence[int]) -> None:
        seed_streams(seeds)
        self._index = index
        self._streams: dict[str, Any] | None = None  # as the open episode found them
        super().__init__(env_fn)

    def get_attr(self, key: str) -> Any:
        return self.find_attr(key)

    def reset(self, kwargs: dict[str, Any]) -> tuple[Any, Info]:
        if (seed := kwargs.get("seed")) is not None:  # which every env is given alike
            seed_streams(derive_seeds(seed, f"streams of env {self._index}", 3))
        self._streams = stream_states()
        return super().reset(kwargs)

    def journal(self) -> dict[str, Any] | None:
        entry = super().journal()
        return None if entry is None else entry | {"streams": self._streams}

    def replay(self, entry: dict[str, Any] | None) -> bool:
        if entry is not None and "streams" in entry:
            restore_streams(entry["streams"])
        return super().replay(entry)

    def seed(self, seed: int | None) -> Any:
        if seed is not None:
            seed_streams(derive_seeds(seed, "streams", 3))
        return super().seed(seed)
