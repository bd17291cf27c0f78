"""What a collector attaches to a gymnasium vector env, to learn what its interface hides."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from mylib.core.arrays import NUMERIC_KINDS, common_dtype, object_array, owned
from mylib.env.backend import Info
from mylib.env.scores import keep_raw_score
from mylib.env.vector.moves import Moves
from mylib.env.vector.streams import separate_streams

_NAME = "mylib_hooks"
_SCALARS = {np.dtype(kind): kind for kind in (int, float, bool)}


def hooks_of(core: gym.vector.VectorEnv) -> "Hooks":
    """The hooks of an unwrapped vector env, which stay on it for later collectors."""
    return getattr(core, _NAME, None) or Hooks(core)


class Hooks:
    """Sees every step and reset, whoever asks for it, and keeps `info` from being cut."""

    def __init__(self, core: gym.vector.VectorEnv) -> None:
        self.moves = Moves(core.envs if isinstance(core, SyncVectorEnv) else [core])
        self.raw_rewards = np.zeros(core.num_envs)
        #: The envs whose last step ended an episode, and that next-step mode has yet to reset.
        self.awaiting_reset = np.zeros(core.num_envs, bool)
        # Without shared memory, a pending autoreset survives `reset` and swallows the next step.
        self.reset_cancels_autoreset = not isinstance(core, AsyncVectorEnv) or core.shared_memory
        if isinstance(core, SyncVectorEnv):
            for env in core.envs:
                keep_raw_score(env)
        elif isinstance(core, AsyncVectorEnv):
            core.set_attr(_NAME, [_SeparateStreams(index) for index in range(core.num_envs)])
        self._step, self._reset = core.step, core.reset
        self._add_info = core._add_info  # noqa: SLF001
        vars(core).update(step=self.step, reset=self.reset, _add_info=self.add_info)
        setattr(core, _NAME, self)

    def step(self, actions: Any) -> Any:
        self.moves.add()
        result = self._step(actions)
        self.raw_rewards = np.array(result[1])  # a wrapper may change them in place
        self.awaiting_reset = np.logical_or(result[2], result[3])
        return result

    def reset(self, **kwargs: Any) -> Any:
        self.moves.add()
        if self.reset_cancels_autoreset:
            chosen = (kwargs.get("options") or {}).get("reset_mask", True)
            self.awaiting_reset = self.awaiting_reset & np.logical_not(chosen)
        return self._reset(**kwargs)

    def add_info(self, batched: Info, info: Info, index: int) -> Info:
        """Gymnasium's own, which would force each value into the type of the first env's."""
        for key, value in info.items():
            column = batched.get(key)
            if isinstance(column, np.ndarray):
                if column.ndim == 1 and _SCALARS.get(column.dtype) is type(value):
                    column[index], batched[f"_{key}"][index] = value, True
                    continue
                batched[key] = _fit_for(column, value)
            # The reset that follows may write into a final observation.
            self._add_info(batched, {key: owned(value) if key == "final_obs" else value}, index)
        return batched


class _SeparateStreams:
    """Separates a worker's streams as it is unpickled there: gymnasium can only send values."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __reduce__(self) -> tuple[Any, ...]:
        return separate_streams, (self._index,)


def _fit_for(column: np.ndarray, value: Any) -> np.ndarray:
    """`column`, in a type whose rows can hold `value` unchanged."""
    if column.dtype == object:
        return column
    if isinstance(value, int | float | np.generic | np.ndarray):
        array = np.asarray(value)
        if array.shape == column.shape[1:] and array.dtype.kind in NUMERIC_KINDS:
            return column.astype(common_dtype([column, array]), copy=False)
    return object_array(list(column))
