"""Choosing the backend for whatever a user hands to the collector."""

import warnings
from collections.abc import Sized
from typing import Any
from weakref import WeakValueDictionary

import gymnasium as gym

from mylib.env.backend import Backend
from mylib.env.vector.classic_backend import ClassicBackend
from mylib.env.vector.envs import DummyVectorEnv
from mylib.env.vector.gymnasium_backend import GymnasiumBackend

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
    if isinstance(env, Backend):
        return env
    if (backend := _backends.get(id(env))) is None:
        kind = GymnasiumBackend if isinstance(env, gym.vector.VectorEnv) else ClassicBackend
        backend = _backends[id(env)] = kind(env)
    return backend
