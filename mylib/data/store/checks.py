"""Refusing recorded data that cannot be right."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.errors import NonFiniteError, UsageError
from mylib.data import tree

#: The fields that reach a loss.
LEARNED_FROM = ("obs", "act", "rew", "obs_next")


def require_finite(rows: Any, within: tree.Path, numbers: np.ndarray | range) -> None:
    """Check the tree at `within`, whose rows have these `numbers` in their source."""
    for path, leaf in tree.leaves(rows, within):
        if path[0] in LEARNED_FROM and (values := tree.as_array(leaf)).dtype.kind == "f":
            spoiled = ~np.isfinite(values)
            if spoiled.any():
                row = numbers[np.argwhere(spoiled)[0, 0]]
                raise NonFiniteError(f"{'.'.join(path)} is {values[spoiled][0]} in row {row}")


def require_actions_in_range(act: Any, space: spaces.Space[Any] | None) -> None:
    """Stored discrete actions count from 0. Without a space, single integers are taken for such."""
    if tree.children(act) is not None or (act := tree.as_array(act)).dtype == object:
        if space is not None and space.shape is not None:
            raise UsageError(f"its actions are not arrays of numbers, so they do not fit {space}")
        return
    if isinstance(space, spaces.Discrete):
        count: Any = space.n
    elif isinstance(space, spaces.MultiBinary):
        count = np.full(space.shape, 2)
    elif isinstance(space, spaces.MultiDiscrete):
        count = space.nvec
    elif space is None and act.ndim == 1 and act.dtype.kind == "i":
        count = np.inf
    else:
        return
    if act.size != len(act) * np.size(count):
        raise UsageError(f"its actions have shape {act.shape[1:]}, which does not fit {space}")
    act = act.reshape(len(act), *np.shape(count))
    if (wrong := (act < 0) | (act >= count) | (act % 1 != 0)).any():
        allowed = "0 or more" if space is None else f"whole numbers from 0 to {count - 1}"
        raise UsageError(f"it has the action {act[wrong][0]}, but actions must be {allowed}")
