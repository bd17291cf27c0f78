"""Raw scores over whole games, whatever wrappers do to rewards and episodes on the way out."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import ClipReward, NormalizeReward, RecordEpisodeStatistics

from mylib.env.backend import Info

GAME_KEYS = frozenset({"game_over", "game_score", "game_steps"})
NEW_GAME = {"game_steps": 0}  # in a reset's info: the last game is over, whoever ended it


def game_info(over: Any, score: Any, steps: Any) -> dict[str, Any]:
    """The info by which a collector reports raw scores over whole games, whatever it stores."""
    return {"game_over": bool(over), "game_score": float(score), "game_steps": int(steps)}


class KeepScore(gym.Wrapper[Any, Any, Any, Any]):
    """Puts the score so far in `info`, unless the env within already does."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._score, self._steps = 0.0, 0
        self._defers = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        self._score, self._steps = 0.0, 0
        obs, info = self.env.reset(seed=seed, options=options)
        return obs, info if self._defers else {**NEW_GAME, **info}

    def step(self, action: Any) -> Any:
        obs, rew, terminated, truncated, info = self.env.step(action)
        pay = np.asarray(rew)
        self._defers = info.keys() >= GAME_KEYS or pay.size != 1
        if not self._defers:
            self._score, self._steps = self._score + pay.item(), self._steps + 1
            info = {**info, **game_info(terminated or truncated, self._score, self._steps)}
        return obs, rew, terminated, truncated, info


class _Inserted(KeepScore):
    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        return self.env.spec  # it is no part of how the env was made


def wrappers_of(env: Any) -> list[Any]:
    """The gymnasium wrappers around an env or a vector env, outermost first."""
    is_wrapper = isinstance(env, gym.Wrapper | gym.vector.VectorWrapper)
    return [env, *wrappers_of(env.env)] if is_wrapper else []


def keep_raw_score(env: Any) -> None:
    """Have `env` report its score from before gymnasium's wrappers clip or normalise rewards.

    `RecordEpisodeStatistics` marks that place too, for wrappers of any other kind around it.
    `TransformReward` does not: it may be what defines the task, as by negating a cost.
    """
    for wrapper in reversed(wrappers_of(env)):
        if isinstance(wrapper, KeepScore):
            return
        is_marker = isinstance(wrapper, RecordEpisodeStatistics) and wrapper is not env
        if is_marker or isinstance(wrapper, ClipReward | NormalizeReward):
            wrapper.env = _Inserted(wrapper.env)
            return
