"""Turning any files that we can read into one of our own."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from mylib.core.errors import UsageError
from mylib.core.files import require_writable
from mylib.data.batch import Batch
from mylib.data.buffer.replay import ReplayBuffer, VectorReplayBuffer, own_attributes
from mylib.data.buffer.view import View
from mylib.data.files.action_units import ActionUnits, settle_units
from mylib.data.files.fit import require_fit, stored_actions
from mylib.data.files.loading import is_pickle, open_buffer
from mylib.data.formats import guards, minari, native
from mylib.data.formats.opening import report
from mylib.data.formats.writer import HDF5Writer
from mylib.data.origin import Origin, same_game
from mylib.data.readonly import FileBuffer
from mylib.data.tables.roles import Roles, is_table
from mylib.env.registry import is_atari

if TYPE_CHECKING:
    from mylib.data.tables.log import TableLog

_Part = ReplayBuffer | minari.Dataset


def convert(
    sources: Sequence[str | Path],
    destination: str | Path,
    origin: Origin | None = None,
    *,
    action_units: ActionUnits | None = None,
    action_bounds: Sequence[float] = (),
) -> None:
    """Write the rows of anything that `load_buffer` reads to one file, a little at a time.

    A single buffer keeps its envs and positions. Several become one stream, in which an episode
    that a source left open is closed as truncated.

    Args:
        sources: the files to read, in order.
        destination: the HDF5 file to write.
        origin: the task that the rows came from, and its env's spaces, to check them against.
        action_units: as for `load_buffer`, and so is `action_bounds`.
    """
    if isinstance(sources, str | Path) or not sources:
        raise UsageError("give a list of one or more files to convert")
    _require_destination(destination)
    with ExitStack() as opened:
        parts = [(source, _open(source, opened)) for source in sources]
        merged = _common_origin(parts, origin or Origin(), action_units, action_bounds)
        first = parts[0][1]
        # The sources are closed before the destination is replaced: it may be one of them, and
        # Windows does not replace an open file.
        if len(parts) == 1 and isinstance(first, ReplayBuffer) and not isinstance(first, View):
            first.origin, is_vector = merged, isinstance(first, VectorReplayBuffer)
            with native.create(destination, "gzip") as output, opened:
                return native.save(first.row_store, output, is_vector, own_attributes(first))
        compact = any(part.options["ignore_obs_next"] for _, part in parts)
        options = {**first.options, "ignore_obs_next": compact}
        with HDF5Writer(destination, **options) as writer, opened:
            writer.origin = merged
            for source, part in parts:
                with guards.reading(source):
                    if isinstance(part, ReplayBuffer):
                        writer.update(part)
                    else:
                        writer.extend(part.chunks())
                        report(source, part.assumptions)


def convert_tables(
    sources: Sequence[Any], destination: str | Path, roles: Roles, **options: Any
) -> "TableLog":
    """Write tables with the same columns to one file.

    `options` are those of `ReplayBuffer.from_table` that name no column.
    """
    from mylib.data.tables.log import TableLog

    _require_destination(destination)
    rows = TableLog(sources, roles, **options)
    with HDF5Writer(destination, **rows.options) as writer:
        writer.origin = rows.origin
        writer.extend(rows.chunks())
    report(rows.name, rows.assumptions)
    return rows


def _require_destination(destination: str | Path) -> None:
    if is_pickle(destination) or is_table(destination):
        raise UsageError(f"{destination} would be an HDF5 file, so end its name in .hdf5")
    require_writable(destination)


def _open(source: str | Path, opened: ExitStack) -> _Part:
    if (folder := minari.find(source)) is not None:
        with guards.reading(source):
            return minari.Dataset.open(folder)
    buffer = open_buffer(source)
    return opened.enter_context(buffer) if isinstance(buffer, FileBuffer) else buffer


def _first_rows(dataset: minari.Dataset) -> ReplayBuffer:
    """A few transitions, by which to tell whether the rest would fit a task."""
    rows = next(dataset.chunks())
    buffer = ReplayBuffer(len(rows.rew))
    buffer.origin = dataset.origin
    buffer.row_store.extend([rows])
    return buffer


def _common_origin(
    parts: list[tuple[str | Path, _Part]],
    task: Origin,
    units: ActionUnits | None,
    bounds: Sequence[float],
) -> Origin:
    """What holds for the rows of every part, once each has been checked against it."""
    origins = [part.origin for _, part in parts]
    own = task.action_space or next(filter(None, (one.env_action_space for one in origins)), None)
    # Once joined, actions in one file's units would pass for being in another's.
    may_differ = len({(one.action_space is None, one.maybe_scaled) for one in origins}) > 1 and any(
        one.maybe_scaled or isinstance(one.action_space, spaces.Box) for one in origins
    )
    needs_units = isinstance(own, spaces.Box) or may_differ or units is not None or len(bounds) > 0
    merged = replace(task, observation_space=None, action_space=None if needs_units else own)
    for source, part in parts:
        with guards.reading(source):
            _require_same_stacking(part, parts[0][1])
            rows, known = part if isinstance(part, ReplayBuffer) else _first_rows(part), part.origin
            if needs_units and len(rows):
                known = settle_units(known, stored_actions(rows), own, units, bounds)
            merged = _merged(merged, known)
            if task != Origin() or len(parts) > 1:
                require_fit(rows, replace(merged, observation_space=_shown(task, known, rows)))
    return merged


def _shown(task: Origin, known: Origin, rows: ReplayBuffer) -> spaces.Space[Any] | None:
    """The space that rows must fit, given what may have been done to the task's observations."""
    is_recorded = known.task is not None and known.observation_space is not None  # on this game
    if is_recorded or not len(rows) or (space := task.observation_space) is None:
        return None
    obs = rows.get(rows.sample_indices(0)[-1:], "obs")
    if is_atari(task.task or "") and isinstance(obs, np.ndarray) and 84 in obs.shape[1:]:
        return None  # the usual preprocessing
    if isinstance(obs, Batch) and set(obs.keys()) == {"obs", "mask"} and space.shape is not None:
        return spaces.Dict(obs=space, mask=spaces.MultiBinary(obs.mask.shape[1:]))
    if rows.stack_num > 1 and isinstance(space, spaces.Box):
        return batch_space(space, rows.stack_num)
    return space


def _merged(known: Origin, new: Origin) -> Origin:
    if not same_game(known.task, new.task):
        raise UsageError(f"it was recorded on {new.task!r}, not on {known.task!r}")
    if known.action_space is not None and new.action_space not in (None, known.action_space):
        raise UsageError(f"its actions are from {new.action_space}, not {known.action_space}")
    if known.preprocessing and new.preprocessing not in ({}, known.preprocessing):
        raise UsageError(f"its preprocessing is {new.preprocessing}, not {known.preprocessing}")
    stated: dict[str, Any] = {key: value for key, value in vars(known).items() if value}
    return Origin(**{**vars(new), **stated})


def _require_same_stacking(part: _Part, first: _Part) -> None:
    for key in ("stack_num", "save_only_last_obs"):
        if part.options[key] != first.options[key]:
            raise UsageError(f"its {key} is {part.options[key]}, unlike the first file's")
