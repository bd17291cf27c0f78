"""Between the actions that a policy chooses and a buffer stores, and an env's own."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from torch import Tensor

from mylib.core.arrays import clipped
from mylib.core.errors import UsageError

_AS_GOOD_AS_INFINITE = 1e30  # envs often write the largest float for a bound that they lack
_COUNTED = (spaces.Discrete, spaces.MultiDiscrete)  # from their `start`
_TINY = np.finfo(np.float32).eps
# NumPy takes longer to convert a Python number than to add it to a few actions.
_NUMBERS: dict[Any, Any] = {
    np.dtype(kind): [np.array(number, kind) for number in (-1, 1, 2)] for kind in "fd"
}


class ActionMap(NamedTuple):
    """A policy counts choices from 0. Quantities it may `bound` to ±1, and then scale."""

    space: spaces.Space[Any] | None
    scales: bool
    bound: str

    @classmethod
    def resolved(cls, space: Any, scales: bool | None, bound: str | None) -> "ActionMap":
        """With None, actions are scaled if the space has bounds, and clipped if they are scaled."""
        if bound not in (None, "", "clip", "tanh"):
            raise UsageError(f"action_bound_method is clip, tanh or '', not {bound}")
        scales = _has_bounds(space) if scales is None else scales
        if scales and isinstance(space, spaces.Box) and not _has_bounds(space):
            raise UsageError(f"action_scaling needs finite bounds, which {space} lacks")
        return cls(space, scales, ("clip" if scales else "") if bound is None else bound)

    def to_env(self, act: Any) -> Any:
        """For an array or, as in an exported program, a tensor."""
        space = self.space
        if isinstance(space, _COUNTED):
            start = space.start
            return act + _like(act, start) if (start.any() if start.ndim else start) else act
        if space is None and isinstance(act, np.ndarray) and act.dtype.kind == "f":
            self.require_space()
        if not (isinstance(space, spaces.Box) and isinstance(act, (np.ndarray, Tensor))):
            return act
        typed = _NUMBERS.get(act.dtype) if type(act) is np.ndarray else None
        minus_one, one, two = typed or (-1, 1, 2)
        if self.bound == "clip":
            act = clipped(np.asarray(act), minus_one, one) if typed else act.clip(-1, 1)
        elif self.bound:
            act = act.tanh() if isinstance(act, Tensor) else np.tanh(act)
        if not self.scales:
            return act
        low, high = _bounds(space)
        if type(act) is not np.ndarray:
            low, high = _like(act, low), _like(act, high)
        return low + (high - low) * (act + one) / two

    def from_env(self, act: Any) -> Any:
        space = self.space
        if isinstance(space, _COUNTED) and np.count_nonzero(space.start):
            return np.asarray(act) - space.start
        if not isinstance(space, spaces.Box):
            return act
        act = np.asarray(act)
        if self.scales:
            low, high = _bounds(space)
            act = (act - low) * 2 / np.maximum(high - low, _TINY) - 1
        return np.arctanh(np.clip(act, _TINY - 1, 1 - _TINY)) if self.bound == "tanh" else act

    def log_stretch(self, act: np.ndarray) -> np.ndarray:
        """What a log density [B] of the env's actions gains in the units of the stored `act`."""
        slope = np.ones(act.shape)
        if isinstance(self.space, spaces.Box):
            if self.scales:
                low, high = _bounds(self.space)
                slope *= np.where(high > low, (high - low) / 2, 1)
            if self.bound == "tanh":
                slope /= np.cosh(act) ** 2
        return np.log(slope).reshape(len(act), -1).sum(1)

    def stored_space(self, own: spaces.Space[Any]) -> spaces.Space[Any]:
        """Where stored actions lie, if the env's lie in `own`. A file's reader needs to know."""
        if not isinstance(self.space, spaces.Box) or not isinstance(own, spaces.Box):
            return own
        if self.bound == "tanh":
            return spaces.Box(-np.inf, np.inf, own.shape)
        return spaces.Box(-1, 1, own.shape) if self.scales else own

    def require_space(self) -> None:
        if self.space is None and (self.scales or self.bound):
            raise UsageError(
                "action_scaling and action_bound_method need the env's bounds: give the policy "
                "action_space=env.action_space"
            )

    def require_discrete(self, own: spaces.Space[Any], policy: str) -> None:
        if not isinstance(own, spaces.Discrete):
            raise UsageError(f"{policy} needs a task with Discrete actions, but this has {own}.")
        if own.start != getattr(self.space, "start", 0):
            raise UsageError(f"Actions in {own} do not start at 0: give {policy} action_space=.")


class Levels(ActionMap):
    """Choices that stand for evenly spaced quantities, from a Box's low bound to its high one."""

    top: int  # the highest choice

    @classmethod
    def over(cls, space: spaces.Box, count: int) -> "Levels":
        levels = cls(space, True, "")
        levels.top = count - 1
        return levels

    def to_env(self, act: Any) -> Any:
        return super().to_env(act * 2 / self.top - 1)

    def from_env(self, act: Any) -> Any:
        return np.rint((super().from_env(act) + 1) / 2 * self.top).astype(int)

    def log_stretch(self, act: np.ndarray) -> np.ndarray:
        """A choice is the nearest to a range of quantities, which is half as wide at either end."""
        widths = np.where((act == 0) | (act == self.top), 1, 2) / self.top
        return super().log_stretch(act) + np.log(widths).sum(1)

    def stored_space(self, own: spaces.Space[Any]) -> spaces.Space[Any]:
        return spaces.MultiDiscrete(np.full(own.shape or (), self.top + 1))


def _has_bounds(space: spaces.Space[Any] | None) -> bool:
    is_box = isinstance(space, spaces.Box) and space.is_bounded()
    return is_box and max(np.abs(bound).max() for bound in _bounds(space)) < _AS_GOOD_AS_INFINITE


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """As floats, since the distance between two small integers may not fit their type."""
    if space.dtype.char in "fd":
        return space.low, space.high
    dtype = np.promote_types(space.dtype, np.float32)
    return space.low.astype(dtype, copy=False), space.high.astype(dtype, copy=False)


def _like(act: Any, values: Any) -> Any:
    if not isinstance(act, Tensor):
        return values
    wide = act.double() if values.dtype == np.float64 else act
    return wide.new_tensor(values.tolist())
