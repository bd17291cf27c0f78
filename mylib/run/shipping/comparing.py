"""Checking that an exported program acts as its agent does."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.run.shipping.agent import Agent

_EPISODES, _STEPS = 5, 20
_TOLERANCE = 1e-3  # of an action's range
_MOST_TIES = 1  # rounding may tip a choice between actions of almost equal value


def compare(agent: Agent, program: Callable[..., Any], example: tuple[Any, ...]) -> int:
    """Play made-up episodes, the program all at once. Returns their steps, or raises.

    `example` is a set of the program's inputs.
    """
    space, rng = copy.deepcopy(agent.observation_space), np.random.default_rng(0)
    space.seed(0)
    steps = [[_drawn(space, rng) for _ in range(_EPISODES)] for _ in range(_STEPS)]
    rewards = rng.normal(size=(_STEPS, _EPISODES)).astype(np.float32)
    found, state = [], [one.new_zeros(_EPISODES, one.shape[1]) for one in example[1:2]]
    for observations, reward in zip(steps, torch.from_numpy(rewards)):
        given = program(_batched(observations, example[0]), *[*state, reward][: len(example) - 1])
        act, *state = given if state else [given]
        found.append(act.numpy())
    differing = 0
    for episode in range(_EPISODES):
        agent.reset(forget=True)
        for step, observations in enumerate(steps):
            wanted = agent.act(observations[episode], rewards[step, episode])
            if not _agree(found[step][episode], wanted, agent.action_space):
                differing += 1
                if agent.policy.sees_last_step:  # from here on, each was shown another action
                    break
    if differing > (0 if isinstance(agent.action_space, spaces.Box) else _MOST_TIES):
        raise UsageError(
            f"The exported agent took other actions than the agent for {differing} of "
            f"{_EPISODES * _STEPS} observations, so no file was written. Use load_agent."
        )
    return _EPISODES * _STEPS


def _agree(found: np.ndarray, wanted: Any, space: Any) -> bool:
    if not isinstance(space, spaces.Box):
        return bool(np.array_equal(found, wanted))
    span = space.high.astype(float) - space.low if space.is_bounded() else 1 + np.abs(wanted)
    return bool((np.abs(found.astype(float) - wanted) <= _TOLERANCE * span).all())


def _drawn(space: Any, rng: np.random.Generator) -> Any:
    """An unbounded number may have any units, so it gets a random order of magnitude."""
    if isinstance(space, spaces.Dict):
        parts = {key: _drawn(part, rng) for key, part in space.items()}
        if "mask" in parts and np.ndim(parts["mask"]):  # a drawn one may allow no action
            parts["mask"] = np.ones_like(parts["mask"])
        return parts
    if isinstance(space, spaces.Tuple):
        return tuple(_drawn(part, rng) for part in space)
    if not (isinstance(space, spaces.Box) and space.dtype.kind == "f"):
        return space.sample()
    low, high = space.low.astype(float), space.high.astype(float)
    free = rng.normal(size=space.shape) * 10 ** rng.uniform(-2, 2)
    is_bounded = (np.abs(low) < 1e30) & (np.abs(high) < 1e30)  # some write infinity as the largest
    within = rng.uniform(np.where(is_bounded, low, 0), np.where(is_bounded, high, 0))
    return np.where(is_bounded, within, np.clip(free, low, high)).astype(space.dtype)


def _batched(observations: list[Any], like: Any) -> Any:
    if isinstance(like, dict):
        columns = {str(key): [one[key] for one in observations] for key in observations[0]}
        return {key: _batched(columns[key], part) for key, part in like.items()}
    if isinstance(like, tuple):
        return tuple(
            _batched([one[k] for one in observations], part) for k, part in enumerate(like)
        )
    return torch.tensor(np.array(observations), dtype=like.dtype)
