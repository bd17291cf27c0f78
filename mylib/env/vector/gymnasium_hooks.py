"""What a collector attaches to a gymnasium vector env, to learn what its interface hides."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from mylib.core.arrays import NUMERIC_KINDS, common_dtype, object_array, owned
from mylib.env.backend import Info
from mylib.env.scores import keep_raw_score
from mylib.env.vector.moves import moves_of, require_distinct
from mylib.env.vector.streams import part_streams

_NAME = "mylib_hooks"


def hooks_of(core: gym.vector.VectorEnv) -> "Hooks":
    """The hooks of an unwrapped vector env, which stay on it for later collectors."""
    if _NAME not in vars(core):
        vars(core)[_NAME] = Hooks(core)
    return vars(core)[_NAME]


class Hooks:
    """Sees every step and reset, whoever asks for it, and keeps `info` from being cut."""

    def __init__(self, core: gym.vector.VectorEnv) -> None:
        self._moves = [moves_of(core)]
        self.raw_rewards = np.zeros(core.num_envs)
        #: The envs whose last step ended an episode, and that next-step mode has yet to reset.
        self.awaiting_reset = np.zeros(core.num_envs, bool)
        # Without shared memory, a pending autoreset survives `reset` and swallows the next step.
        self.reset_cancels_autoreset = not isinstance(core, AsyncVectorEnv) or core.shared_memory
        if isinstance(core, SyncVectorEnv):
            self._moves = [moves_of(env) for env in core.envs]
            require_distinct(self._moves)
            for env in core.envs:
                keep_raw_score(env)
        elif isinstance(core, AsyncVectorEnv):
            core.set_attr(_NAME, [_PartStreams(index) for index in range(core.num_envs)])
        self._step, self._reset, self._add_info = core.step, core.reset, core._add_info
        vars(core).update(step=self.step, reset=self.reset, _add_info=self.add_info)

    @property
    def moves(self) -> int:
        return sum([moves.count for moves in self._moves])

    def step(self, actions: Any) -> Any:
        self._count()
        result = self._step(actions)
        self.raw_rewards = np.array(result[1])  # a wrapper may change them in place
        self.awaiting_reset = np.logical_or(result[2], result[3])
        return result

    def reset(self, **kwargs: Any) -> Any:
        self._count()
        if self.reset_cancels_autoreset:
            chosen = (kwargs.get("options") or {}).get("reset_mask", True)
            self.awaiting_reset = self.awaiting_reset & np.logical_not(chosen)
        return self._reset(**kwargs)

    def add_info(self, batched: Info, info: Info, index: int) -> Info:
        """Gymnasium's own, which would force each value into the type of the first env's."""
        if "final_obs" in info:  # the reset that follows may write into it
            info = {**info, "final_obs": owned(info["final_obs"])}
        for key in info.keys() & batched.keys():
            if isinstance(column := batched[key], np.ndarray) and column.dtype != object:
                batched[key] = _fit_for(column, info[key])
        return self._add_info(batched, info, index)

    def _count(self) -> None:
        for moves in self._moves:
            moves.count += 1


class _PartStreams:
    """Parts a worker's streams as it is unpickled there, since gymnasium can only send values."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __reduce__(self) -> tuple[Any, ...]:
        return part_streams, (self._index,)


def _fit_for(column: np.ndarray, value: Any) -> np.ndarray:
    """`column`, in a type whose rows can hold `value` unchanged."""
    if isinstance(value, int | float | np.generic | np.ndarray):
        array = np.asarray(value)
        if array.shape == column.shape[1:] and array.dtype.kind in NUMERIC_KINDS:
            return column.astype(common_dtype([column, array]), copy=False)
    return object_array(list(column))
