"""Reading a file of transitions for a script."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.data import Origin, PrioritizedReplayBuffer, ReplayBuffer, hold_out, tree
from mylib.data.files import AssumptionWarning, load_buffer
from mylib.data.files.action_units import ActionUnits, scale_actions, settle_units
from mylib.data.files.fit import require_fit, stored_actions
from mylib.data.files.loading import is_pickle
from mylib.data.formats.guards import reading
from mylib.data.store.checks import require_actions_in_range
from mylib.data.store.episodes import find_episodes
from mylib.data.tables.schema import Schema
from mylib.evaluation.fitted_q import MOST_FITTED_ROWS, ends_by_time_limit
from mylib.evaluation.logs import Log

_MAX_ACTIONS = 2**16  # when only the file tells how many there are


class Dataset(NamedTuple):
    """A file's rows, and the parts that a run makes of them."""

    whole: ReplayBuffer
    train: ReplayBuffer
    held_out: ReplayBuffer | None = None

    @classmethod
    def split(cls, whole: ReplayBuffer, held_out: float) -> "Dataset":
        return cls(whole, *hold_out(whole, held_out)) if held_out else cls(whole, whole)

    def without_time_limits(self) -> tuple[ReplayBuffer, ReplayBuffer | None]:
        """The two parts, less the last rows of a table whose episodes seem cut at a fixed length.

        Those are stored as true ends. To a policy that cannot see one coming, they would be noise
        as large as the values themselves.
        """
        train, held_out = self.train, self.held_out
        schema = Schema.within(train.origin.preprocessing)
        lengths = find_episodes(train.row_store).lengths
        if schema is None or schema.roles.terminated or np.ptp(lengths):
            return train, held_out
        if not ends_by_time_limit(Log.of(train, MOST_FITTED_ROWS, as_stored=True)):
            return train, held_out
        _note(
            f"every episode ends after {lengths[0]} steps, with no sign of that in its rows, so "
            "that is taken for a time limit"
        )
        return _without_last_rows(train), None if held_out is None else _without_last_rows(held_out)


def _without_last_rows(buffer: ReplayBuffer) -> ReplayBuffer:
    episodes = find_episodes(buffer.row_store)
    return buffer.view(np.delete(episodes.rows, episodes.lengths.cumsum() - 1))


def load_for(
    path: str,
    lazy: bool | None,
    wanted: Origin,
    action_units: ActionUnits | None = None,
    action_bounds: Sequence[float] = (),
) -> ReplayBuffer:
    """A buffer that fits `wanted`, and whose `origin` has the spaces to build a network from.

    Continuous actions are scaled so that -1 and 1 stand for the bounds of that action space.
    """
    if not path:
        raise UsageError(
            "Give the data to learn from with --load-buffer-name FILE. "
            "The name of a pickle is never taken from a config.json."
        )
    with plain_notes():
        buffer = load_buffer(path, lazy)
    if isinstance(buffer, PrioritizedReplayBuffer):
        _note("its priorities are not used")
        buffer = buffer.view(uniform=True)
    with reading(path):
        if not len(buffer.sample_indices(0)):
            raise UsageError("it has no rows to learn from")
        require_fit(buffer, wanted)
        known = buffer.origin
        observations = _observations_of(buffer, wanted.observation_space or known.observation_space)
        act, actions = stored_actions(buffer), wanted.action_space or known.action_space
        is_stated = action_units is not None or len(action_bounds) > 0
        if actions is None and not is_stated:
            actions = _discrete_space_of(act)
        if is_stated or actions is None or isinstance(actions, spaces.Box):
            known = settle_units(known, act, wanted.action_space, action_units, action_bounds)
            buffer, actions = _with_scaled_actions(
                buffer, known, has_task=wanted.action_space is not None
            )
        else:
            require_actions_in_range(act, actions)
        buffer.origin = Origin(known.task, observations, actions, known.preprocessing)
    return buffer


def load_expert(path: str, wanted: Origin) -> ReplayBuffer:
    """Episodes to imitate, checked against `wanted`, with continuous actions from -1 to 1."""
    if not path or is_pickle(path):  # its name may have come from a config.json
        raise UsageError("Give the expert's episodes with --expert FILE, in HDF5 or from Minari.")
    return load_for(path, None, wanted)


@contextmanager
def plain_notes() -> Iterator[None]:
    """Show what an import assumed as plain lines, without Python's source location."""
    show = warnings.showwarning

    def note(message: Any, category: type[Warning], *others: Any, **named: Any) -> None:
        if issubclass(category, AssumptionWarning):
            print(f"note: {message}", file=sys.stderr, flush=True)
        else:
            show(message, category, *others, **named)

    with warnings.catch_warnings():
        warnings.simplefilter("always", AssumptionWarning)
        warnings.showwarning = note
        yield


def _note(text: str) -> None:
    print(f"note: {text}.", file=sys.stderr, flush=True)


def _with_scaled_actions(
    buffer: ReplayBuffer, settled: Origin, has_task: bool
) -> tuple[ReplayBuffer, spaces.Box]:
    scaled, space = scale_actions(settled, stored_actions(buffer))
    if space is not settled.env_action_space:
        if has_task:
            raise UsageError(
                "the task's actions are unbounded. Bound them, or leave out --task to take the "
                "bounds from the data"
            )
        _note(f"the agent will act within the range of the data, {space}")
    column = tree.blank_like(scaled, buffer.maxsize)
    column[buffer.row_store.stored()] = scaled
    return buffer.view(relabel={"act": partial(_looked_up, column)}), space


def _looked_up(column: np.ndarray, index: np.ndarray, _: Any) -> np.ndarray:
    return column.take(index, 0)


def _observations_of(buffer: ReplayBuffer, stated: spaces.Space[Any] | None) -> spaces.Space[Any]:
    if stated is not None and (
        Schema.within(buffer.origin.preprocessing) or not isinstance(stated, spaces.Box)
    ):
        return stated
    obs = buffer.get(buffer.row_store.stored()[-1:], "obs")
    if not isinstance(obs, np.ndarray) or obs.dtype == object:
        raise UsageError("its observations are not arrays of numbers, which this script needs")
    if obs.dtype == np.uint8:
        return spaces.Box(0, 255, obs.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, obs.shape[1:])


def _discrete_space_of(act: Any) -> spaces.Discrete | None:
    """The space of actions that number some choices, or None for quantities."""
    if not isinstance(act, np.ndarray) or act.dtype.kind not in "biuf":
        raise UsageError("its actions are not numbers")
    if (act % 1 != 0).any() or act.min() < 0:
        return None
    count, distinct = int(act.max()) + 1, len(np.unique(act))
    # Choices are numbered densely, unlike whole quantities such as 0, 200 and 400 kW.
    is_dense = distinct > 1 and count <= 4 * distinct
    if act.dtype.kind == "f" and not (is_dense and act.size == len(act)):
        return None
    if act.size > len(act):
        if not is_dense:
            return None
        raise UsageError(
            "each of its actions is several whole numbers, which may be choices. Give --task, or "
            "--action-units env if they are quantities"
        )
    if count > _MAX_ACTIONS:
        raise UsageError(f"it has the action {count - 1:,}; the limit is {_MAX_ACTIONS - 1:,}")
    _note(f"taking the actions to be 0 to {count - 1}, as in the data")
    return spaces.Discrete(count)
