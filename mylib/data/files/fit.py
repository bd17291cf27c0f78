"""Refusing recorded data that does not fit the task at hand."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.data import tree
from mylib.data.buffer.replay import ReplayBuffer
from mylib.data.origin import Origin, same_game
from mylib.data.store.checks import require_actions_in_range
from mylib.data.tables.schema import Schema

_CHECKED_ROWS = 256


def require_fit(buffer: ReplayBuffer, wanted: Origin) -> None:
    """Refuse rows that the task described by `wanted` could not have given."""
    if not same_game(buffer.origin.task, wanted.task):
        raise UsageError(f"it was recorded on {buffer.origin.task!r}, not on {wanted.task!r}")
    if wanted.task and buffer.origin.preprocessing.get("normalized_obs"):
        raise UsageError(f"its observations were normalised, and those of {wanted.task!r} are not")
    schema = Schema.within(buffer.origin.preprocessing)
    if wanted.task and schema and not schema.numbers_its_choices:
        raise UsageError(
            f"its actions are a table's labels, not the numbers from 0 that {wanted.task!r} takes"
        )
    stored = buffer.row_store.stored()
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


def stored_actions(buffer: ReplayBuffer) -> Any:
    """The action of every row, oldest first, and as an array even if it was added as a tensor."""
    act = buffer.get(buffer.row_store.stored(), "act", default_value=np.empty(0), stack_num=1)
    return act if tree.children(act) is not None else tree.as_array(act)


def _same_form(rows: Any, space: spaces.Space[Any]) -> bool:
    parts = tree.children(rows)
    if isinstance(space, spaces.Dict):
        wanted = {str(key): part for key, part in space.items()}
        same_keys = parts is not None and parts.keys() == wanted.keys()
        return same_keys and all(_same_form(rows[key], wanted[key]) for key in wanted)
    if isinstance(space, spaces.Tuple) and isinstance(rows, np.ndarray) and rows.dtype != object:
        # The parts share one type, so only their number and their classes can be checked.
        return rows.shape[1:2] == (len(space),) and all(
            _same_form(rows[:, k], part)
            for k, part in enumerate(space)
            if isinstance(part, spaces.Discrete)
        )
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
