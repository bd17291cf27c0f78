"""An env's present episode, in a form from which another process can play it again."""

import hashlib
import pickle
from typing import Any

import numpy as np

from mylib.core.arrays import common_dtype, object_array, owned

_MOST_STEPS = 200_000  # beyond them, an episode is not worth its memory or its replay


class Journal:
    """Made just before a reset. It holds the env's generator as it was then, and the actions."""

    def __init__(self, env: Any, reset_kwargs: dict[str, Any]) -> None:
        self._env, self._reset_kwargs = env, owned(reset_kwargs)
        self._random_state = _random_state(env)
        self._actions: list[Any] | None = []
        self.latest: Any = None  # what the last reset or step gave

    def add(self, action: Any) -> None:
        if (actions := self._actions) is not None:
            actions.append(owned(action))
            if len(actions) > _MOST_STEPS:
                self._actions = None

    def entry(self) -> dict[str, Any] | None:
        """None if the episode cannot be replayed."""
        if self._actions is None or (digest := self.digest()) is None:
            return None
        are_arrays = all(isinstance(one, np.ndarray | np.generic) for one in self._actions)
        is_dense = are_arrays and len({one.shape for one in self._actions}) == 1
        is_dense = is_dense and common_dtype(self._actions).kind != "O"
        return {
            "random_state": self._random_state,
            "reset_kwargs": self._reset_kwargs,
            "actions": np.array(self._actions) if is_dense else object_array(self._actions),
            "digest": digest,
        }

    def digest(self) -> str | None:
        """Of where the episode stands. A replay that ends with another one has gone astray."""
        try:
            return hashlib.sha256(pickle.dumps((self.latest, _random_state(self._env)))).hexdigest()
        except (TypeError, AttributeError, pickle.PicklingError):
            return None


def rewind_generator(env: Any, entry: dict[str, Any]) -> None:
    saved, now = entry["random_state"], _random_state(env)
    if saved and now and saved["bit_generator"] == now["bit_generator"]:
        env.np_random.bit_generator.state = saved


def _random_state(env: Any) -> Any:
    generator = getattr(env, "np_random", None)
    return generator.bit_generator.state if isinstance(generator, np.random.Generator) else None
