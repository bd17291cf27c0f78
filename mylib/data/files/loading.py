"""Telling what kind of file holds a buffer, and loading it."""

import pickle
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from mylib.core.errors import UsageError
from mylib.core.resources import usable_memory
from mylib.data import tree
from mylib.data.action_units import ActionUnits, settle_units
from mylib.data.buffer.replay import ReplayBuffer, VectorReplayBuffer
from mylib.data.checks import stored_actions
from mylib.data.files import flat, guards, minari, native, tianshou
from mylib.data.files.column import FileColumn, chunk_rows
from mylib.data.files.contents import Contents, fill
from mylib.data.prioritized import PrioritizedReplayBuffer, PrioritizedVectorReplayBuffer
from mylib.data.readonly import FileBuffer
from mylib.data.store import columns

_SHARE_OF_MEMORY = 0.75  # that a buffer may take before it is read lazily
_CLASSES: dict[tuple[bool, bool], type[ReplayBuffer]] = {  # by: has rings, has priorities
    (False, False): ReplayBuffer,
    (True, False): VectorReplayBuffer,
    (False, True): PrioritizedReplayBuffer,
    (True, True): PrioritizedVectorReplayBuffer,
}


class AssumptionWarning(UserWarning):
    """Says what another library's file lacks, and how it was read without that."""


def load_buffer(
    source: str | Path,
    lazy: bool | None = None,
    *,
    action_units: ActionUnits | None = None,
    action_bounds: Sequence[float] = (),
) -> ReplayBuffer:
    """Load an HDF5 file, a pickle or a Minari dataset.

    A name that ends in `.pkl` is unpickled, which can run any code: load only your own.

    Args:
        lazy: read an HDF5 file's rows as they are sampled. By default, if they would not fit.
        action_units: for a file that does not say, whether its continuous actions are in the env's
            own units ("env") or "scaled" to run from -1 to 1. The buffer's `origin` records it.
        action_bounds: likewise the env's bounds: a low and a high, or every low, then every high.
    """
    if _is_hdf5(source):
        buffer = load_hdf5(ReplayBuffer, source, lazy)
    elif lazy:
        raise UsageError(f"Cannot read {source} lazily. Make it an HDF5 file with `mylib convert`.")
    else:
        buffer = _unpickle(Path(source)) if is_pickle(source) else load_minari(source)
    if action_units is not None or len(action_bounds):
        with guards.reading(source):
            act = stored_actions(buffer)
            buffer.origin = settle_units(buffer.origin, act, None, action_units, action_bounds)
    return buffer


def open_buffer(source: str | Path) -> ReplayBuffer:
    """`load_buffer`, lazily if the format allows it."""
    return load_buffer(source, lazy=_is_hdf5(source))


def _is_hdf5(source: str | Path) -> bool:
    return not is_pickle(source) and minari.find(source) is None


def is_pickle(source: str | Path) -> bool:
    return Path(source).suffix.lower() == ".pkl"


def load_hdf5(
    cls: type[ReplayBuffer], path: str | Path, lazy: bool | None, device: Any = None
) -> ReplayBuffer:
    if lazy and cls not in (ReplayBuffer, VectorReplayBuffer):
        raise UsageError(f"a lazy buffer cannot be a {cls.__name__}: leave out lazy=True")
    with guards.reading(path), ExitStack() as opened:
        file = opened.enter_context(guards.open_file(Path(path)))
        reader = next((one for one in (native, tianshou, flat) if one.recognizes(file)), None)
        if reader is None:
            if guards.has_entries(file, "episode_0"):
                raise ValueError("it is part of a Minari dataset: use ReplayBuffer.from_minari")
            raise ValueError("it is HDF5, but not a buffer of mylib's, Tianshou's or D4RL's")
        contents = reader.read(file)
        if contents.tensor_paths and torch.device(device or "cpu").type != "cpu":
            raise ValueError(f"a buffer keeps its tensors on the CPU: leave out device={device!r}")
        if lazy is None:
            size = contents.maxsize * columns.row_bytes(contents.columns)
            lazy = size > _SHARE_OF_MEMORY * usable_memory()
        buffer = object.__new__(FileBuffer if lazy else _class_for(cls, contents))
        fill(buffer, contents, lazy)
        if isinstance(buffer, FileBuffer):
            buffer.hold(file, Path(path).resolve())
            opened.pop_all()
            if _has_long_chunks(contents):
                contents.assumptions.append(
                    "its chunks are too long to sample from quickly; `mylib convert` mends that"
                )
    report(path, contents.assumptions)
    return buffer


def load_minari(source: str | Path) -> ReplayBuffer:
    with guards.reading(source):
        if (folder := minari.find(source)) is None:
            raise ValueError("it is neither a Minari dataset's folder nor the id of a local one")
        dataset = minari.Dataset.open(folder)
        buffer = ReplayBuffer(dataset.steps, **dataset.options)
        buffer.origin = dataset.origin
        buffer._extend(dataset.chunks())
    report(source, dataset.assumptions)
    return buffer


def report(source: str | Path, assumptions: Iterable[str]) -> None:
    for assumption in assumptions:
        warnings.warn(f"{source}: {assumption}.", AssumptionWarning, stacklevel=4)


def _class_for(cls: type[ReplayBuffer], contents: Contents) -> type[ReplayBuffer]:
    """The file chooses among our own classes. A user's subclass is kept."""
    if issubclass(cls, PrioritizedReplayBuffer) and not contents.priorities:
        raise ValueError("it has no priorities: use ReplayBuffer.load_hdf5")
    if cls not in _CLASSES.values():
        return cls
    return _CLASSES[contents.is_vector, bool(contents.priorities)]


def _has_long_chunks(contents: Contents) -> bool:
    leaves = (leaf for _, leaf in tree.leaves(contents.columns.get("obs", {})))
    return any(isinstance(x, FileColumn) and x.rows_per_read > 16 * chunk_rows(x) for x in leaves)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if module.split(".")[0] == "tianshou":
            raise UsageError("it is Tianshou's pickle; have Tianshou write it again with save_hdf5")
        return super().find_class(module, name)


def _unpickle(path: Path) -> ReplayBuffer:
    with guards.reading(path), path.open("rb") as file:
        try:
            buffer = _Unpickler(file).load()
        except (pickle.UnpicklingError, EOFError, ImportError, AttributeError) as error:
            raise ValueError(f"it is not a whole pickle of a buffer ({error})") from error
        if not isinstance(buffer, ReplayBuffer):
            raise ValueError(f"it holds a {type(buffer).__name__}, not a buffer")
    return buffer
