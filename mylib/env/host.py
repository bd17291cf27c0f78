"""One env, with results that its caller may keep."""

from collections.abc import Callable
from typing import Any

from mylib.core.arrays import owned
from mylib.env.backend import Info
from mylib.env.journal import Journal, rewind_generator


class EnvHost:
    """Runs the commands of a vector env on one env, in this process or in a worker."""

    def __init__(self, env_fn: Callable[[], Any]) -> None:
        self.env = env_fn()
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
        outcome = owned(obs), owned(rew), bool(terminated), bool(truncated)
        if journal:
            journal.latest = outcome
        return *outcome, owned(info)

    def journal(self) -> dict[str, Any] | None:
        return self._journal and self._journal.entry()  # type: ignore[return-value]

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
        self.env.action_space.seed(seed)
        if callable(getattr(self.env, "seed", None)):
            return self.env.seed(seed)
        self.env.reset(seed=seed)
        return [seed]

    def get_attr(self, key: str) -> Any:
        if hasattr(self.env, "get_wrapper_attr"):
            return self.env.get_wrapper_attr(key)
        return getattr(self.env, key)

    def set_attr(self, key: str, value: Any) -> None:
        setattr(getattr(self.env, "unwrapped", self.env), key, value)

    def render(self, kwargs: dict[str, Any]) -> Any:
        return self.env.render(**kwargs)

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _has_info(self, result: Any) -> bool:
        """Gym before 0.26 returned the observation alone, which may itself be a pair."""
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        parts = getattr(getattr(self.env, "observation_space", None), "spaces", None)
        return not (isinstance(parts, tuple) and self.env.observation_space.contains(result))
