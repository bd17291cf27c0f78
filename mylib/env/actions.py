"""Keeping every action that reaches an env inside the env's declared space."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.arrays import all_finite, clipped, object_array
from mylib.core.errors import NonFiniteError, UsageError


def conform(actions: Any, space: spaces.Space[Any], count: int) -> np.ndarray:
    """A copy of `count` actions in the space's shape and dtype.

    Continuous actions are clipped to their bounds. Any other action outside the space is refused:
    an env may misread it, and ALE hangs on one.
    """
    if len(actions) != count:
        raise UsageError(f"the policy gave {len(actions)} actions for {count} envs")
    if isinstance(space, spaces.Discrete):
        actions, start = _shaped(actions, space, count), int(space.start)
        if actions.dtype.kind == "i":  # a few are checked far sooner in Python
            values = actions.tolist()
            if start <= min(values) and max(values) < start + int(space.n):
                return actions.astype(space.dtype)
        return _whole(actions, space, space.start, space.n)
    if isinstance(space, spaces.Box):
        return _clipped(_shaped(actions, space, count), space)
    if isinstance(space, spaces.Dict):
        parts = {key: conform(actions[key], part, count) for key, part in space.items()}
        return object_array([dict(zip(parts, row)) for row in zip(*parts.values())])
    if isinstance(space, spaces.Tuple):
        columns = [
            conform([row[k] for row in actions], part, count) for k, part in enumerate(space)
        ]
        return object_array(list(zip(*columns)))
    if isinstance(space, spaces.MultiDiscrete):
        return _whole(_shaped(actions, space, count), space, space.start, space.nvec)
    if isinstance(space, spaces.MultiBinary):
        return _whole(_shaped(actions, space, count), space, 0, 2)
    for action in actions:
        if not space.contains(action):
            raise _outside(action, space)
    return np.array(actions)


def sample_legal(space: spaces.Space[Any], mask: Any) -> Any:
    """A random action. In a discrete space, only from those that `mask` allows.

    A mask has an entry for each choice of each part of the action, in order. A MultiBinary's may
    instead have one entry for each switch, which says whether it may be on.
    """
    if mask is None or not (counts := _mask_counts(space)):
        return _sampled(space)
    if isinstance(space, spaces.Dict) and isinstance(mask, dict):
        return {key: sample_legal(part, mask.get(key)) for key, part in space.items()}
    mask = _newest(space, mask)
    if isinstance(space, spaces.MultiBinary) and len(mask) == len(counts):
        return space.sample() * mask.reshape(space.shape)
    if len(mask) != sum(counts):
        raise UsageError(
            f"The observation's mask has {len(mask)} entries, but {space} has {sum(counts)} "
            "choices. Give it one entry for each, or rename it if it is no action mask."
        )
    return _sampled_within(space, iter(np.split(mask, np.cumsum(counts)[:-1])))


def log_prob_of_draw(space: spaces.Space[Any], action: Any, mask: Any) -> float:
    """The log probability or log density with which `sample_legal` gives `action`, or NaN."""
    if isinstance(space, spaces.Dict) and isinstance(mask, dict):
        return sum(log_prob_of_draw(one, action[key], mask.get(key)) for key, one in space.items())
    allowed = counts = _mask_counts(space)
    if mask is not None and counts:
        mask = _newest(space, mask)
        if isinstance(space, spaces.MultiBinary) and len(mask) == len(counts):
            return -math.log(2) * int(mask.sum())
        allowed = [int(part.sum()) for part in np.split(mask, np.cumsum(counts)[:-1])]
    return _log_prob_of_quantities(space, action) - sum(map(math.log, allowed))


def has_density(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and space.low.dtype.kind == "f"


def flat_mask(mask: Any) -> np.ndarray:
    """A mask as one row of 0 and 1, also from gymnasium's nested tuples with one row per part."""
    if isinstance(mask, tuple | list) or (isinstance(mask, np.ndarray) and mask.dtype == object):
        return np.concatenate(
            [np.zeros(0, np.int8), *(flat_mask(m) for m in mask if m is not None)]
        )
    return np.not_equal(mask, 0).astype(np.int8).ravel()


def mask_size(space: spaces.Space[Any]) -> int:
    """The entries of a mask over these actions, or 0 if they can have none."""
    if isinstance(space, spaces.MultiBinary):
        return math.prod(space.shape)
    return sum(_mask_counts(space))


def choice_counts(space: spaces.Space[Any] | None) -> list[int]:
    """How many choices each part of a Discrete or MultiDiscrete action has. Else there are none."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else []


def require_legal_action(mask: np.ndarray) -> None:
    # Anything else is being traced for export, and has no values.
    if isinstance(mask, np.ndarray) and not mask.any(-1).all():
        raise UsageError("the action mask allows no action in a state that is not terminal")


def _mask_counts(space: spaces.Space[Any]) -> list[int]:
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [count for part in parts for count in _mask_counts(part)]
    return choice_counts(space)


def _newest(space: spaces.Space[Any], mask: Any) -> np.ndarray:
    """A flat mask. Of a stack, the newest state's."""
    is_stack = isinstance(space, spaces.Discrete) and np.shape(mask)[1:] == (space.n,)
    return flat_mask(mask[-1] if is_stack else mask)


def _log_prob_of_quantities(space: spaces.Space[Any], action: Any) -> float:
    """Gymnasium's draw is uniform between two bounds, exponential from one, and else normal."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return sum(_log_prob_of_quantities(part, action[key]) for key, part in parts)
    if not isinstance(space, spaces.Box):
        return 0.0 if _mask_counts(space) else np.nan
    low, high, action = (np.asarray(one, float) for one in (space.low, space.high, action))
    if not has_density(space):
        return float(-np.log(high - low + 1).sum()) if space.is_bounded() else np.nan
    below, above = space.bounded_below, space.bounded_above
    uniform = -np.log(np.where(high > low, high - low, 1))  # a fixed number is certain
    normal = -(action**2 + math.log(2 * math.pi)) / 2
    cases = [below & above, below, above]
    return float(np.select(cases, [uniform, low - action, action - high], normal).sum())


def _sampled_within(space: spaces.Space[Any], masks: Iterator[np.ndarray]) -> Any:
    """A random action, each discrete part of which uses up one of `masks`."""
    if isinstance(space, spaces.Dict):
        return {key: _sampled_within(part, masks) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_sampled_within(part, masks) for part in space)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return _sampled(space)
    choices = []
    for _ in _mask_counts(space):
        require_legal_action(mask := next(masks))
        choices.append(space.np_random.choice(np.flatnonzero(mask)))
    start = 0 if isinstance(space, spaces.MultiBinary) else space.start
    return (np.reshape(choices, space.shape or ()) + start).astype(space.dtype)[()]


def _sampled(space: spaces.Space[Any]) -> Any:
    if (
        isinstance(space, spaces.Box)
        and space.dtype in (np.int64, np.uint64)
        and space.is_bounded()
    ):
        # Gymnasium's own draw adds 1 to the upper bound, which may overflow.
        return np.asarray(
            space.np_random.integers(space.low, space.high, dtype=space.dtype, endpoint=True)
        )
    return space.sample()


def _shaped(actions: Any, space: spaces.Space[Any], count: int) -> np.ndarray:
    array = np.asarray(actions)
    shape = (count, *(space.shape or ()))
    if array.shape == shape:
        return array
    if array.size != np.prod(shape):
        raise UsageError(f"the policy gave actions of shape {array.shape[1:]} for {space}")
    return array.reshape(shape)


def _clipped(actions: np.ndarray, space: spaces.Box) -> np.ndarray:
    if not all_finite(actions):
        raise NonFiniteError(f"the policy chose a non-finite action: {actions}")
    if has_density(space):
        return clipped(actions, space.low, space.high).astype(space.dtype, copy=False)
    if actions.dtype.kind == "f":
        actions = np.rint(actions)
    # The bounds never pass through floats, in which those of 64 bits round past their type's end.
    below, above = actions <= space.low, actions >= space.high
    inside = np.where(below | above, 0, actions).astype(space.dtype)
    return np.where(below, space.low, np.where(above, space.high, inside))


def _whole(actions: np.ndarray, space: spaces.Space[Any], start: Any, n: Any) -> np.ndarray:
    # In 64 bits, as a narrow type may hold the last action but not the number after it.
    inside = (actions >= start) & (actions < np.add(start, n, dtype=np.int64, casting="unsafe"))
    if actions.dtype.kind == "f":
        inside &= actions == np.rint(actions)
    if np.count_nonzero(inside) < inside.size:
        raise _outside(actions[np.argwhere(~inside)[0, 0]], space)
    return actions.astype(space.dtype)


def _outside(action: Any, space: spaces.Space[Any]) -> UsageError:
    return UsageError(f"the policy chose action {action}, which is not in the env's {space}")
