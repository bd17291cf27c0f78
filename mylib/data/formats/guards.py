"""Looking into an HDF5 file without trusting what it declares."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from mylib.core.errors import MylibError, UsageError

MAX_DEPTH = 32
MAX_ENTRIES = 10_000
MAX_ROWS = 2**31 - 2  # slots are int32, and 0 means none
MAX_STREAMS = 2**16
MAX_STACK = 2**12
MAX_ROW_BYTES = 2**30
MAX_HEADER_BYTES = 2**26

# A damaged file can make h5py, or the code that interprets it, raise any of these.
_DAMAGE = (
    OSError,
    LookupError,
    ValueError,
    TypeError,
    RuntimeError,
    ArithmeticError,
    AssertionError,
)


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    """Turn whatever goes wrong into one message that names the file."""
    try:
        yield
    except (MylibError, *_DAMAGE) as error:
        if str(path) in str(error) and isinstance(error, MylibError):
            raise
        kind = type(error) if isinstance(error, MylibError) else UsageError
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise kind(f"Cannot load {path}: {reason}") from error


def open_file(path: Path) -> h5py.File:
    if not path.is_file():
        raise ValueError("it is not a file" if path.exists() else "there is no such file")
    if not h5py.is_hdf5(path):
        raise ValueError("it is not an HDF5 file")
    return h5py.File(path, "r", rdcc_nbytes=0)  # `FileColumn` reads each chunk only once


def has_entries(group: h5py.Group, *names: str) -> bool:
    """`in`, without following links."""
    return all(group.id.links.exists(name.encode()) for name in names)


def member(group: h5py.Group, name: str) -> Any:
    """`group[name]`, if all of its data lies in this file."""
    where = f"{group.name.rstrip('/')}/{name}"
    if not has_entries(group, name):
        raise KeyError(where)
    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{where!r} is a link, which could lead to another file")
    entry = group[name]
    if isinstance(entry, h5py.Dataset):
        _check_dataset(entry)
    return entry


def outline(group: h5py.Group) -> dict[str, Any]:
    """The group as nested dicts of datasets, each of them checked."""
    entries = 0

    def walk(node: h5py.Group, depth: int) -> dict[str, Any]:
        nonlocal entries
        entries += len(node)
        if depth > MAX_DEPTH:
            raise ValueError(f"its groups are nested more than {MAX_DEPTH} deep")
        if entries > MAX_ENTRIES:
            raise ValueError(f"it has more than {MAX_ENTRIES:,} groups and datasets")
        members = {name: member(node, name) for name in node}
        return {
            name: entry if isinstance(entry, h5py.Dataset) else walk(entry, depth + 1)
            for name, entry in members.items()
            if not isinstance(entry, h5py.Datatype)
        }

    return walk(group, 0)


def require_at_most(count: int, limit: int, what: str) -> None:
    if not 0 <= count <= limit:
        raise ValueError(f"it declares {count:,} {what}; the limit is {limit:,}")


def _check_dataset(dataset: h5py.Dataset) -> None:
    name, shape, chunks = repr(dataset.name), dataset.shape or (), dataset.chunks
    if dataset.is_virtual or dataset.external:
        raise ValueError(f"{name} keeps its data in another file")
    piece = max(math.prod(shape[1:]), math.prod(chunks or ())) * dataset.dtype.itemsize
    require_at_most(piece, MAX_ROW_BYTES, f"bytes in one row or chunk of {name}")
    # HDF5 reads what was never written as zeros, so a tiny file can declare any size.
    if chunks:
        wanted = math.prod(-(-side // chunk) for side, chunk in zip(shape, chunks))
        complete = (
            wanted <= dataset.file.id.get_filesize() and dataset.id.get_num_chunks() >= wanted
        )
    else:
        complete = not dataset.size or dataset.id.get_storage_size() >= dataset.nbytes
    if not complete:
        raise ValueError(f"{name} declares the shape {shape}, but does not hold that much data")
