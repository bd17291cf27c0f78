"""Refusing recorded data that cannot be right, or that does not fit the task at hand."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from mylib.core.errors import NonFiniteError, UsageError
from mylib.data import tree
from mylib.data.origin import Origin, same_game

if TYPE_CHECKING:
    from mylib.data.buffer.replay import ReplayBuffer

#: The fields that reach a loss.
LEARNED_FROM = ("obs", "act", "rew", "obs_next")

_CHECKED_ROWS = 256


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


def require_fit(buffer: "ReplayBuffer", wanted: Origin) -> None:
    """Refuse rows that the task described by `wanted` could not have given."""
    if not same_game(buffer.origin.task, wanted.task):
        raise UsageError(f"it was recorded on {buffer.origin.task!r}, not on {wanted.task!r}")
    if wanted.task and buffer.origin.preprocessing.get("normalized_obs"):
        raise UsageError(f"its observations were normalised, and those of {wanted.task!r} are not")
    stored = buffer._stored_rows()
    if not len(stored):
        return
    if wanted.action_space is not None:
        require_actions_in_range(stored_actions(buffer), wanted.action_space)
    space, obs = wanted.observation_space, buffer.get(stored[-1:], "obs")
    if isinstance(space, spaces.Box):
        if not isinstance(obs, np.ndarray):
            raise UsageError(f"its observations are dicts, but the task's are from {space}")
        if not _same_form(obs, space):
            raise UsageError(
                f"its observations are {obs.dtype} of shape {obs.shape[1:]}, "
                f"but the task's are {space.dtype} of shape {space.shape}"
            )
    elif space is not None:
        # Single classes take so little room that all of them are checked.
        checked = stored if isinstance(space, spaces.Discrete) else stored[-_CHECKED_ROWS:]
        if not _same_form(buffer.get(checked, "obs", stack_num=1), space):
            raise UsageError(f"its observations do not fit the task's, which are from {space}")


def stored_actions(buffer: "ReplayBuffer") -> Any:
    """The action of every row, oldest first, and as an array even if it was added as a tensor."""
    act = buffer.get(buffer._stored_rows(), "act", default_value=np.empty(0), stack_num=1)
    return act if tree.children(act) is not None else tree.as_array(act)


def _same_form(rows: Any, space: spaces.Space[Any]) -> bool:
    parts = tree.children(rows)
    if isinstance(space, spaces.Dict):
        wanted = {str(key): part for key, part in space.items()}
        same_keys = parts is not None and parts.keys() == wanted.keys()
        return same_keys and all(_same_form(rows[key], wanted[key]) for key in wanted)
    if space.shape is None:
        return True
    if parts is not None or rows.shape[1:] != space.shape:
        return False
    if (rows := tree.as_array(rows)).dtype.kind not in "biuf":
        return False
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count, classes = (
            space.n if isinstance(space, spaces.Discrete) else space.nvec,
            rows - space.start,
        )
        return bool(((classes >= 0) & (classes < count) & (classes % 1 == 0)).all())
    if isinstance(space, spaces.Box) and (rows.dtype == np.uint8) != (space.dtype == np.uint8):
        return False  # bytes beside floats are pixels on another scale
    return np.dtype(space.dtype).kind == "f" or bool((rows % 1 == 0).all())
