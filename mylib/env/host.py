"""One env, with results that its caller may keep."""

from collections.abc import Callable
from typing import Any

from mylib.core.arrays import owned
from mylib.env.backend import Info


class EnvHost:
    """Runs the commands of a vector env on one env, in this process or in a worker."""

    def __init__(self, env_fn: Callable[[], Any]) -> None:
        self.env = env_fn()

    def reset(self, kwargs: dict[str, Any]) -> tuple[Any, Info]:
        result = self.env.reset(**kwargs)
        obs, info = result if self._has_info(result) else (result, {})
        return owned(obs), owned(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        result = self.env.step(action)
        if len(result) == 4:  # Gym before 0.26 had a single `done`
            obs, rew, done, info = result
            cut = bool(info.get("TimeLimit.truncated", False))
            result = obs, rew, done and not cut, done and cut, info
        obs, rew, terminated, truncated, info = result
        return owned(obs), owned(rew), bool(terminated), bool(truncated), owned(info)

    def seed(self, seed: int | None) -> Any:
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
