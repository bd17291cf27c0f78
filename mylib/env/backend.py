"""The one interface that the collector steps, whatever kind of vector env is behind it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

Info = dict[Any, Any]
Observations = np.ndarray | list[Any]  # one entry per env
Seed = int | Sequence[int | None] | np.ndarray | None


@dataclass
class Start:
    """The first observations of episodes that have just begun, one row for each of `ids`."""

    ids: np.ndarray
    obs: Observations
    info: list[Info]


@dataclass
class Step:
    """Transitions that happened, one row for each of `ids`, and the episodes begun after them."""

    ids: np.ndarray
    obs_next: Observations  # the final observation where an episode ended
    rew: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: list[Info] | None  # None if each would hold only its "env_id"
    started: Start | None

    @property
    def ended(self) -> np.ndarray:
        return np.logical_or(self.terminated, self.truncated)


class Backend(ABC):
    """Envs that step together. One that ends is reset in the same step.

    The exception is a gymnasium env that can neither reset one of its envs nor be told to do it
    at once. There the ended env makes no transition in the next step, and appears in `started`.
    """

    #: Whether every step must include every env.
    lockstep: bool
    #: Whether a step may return before some envs have answered, and give those in a later one.
    is_async = False
    #: Changes whenever the envs do, so that a collector notices when someone else moved them.
    moves: int
    #: One per env, seeded along with it.
    action_spaces: list[gym.Space[Any]]
    single_observation_space: gym.Space[Any] | None

    @abstractmethod
    def begin(self, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> Start:
        """Start new episodes in `ids`, or in every env if they cannot be reset apart."""

    @abstractmethod
    def advance(self, actions: np.ndarray, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> Step:
        """Step the envs `ids` with actions that have been checked against their spaces."""

    @abstractmethod
    def render(self) -> Any: ...

    @abstractmethod
    def describe(self) -> tuple[str | None, dict[str, Any]]:
        """The task's id, if it has one, and what is done to its observations and rewards."""

    def journals(self) -> list[Any]:
        """Each env's open episode as data, or None where it cannot be played again."""
        return [None] * len(self.action_spaces)

    def replay(self, journals: list[Any]) -> np.ndarray:
        """Play those episodes again. Says which envs have come to where they were."""
        return np.zeros(len(journals), bool)


def describe_spec(spec: Any) -> tuple[str | None, dict[str, Any]]:
    """`Backend.describe` for envs whose `spec` attribute is this."""
    if not isinstance(spec, EnvSpec):
        return None, {}
    env_kwargs = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    wrappers = [wrapper.name for wrapper in spec.additional_wrappers]
    return spec.id, {"env_kwargs": env_kwargs, "wrappers": wrappers}


def seed_per_env(seed: Seed, count: int) -> list[int | None]:
    """An int gives env k `seed + k`; a sequence gives one each."""
    if seed is None:
        return [None] * count
    if isinstance(seed, int | np.integer):
        return [int(seed) + k for k in range(count)]
    if len(seed) != count:
        raise ValueError(f"got {len(seed)} seeds for {count} envs")
    return [None if one is None else int(one) for one in seed]


def split_info(info: Info | Iterable[Info], count: int) -> list[Info]:
    """One dict per env, also from a dict of arrays in which `_key` marks the envs with `key`."""
    if not isinstance(info, dict):
        return list(info)
    rows: list[Info] = [{} for _ in range(count)]
    if not info:
        return rows
    masks = {f"_{key}" for key in info}
    for key, values in info.items():
        if key in masks:
            continue
        if isinstance(values, dict):
            values = split_info(values, count)
        for row, value, present in zip(rows, values, info.get(f"_{key}", [True] * count)):
            if present:
                row[key] = value
    return rows
