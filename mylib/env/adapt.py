"""Choosing the backend for whatever a user hands to the collector."""

import warnings
from collections.abc import Sized
from typing import Any
from weakref import WeakValueDictionary

import gymnasium as gym
import numpy as np

from mylib.env.atari.native import AtariVectorEnv
from mylib.env.backend import Backend, Start, Step, describe_spec, split_info
from mylib.env.vector.envs import BaseVectorEnv, DummyVectorEnv, VectorEnvWrapper
from mylib.env.vector.gymnasium_backend import GymnasiumBackend
from mylib.env.vector.moves import moves_of

# Collectors on the same env share a backend, so that each sees the other's moves. A backend keeps
# its env alive, which keeps the id valid.
_backends: WeakValueDictionary[int, Backend] = WeakValueDictionary()
_wrapped: WeakValueDictionary[int, DummyVectorEnv] = WeakValueDictionary()


def as_vector_env(env: Any) -> Any:
    """`env` itself, or a `DummyVectorEnv` around it if it is a single env."""
    if isinstance(env, gym.vector.VectorEnv | Sized):
        return env
    if not hasattr(env, "step"):
        raise TypeError(f"expected an env or a vector env, got a {type(env).__name__}")
    warnings.warn("A single env was given; wrapping it in a DummyVectorEnv.", stacklevel=3)
    vector = _wrapped.get(id(env))
    if vector is None or vector.is_closed:
        vector = _wrapped[id(env)] = DummyVectorEnv([lambda: env])
    return vector


def backend_of(env: Any) -> Backend:
    """The backend that steps a vector env."""
    if isinstance(env, AtariVectorEnv):
        return env._backend
    if (backend := _backends.get(id(env))) is None:
        kind = GymnasiumBackend if isinstance(env, gym.vector.VectorEnv) else ClassicBackend
        backend = _backends[id(env)] = kind(env)
    return backend


class ClassicBackend(Backend):
    """Drives the public `step` and `reset` of a Tianshou-style vector env, overridden or not."""

    lockstep = False

    def __init__(self, env: Any) -> None:
        if getattr(env, "is_async", False):
            raise ValueError("Collector steps envs together: leave wait_num and timeout unset")
        self._env = self._core = env
        while isinstance(self._core, VectorEnvWrapper):
            self._core = self._core.venv
        self._moves = moves_of(self._core)  # by collectors, for an env that does not count its own
        self.action_spaces = self._per_env(env.action_space)
        self.observation_space = self._per_env(getattr(env, "observation_space", None))[0]

    @property
    def moves(self) -> int:  # type: ignore[override]
        return self._core.moves if isinstance(self._core, BaseVectorEnv) else self._moves.count

    def begin(self, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> Start:
        self._moves.count += 1
        obs, info = self._env.reset(ids, **reset_kwargs)
        return Start(ids, obs, split_info(info, len(ids)))

    def advance(self, actions: np.ndarray, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> Step:
        self._moves.count += 1
        obs, rew, terminated, truncated, info = self._env.step(actions, ids)
        ended = ids[np.logical_or(terminated, truncated)]
        started = self.begin(ended, reset_kwargs) if len(ended) else None
        return Step(ids, obs, rew, terminated, truncated, split_info(info, len(ids)), started)

    def render(self) -> Any:
        return self._env.render()

    def journals(self) -> list[Any]:
        is_ours = hasattr(self._env, "_call")
        return self._env._call(None, "journal") if is_ours else super().journals()

    def replay(self, journals: list[Any]) -> np.ndarray:
        replays = (one and self._env._call(k, "replay", one)[0] for k, one in enumerate(journals))
        return np.fromiter(map(bool, replays), bool)

    def describe(self) -> tuple[str | None, dict[str, Any]]:
        task, preprocessing = describe_spec(self._per_env(getattr(self._env, "spec", None))[0])
        if hasattr(self._env, "obs_rms"):
            preprocessing = {**preprocessing, "normalized_obs": True}
        return task, preprocessing

    def _per_env(self, space: Any) -> list[Any]:
        return space if isinstance(space, list) else [space] * len(self._env)
