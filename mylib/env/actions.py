"""Keeping every action that reaches an env inside the env's declared space."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.arrays import object_array
from mylib.core.errors import NonFiniteError, UsageError


def conform(actions: Any, space: spaces.Space[Any], count: int) -> np.ndarray:
    """A copy of `count` actions in the space's shape and dtype.

    Continuous actions are clipped to their bounds. Any other action outside the space is refused:
    an env may misread it, and ALE hangs on one.
    """
    if len(actions) != count:
        raise UsageError(f"the policy gave {len(actions)} actions for {count} envs")
    if isinstance(space, spaces.Discrete):
        return _whole(_shaped(actions, space, count), space, space.start, space.n)
    if isinstance(space, spaces.Dict):
        parts = {key: conform(actions[key], part, count) for key, part in space.items()}
        return object_array([dict(zip(parts, row)) for row in zip(*parts.values())])
    if isinstance(space, spaces.Tuple):
        columns = [
            conform([row[k] for row in actions], part, count) for k, part in enumerate(space)
        ]
        return object_array(list(zip(*columns)))
    if isinstance(space, spaces.Box):
        return _clipped(_shaped(actions, space, count), space)
    if isinstance(space, spaces.MultiDiscrete):
        return _whole(_shaped(actions, space, count), space, space.start, space.nvec)
    if isinstance(space, spaces.MultiBinary):
        return _whole(_shaped(actions, space, count), space, 0, 2)
    for action in actions:
        if not space.contains(action):
            raise _outside(action, space)
    return np.array(actions)


def sample_legal(space: spaces.Space[Any], mask: np.ndarray | None) -> Any:
    """A random action. In a discrete space, only from those that `mask` allows."""
    counts = choice_counts(space)
    if mask is None or np.shape(mask) != (sum(counts),) or len(space.shape or ()) > 1:
        return space.sample()
    parts = np.split((mask != 0).astype(np.int8), np.cumsum(counts)[:-1])
    for part in parts:
        require_legal_action(part)
    return space.sample(mask=parts[0] if isinstance(space, spaces.Discrete) else tuple(parts))


def choice_counts(space: spaces.Space[Any] | None) -> list[int]:
    """How many choices each part of a Discrete or MultiDiscrete action has. Else there are none."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else []


def require_legal_action(mask: np.ndarray) -> None:
    # Anything else is being traced for export, and has no values.
    if isinstance(mask, np.ndarray) and not mask.any(-1).all():
        raise UsageError("the action mask allows no action in a state that is not terminal")


def _shaped(actions: Any, space: spaces.Space[Any], count: int) -> np.ndarray:
    array = np.asarray(actions)
    shape = (count, *(space.shape or ()))
    if array.shape == shape:
        return array
    if array.size != np.prod(shape):
        raise UsageError(f"the policy gave actions of shape {array.shape[1:]} for {space}")
    return array.reshape(shape)


def _clipped(actions: np.ndarray, space: spaces.Box) -> np.ndarray:
    if not np.isfinite(actions).all():
        raise NonFiniteError(f"the policy chose a non-finite action: {actions}")
    if not np.issubdtype(space.dtype, np.floating):
        actions = np.rint(actions)
    return np.clip(actions, space.low, space.high).astype(space.dtype)


def _whole(actions: np.ndarray, space: spaces.Space[Any], start: Any, n: Any) -> np.ndarray:
    inside = (actions >= start) & (actions < start + n)
    if actions.dtype.kind == "f":
        inside &= actions == np.rint(actions)
    if np.count_nonzero(inside) < inside.size:
        raise _outside(actions[np.argwhere(~inside)[0, 0]], space)
    return actions.astype(space.dtype)


def _outside(action: Any, space: spaces.Space[Any]) -> UsageError:
    return UsageError(f"the policy chose action {action}, which is not in the env's {space}")
