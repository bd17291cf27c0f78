"""Turning any files that we can read into one of our own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mylib.core.errors import UsageError
from mylib.core.files import require_writable
from mylib.data.buffer import ReplayBuffer
from mylib.data.checks import require_fit
from mylib.data.files import guards, minari
from mylib.data.files.loading import is_pickle, load_buffer, report
from mylib.data.files.writer import HDF5Writer
from mylib.data.origin import Origin, is_scaled, same_game

_Part = ReplayBuffer | minari.Dataset


def convert(
    sources: Sequence[str | Path], destination: str | Path, origin: Origin | None = None
) -> None:
    """Write the rows of anything that `load_buffer` reads to one file, a little at a time.

    A single buffer keeps its rings and positions. Several become one stream, in which an episode
    that a source left open is closed as truncated.

    Args:
        origin: the task that the rows came from. They are checked against it.
    """
    if isinstance(sources, str | Path) or not sources:
        raise UsageError("give a list of one or more files to convert")
    if is_pickle(destination):
        raise UsageError(f"{destination} would be an HDF5 file, so end its name in .hdf5")
    require_writable(destination)
    parts = [(source, _open(source)) for source in sources]
    merged, first = origin or Origin(), parts[0][1]
    if is_scaled(first.origin.action_space, merged.action_space):
        merged = replace(merged, action_space=first.origin.action_space)
    for source, part in parts:
        with guards.reading(source):
            merged = _merged(merged, part.origin)
            _require_same_stacking(part, first)
    for source, part in parts:
        if isinstance(part, ReplayBuffer) and (origin or len(parts) > 1):
            with guards.reading(source):
                require_fit(part, merged)
    if len(parts) == 1 and isinstance(first, ReplayBuffer):
        first.origin = merged
        return first.save_hdf5(destination)
    compact = any(part.options["ignore_obs_next"] for _, part in parts)
    with HDF5Writer(destination, **{**first.options, "ignore_obs_next": compact}) as writer:
        writer.origin = merged
        for source, part in parts:
            with guards.reading(source):
                if isinstance(part, ReplayBuffer):
                    writer.update(part)
                else:
                    writer._extend(part.chunks())
                    report(source, part.assumptions)


def _open(source: str | Path) -> _Part:
    if (folder := minari.find(source)) is None:
        return load_buffer(source, lazy=True)
    with guards.reading(source):
        return minari.Dataset.open(folder)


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
