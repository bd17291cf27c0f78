"""What an actor needs of a policy, which this package may not import."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, runtime_checkable

import numpy as np
from gymnasium import spaces

from mylib.data.batch import Batch


class Chooser(Protocol):
    """The least that a collector can play with."""

    def __call__(self, batch: Batch, state: Any) -> Batch: ...
    def exploration_noise(self, act: Any, batch: Batch) -> Any: ...
    def map_action(self, act: Any) -> Any: ...
    def map_action_inverse(self, act: Any) -> Any: ...


@runtime_checkable
class Playable(Chooser, Protocol):
    """All that it can make use of. `BasePolicy` has these, and documents them."""

    sees_last_step: bool
    carries_state: bool

    def acting(self) -> AbstractContextManager[None]: ...
    def acting_part(self) -> "Playable": ...
    def annotate_rows(self, rows: Batch, env_ids: np.ndarray, first: np.ndarray) -> None: ...
    def check_action_space(self, space: spaces.Space[Any]) -> None: ...
    def get_action_map(self) -> Any: ...
    def quick_chooser(self) -> Callable[[Any], np.ndarray | None] | None: ...
    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray: ...


def playable(policy: Chooser) -> Playable:
    return policy if isinstance(policy, Playable) else _Adapted(policy)


class _Adapted:
    """A chooser that asks for nothing more, and tells nothing more."""

    sees_last_step = carries_state = False
    acting = staticmethod(nullcontext)

    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__getattribute__("_chooser"), name)

    def __call__(self, batch: Batch, state: Any) -> Batch:
        return self._chooser(batch, state)

    def acting_part(self) -> Playable:
        return self

    def annotate_rows(self, rows: Batch, env_ids: np.ndarray, first: np.ndarray) -> None: ...
    def check_action_space(self, space: spaces.Space[Any]) -> None: ...
    def get_action_map(self) -> None: ...
    def quick_chooser(self) -> None: ...

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        return np.full(len(act), np.nan)
