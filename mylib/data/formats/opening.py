"""Telling which format a file has, and reading it into a store."""

import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from mylib.core.resources import usable_memory
from mylib.core.rng import new_generator
from mylib.data import tree
from mylib.data.formats import flat, guards, minari, native, tianshou
from mylib.data.formats.column import FileColumn, chunk_rows
from mylib.data.formats.contents import Contents, as_store
from mylib.data.store import columns
from mylib.data.store.store import OpenFile, Store

_SHARE_OF_MEMORY = 0.75  # that a buffer may take before it is read lazily


class AssumptionWarning(UserWarning):
    """Says what another library's file lacks, and how it was read without that."""


def read_hdf5(
    path: str | Path, lazy: bool | None, device: Any, priorities: bool | None
) -> tuple[Store, Contents]:
    """With `lazy=None`, the rows stay in the file if they would not fit in memory.

    `priorities` says whether rows will be drawn by priority. With None, the file decides.
    """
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
        if priorities and not contents.priorities:
            raise ValueError("it has no priorities: use ReplayBuffer.load_hdf5")
        if lazy is None:
            size = contents.maxsize * columns.row_bytes(contents.columns)
            lazy = size > _SHARE_OF_MEMORY * usable_memory()
        if contents.priorities and (lazy or priorities is False):
            contents.assumptions.append("its priorities play no part in drawing rows this way")
            if not lazy:  # a lazy buffer keeps them to save again
                contents.priorities = None
        store = as_store(contents, lazy)
        if lazy:
            status = Path(path).stat()
            stamp = status.st_size, status.st_mtime_ns
            store.source = OpenFile(file.close, str(Path(path).resolve()), stamp)
            opened.pop_all()
            if _has_long_chunks(contents):
                contents.assumptions.append(
                    "its chunks are too long to sample from quickly; `mylib convert` mends that"
                )
    report(path, contents.assumptions)
    return store, contents


def read_minari(source: str | Path) -> Store:
    with guards.reading(source):
        if (folder := minari.find(source)) is None:
            raise ValueError("it is neither a Minari dataset's folder nor the id of a local one")
        dataset = minari.Dataset.open(folder)
        store = Store(new_generator(), 1, dataset.steps, **dataset.options)
        store.origin = dataset.origin
        store.extend(dataset.chunks())
    report(source, dataset.assumptions)
    return store


def report(source: str | Path, assumptions: Iterable[str]) -> None:
    for assumption in assumptions:
        warnings.warn(f"{source}: {assumption}.", AssumptionWarning, stacklevel=4)


def _has_long_chunks(contents: Contents) -> bool:
    leaves = (leaf for _, leaf in tree.leaves(contents.columns.get("obs", {})))
    return any(isinstance(x, FileColumn) and x.rows_per_read > 16 * chunk_rows(x) for x in leaves)
