"""A few moments of random play, to find the usual mistakes in an env before training on it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.env.actions import sample_legal

_ENOUGH_STEPS, _ENOUGH_SECONDS = 1000, 0.5  # once an episode has ended
_MOST_SECONDS = 3.0
_ROUNDING = 1e-5
_TIME_LIMIT = "Return truncated=True, or add --env-kwargs '{\"max_episode_steps\": 1000}'."


def check_env(env: gym.Env[Any, Any], longest: int) -> str | None:
    """Raise a `UsageError` for the first mistake. Returns any doubt that there was no time for.

    Args:
        longest: the steps within which an episode with no time limit must end.
    """
    began, ended, length = time.monotonic(), False, 0
    has_limit = bool(env.spec and env.spec.max_episode_steps)
    env.action_space.seed(0)
    obs = _reset(env, seed=0)
    for step in range(1, max(longest, _ENOUGH_STEPS) + 1):
        mask = obs.get("mask") if isinstance(obs, dict) else None
        obs, done = _step(env, sample_legal(env.action_space, mask), length := length + 1)
        if done:
            obs, ended, length = _reset(env), True, 0
        seconds = time.monotonic() - began
        if (ended or has_limit) and (step >= _ENOUGH_STEPS or seconds > _ENOUGH_SECONDS):
            return None
        if seconds > _MOST_SECONDS:
            return f"No episode ended in {step:,} random steps. If none ever does: {_TIME_LIMIT}"
    raise UsageError(f"An episode had not ended after {length:,} random steps. {_TIME_LIMIT}")


def _reset(env: gym.Env[Any, Any], seed: int | None = None) -> Any:
    with _explained(TypeError, "unexpected keyword", "reset must take seed=None and options=None"):
        start: Any = env.reset(seed=seed)
    if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)):
        raise UsageError("The env's reset must return (observation, info), where info is a dict.")
    _require_within(start[0], env.observation_space, "After a reset", is_final=False)
    return start[0]


def _step(env: gym.Env[Any, Any], action: Any, number: int) -> tuple[Any, bool]:
    when = f"At step {number:,} of an episode"
    rule = "step must return (obs, reward, terminated, truncated, info)"
    with _explained(ValueError, "unpack (expected 5, got 4)", rule):
        obs, reward, terminated, truncated, _ = env.step(action)
    if (pay := np.asarray(reward)).dtype.kind not in "biuf" or not np.isfinite(pay).all():
        raise UsageError(
            f"{when}, the reward was {reward} for the action {action}. It must be finite."
        )
    _require_within(obs, env.observation_space, when, is_final=bool(terminated))
    return obs, bool(terminated or truncated)


@contextmanager
def _explained(kind: type[Exception], sign: str, rule: str) -> Iterator[None]:
    """For an env that was written for old Gym. Any other error keeps its traceback."""
    try:
        yield
    except kind as error:
        if sign not in str(error):
            raise
        raise UsageError(f"The env's {rule}, as in gymnasium: {error}.") from None


def _require_within(obs: Any, space: spaces.Space[Any], when: str, is_final: bool) -> None:
    for fault in _faults(obs, space, "obs", is_final):
        raise UsageError(f"{when}, {fault}. Correct the observation or its observation_space.")


def _faults(obs: Any, space: spaces.Space[Any], name: str, is_final: bool) -> Iterator[str]:
    """A type that differs is none, as it is converted. Nor is leaving the bounds to terminate."""
    if isinstance(space, spaces.Dict):
        if not isinstance(obs, dict) or obs.keys() != space.keys():
            had = f"had the keys {list(obs)}" if isinstance(obs, dict) else "was not a dict"
            yield f"{name} {had}, but its space has the keys {list(space)}"
        for key, part in space.items():
            yield from _faults(obs[key], part, f"{name}[{key!r}]", is_final)
    elif (
        isinstance(space, spaces.Tuple) and isinstance(obs, tuple | list) and len(obs) == len(space)
    ):
        for index, part in enumerate(space):
            yield from _faults(obs[index], part, f"{name}[{index}]", is_final)
    elif isinstance(space, spaces.Box):
        yield from _box_faults(np.asarray(obs), space, name, is_final)
    elif not space.contains(obs):
        yield f"{name} was {obs!s:.60}, which is outside {space}"


def _box_faults(obs: np.ndarray, box: spaces.Box, name: str, is_final: bool) -> Iterator[str]:
    if obs.dtype.kind not in "biuf":
        yield f"{name} was not an array of numbers"
    if obs.shape != box.shape:
        yield f"{name} had the shape {obs.shape}, but its space has {box.shape}"
    slack = _ROUNDING * np.abs(np.nan_to_num(values := obs.astype(float), posinf=0, neginf=0))
    outside = (values + slack < box.low) | (values - slack > box.high)
    for place in map(tuple, np.argwhere(~np.isfinite(values) | (outside & (not is_final)))):
        where = name + (str([int(axis) for axis in place]) if place else "")
        bounds = f"{float(box.low[place]):g} to {float(box.high[place]):g}"
        yield f"{where} was {values[place]:g}, but its space holds finite numbers from {bounds}"
