"""The units of recorded continuous actions: the env's own, or scaled to run from -1 to 1."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.data.action_bounds import box_of
from mylib.data.origin import Origin

ActionUnits = Literal["env", "scaled"]

# A policy's actions are stored before they are clipped, so scaled ones can lie beyond ±1.
_FAR_BEYOND_SCALED = 10.0
_ROUNDING = 1e-5  # of a bound's size


def settle_units(
    origin: Origin,
    act: Any,
    task_space: spaces.Space[Any] | None,
    units: ActionUnits | None,
    bounds: Sequence[float],
) -> Origin:
    """`origin` with the Boxes of the stored actions `act` and of the env's, or a refusal.

    `task_space`, `units` and `bounds` are what the user states. A bound that nobody knows is
    infinite.
    """
    if units not in (None, "env", "scaled"):
        raise UsageError(f"action_units must be 'env' or 'scaled', got {units!r}")
    if not isinstance(act, np.ndarray) or act.dtype.kind not in "iuf":
        raise UsageError("its actions are not arrays of numbers")
    stored, own = origin.action_space, origin.env_action_space
    like = task_space or own or stored
    shape = like.shape if isinstance(like, spaces.Box) else act.shape[1:] or (1,)
    for stated in (task_space, box_of(bounds, shape)):
        if own is not None and stated is not None and not _same_bounds(own, stated):
            raise UsageError(f"its actions are for {own}, not {stated}")
        own = stated or own
    if not isinstance(stored, spaces.Box | None) or not isinstance(own, spaces.Box | None):
        raise UsageError(f"its actions are from {stored or own}, which is not continuous")
    if stored is None:
        stored = _unstated_space(_shaped(act, shape), own, units, origin.maybe_scaled)
    if own is None:
        own = _env_space(origin, stored, act, units)
    is_own, is_scaled = _same_bounds(stored, own), _is_unit(stored) and stored.shape == own.shape
    if not (is_own or is_scaled):
        raise UsageError(f"its actions are from {stored}, not {own}")
    if (units == "env" and not is_own) or (units == "scaled" and not is_scaled):
        raise UsageError(f"it says that its actions are from {stored}: leave out --action-units")
    _shaped(act, shape)
    return replace(origin, action_space=stored, env_action_space=own, maybe_scaled=False)


def scale_actions(origin: Origin, act: np.ndarray) -> tuple[np.ndarray, spaces.Box]:
    """A settled origin's actions from -1 to 1, and the range in the env's units that this spans.

    Where the env has no known bound, the data's extreme stands in for it.
    """
    stored, own = origin.action_space, origin.env_action_space
    assert isinstance(stored, spaces.Box) and isinstance(own, spaces.Box)
    act = _shaped(act, own.shape).astype(np.float64)
    if not own.is_bounded():
        low = np.where(own.bounded_below, own.low, np.minimum(act.min(0), own.high))
        high = np.where(own.bounded_above, own.high, np.maximum(act.max(0), low))
        stored = own = spaces.Box(low.astype(np.float32), high.astype(np.float32))
    half = (stored.high.astype(np.float64) - stored.low) / 2
    scaled = (act - stored.low - half) / np.where(half > 0, half, np.inf)
    # Noise may have taken an action past the bounds, but the env was given it clipped.
    return scaled.clip(-1, 1).astype(np.float32), own


def _unstated_space(
    act: np.ndarray, own: spaces.Box | None, units: ActionUnits | None, maybe_scaled: bool
) -> spaces.Box:
    """The space of actions whose file names none."""
    if units == "scaled":
        return spaces.Box(-1, 1, act.shape[1:])
    if units is None and maybe_scaled and _could_be_scaled(act):
        if own is not None and _is_unit(own):
            return own
        if own is None or own.is_bounded():
            raise UsageError(
                "Tianshou does not record whether a policy scaled its actions. Give --action-units "
                "scaled if it had action_scaling, which most have by default, or else "
                "--action-units env"
            )
    if own is None:
        return spaces.Box(-np.inf, np.inf, act.shape[1:])
    slack = _ROUNDING * np.maximum(np.abs(own.low.astype(float)), np.abs(own.high.astype(float)))
    slack = np.nan_to_num(slack, posinf=_ROUNDING)
    if units is None and (outside := (act < own.low - slack) | (act > own.high + slack)).any():
        raise UsageError(
            f"it has the action {act[outside][0]:g}, which lies outside {own}. If it is from this "
            "env, which clipped it, give --action-units env"
        )
    return own


def _env_space(
    origin: Origin, stored: spaces.Box, act: np.ndarray, units: ActionUnits | None
) -> spaces.Box:
    """The space of an env that neither the file nor the user has described."""
    # A policy stores scaled actions as ±1, and those that tanh is still to squash as unbounded.
    by_a_policy = origin.action_space is not None and (_is_unit(stored) or _is_unbounded(stored))
    if units == "env" or (units is None and not (by_a_policy and _could_be_scaled(act))):
        return stored
    if (registered := _registered_space(origin)) is None:
        raise UsageError(
            "it does not say what bounds its actions were scaled to. Give the env's with --task or "
            "--action-bounds LOW HIGH, or give --action-units env if they were not scaled"
        )
    return registered


def _registered_space(origin: Origin) -> spaces.Box | None:
    """That of the recorded task, if it was played as registered. No module is looked for."""
    spec, used = gym.registry.get(origin.task or ""), origin.preprocessing
    if spec is None or used != {"env_kwargs": spec.kwargs, "wrappers": []}:
        return None
    with suppress(gym.error.Error, ImportError), closing(gym.make(spec)) as env:
        return env.action_space if isinstance(env.action_space, spaces.Box) else None
    return None


def _shaped(act: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if act.size != len(act) * np.prod(shape):
        raise UsageError(f"its actions have the shape {act.shape[1:]}, not {shape}")
    return act.reshape(len(act), *shape)


def _could_be_scaled(act: np.ndarray) -> bool:
    far = np.abs(act.reshape(len(act), -1)).max(1) > _FAR_BEYOND_SCALED
    return bool(far.mean() < 0.1)


def _is_unit(space: spaces.Box) -> bool:
    return _same_bounds(space, spaces.Box(-1, 1, space.shape))


def _is_unbounded(space: spaces.Box) -> bool:
    return not (space.bounded_below.any() or space.bounded_above.any())


def _same_bounds(left: spaces.Space[Any], right: spaces.Space[Any]) -> bool:
    """Whether two spaces are Boxes that are equal but for their types."""
    if not (isinstance(left, spaces.Box) and isinstance(right, spaces.Box)):
        return False
    return left.shape == right.shape and np.allclose([left.low, left.high], [right.low, right.high])
