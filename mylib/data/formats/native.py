"""Our own HDF5 format, which docs/file-format.md describes."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path, require_writable
from mylib.core.resources import require_memory
from mylib.data import tree
from mylib.data.formats import guards, text
from mylib.data.formats.column import as_columns, blocks
from mylib.data.formats.contents import Contents, check_lengths, check_rings
from mylib.data.formats.table import Table
from mylib.data.origin import origin_from_json, origin_to_json
from mylib.data.store.compact import OPTIONS
from mylib.data.store.rings import Rings
from mylib.data.store.store import Store

VERSION = 1
_VERSION_KEY = "mylib_buffer_version"
_COMPRESSIONS = ("gzip", "lzf", None)


def save(store: Store, output: "Output", is_vector: bool, attributes: dict[str, Any]) -> None:
    rings = store.rings
    for part in blocks(store.columns, len(store)):
        output.append(store, rings.nth(np.arange(part.start, part.stop)))
    output.finish(store, rings, store.episode_start, is_vector, attributes)


class Output:
    """A file being written: rows are appended, and the header comes last."""

    def __init__(self, file: h5py.File, compression: str | None) -> None:
        self._file, self._compression = file, compression
        self._rows = Table(file.create_group("rows", track_order=True), compression)
        self._others = Table(file, compression)
        self._side_tables: dict[str, Table] = {}

    def append(self, store: Store, index: np.ndarray) -> None:
        """Add these rows of `store`. Each ring's must come in the order that they happened."""
        for name, column in store.data.side_columns.items():
            if len(rows := np.flatnonzero(column.has(index))):
                entries = {"row": self._rows.length + rows, "value": column.read(index[rows])}
                self._side_table(name).append(entries, len(rows))
        self._rows.append(tree.take(store.columns, index), len(index))
        streams = (index // store.rings.capacity).astype(np.int32)
        self._others.append({"stream": streams}, len(index))
        if store.priorities:
            masses = store.priorities.masses[index]
            self._side_table("priorities").append({"mass": masses}, len(index))

    def _side_table(self, name: str) -> Table:
        if name not in self._side_tables:
            group = self._file.create_group(name, track_order=True)
            self._side_tables[name] = Table(group, self._compression, (name,))
        return self._side_tables[name]

    def finish(
        self,
        store: Store,
        rings: Rings,
        episode_start: np.ndarray,
        is_vector: bool,
        attributes: dict[str, Any],
    ) -> None:
        """Write the header of a store like `store`, whose rings are as given."""
        header = {
            "vector": is_vector or rings.count > 1,
            "options": store.options,
            "capacity": int(rings.capacity),
            "cursor": rings.cursor.tolist(),
            "beheaded": rings.beheaded.tolist(),
            "episode_return": store.tally.returns.tolist(),
            "episode_length": store.tally.lengths.tolist(),
            "episode_start": episode_start.tolist(),
            "tensors": sorted(store.tensor_paths),
            "attributes": _as_text(attributes),
            **origin_to_json(store.origin),
        }
        if store.priorities:
            header["priorities"] = store.priorities.settings()
        content = json.dumps(header).encode()
        if len(content) > guards.MAX_HEADER_BYTES:
            raise UsageError(f"its spaces and attributes pass {guards.MAX_HEADER_BYTES:,} bytes")
        self._file.create_dataset("header", data=np.array([content]), fletcher32=True)
        self._file.attrs[_VERSION_KEY] = VERSION


@contextmanager
def create(path: str | Path, compression: str | None) -> Iterator[Output]:
    """Write beside `path`, and replace it only if the block succeeds."""
    if compression not in _COMPRESSIONS:
        raise UsageError(f"compression must be one of {_COMPRESSIONS}, got {compression!r}")
    require_writable(path)
    with (
        atomic_path(path) as partial,
        # This layout checksums HDF5's own records. With a chunk cache, a full disk crashes HDF5.
        h5py.File(partial, "w", libver=("v110", "v110"), rdcc_nbytes=0) as file,
    ):
        yield Output(file, compression)


def recognizes(file: h5py.File) -> bool:
    return _VERSION_KEY in file.attrs


def read(file: h5py.File) -> Contents:
    if (version := file.attrs[_VERSION_KEY]) not in range(1, VERSION + 1):
        raise ValueError(f"it has format version {version}; upgrade mylib to read it")
    entries = guards.outline(file)
    guards.require_at_most(entries["header"].nbytes, guards.MAX_HEADER_BYTES, "bytes of header")
    header = json.loads(entries["header"][0])
    capacity, cursor = int(header["capacity"]), np.array(header["cursor"], int)
    streams = _read_indices(entries.get("stream"), len(cursor))
    counts = (
        np.bincount(streams[part], minlength=len(cursor)) for part in blocks(streams, len(streams))
    )
    length = sum(counts, np.zeros(len(cursor), int))
    check_rings(capacity, cursor, length)
    fields = as_columns(entries["rows"])
    check_lengths(fields, len(streams))
    side_columns = {}
    for name in entries.keys() & {"obs_next", "lead_in"}:
        rows = _read_indices(entries[name]["row"], len(streams))
        side_columns[name] = rows, as_columns(entries[name]["value"])
        check_lengths({name: side_columns[name][1]}, len(rows))
    per_stream = {"episode_return": float, "episode_length": int, "episode_start": int}
    open_episodes: list[np.ndarray] = [
        np.array(header[key], dtype) for key, dtype in per_stream.items()
    ]
    check_lengths(dict(zip(per_stream, open_episodes)), len(cursor))
    file_rows, priorities = np.arange(len(streams), dtype=np.int32), None
    if (streams[1:] < streams[:-1]).any():
        file_rows[:] = streams.argsort(kind="stable")
    if "priorities" in header:
        masses = as_columns(entries["priorities"]["mass"]) if len(streams) else np.empty(0)
        check_lengths({"priorities": masses}, len(streams))
        if isinstance(masses, dict) or masses.ndim != 1 or masses.dtype != np.float64:
            raise ValueError("its priorities are not a list of numbers")
        priorities = dict(header["priorities"]), masses[:][file_rows]
    return Contents(
        is_vector=bool(header["vector"]),
        options={key: int(header["options"][key]) for key in OPTIONS},
        capacity=capacity,
        rings={"cursor": cursor, "length": length, "beheaded": np.array(header["beheaded"], bool)},
        columns=fields,
        file_rows=file_rows,
        priorities=priorities,
        side_columns=side_columns,
        open_episodes=open_episodes,
        tensor_paths=set(map(tuple, header["tensors"])),
        attributes={name: text.loads(value) for name, value in dict(header["attributes"]).items()},
        origin=origin_from_json(header),
    )


def _read_indices(dataset: h5py.Dataset | None, limit: int) -> np.ndarray:
    if dataset is None:
        return np.empty(0, int)
    column = as_columns(dataset)
    if isinstance(column, dict) or column.ndim != 1 or column.dtype.kind != "i":
        raise ValueError("its row numbers are not a list of integers")
    require_memory(len(column) * 16, f"Keeping track of {len(column):,} rows", "")
    if not ((values := dataset[()]) >= 0).all() or not (values < limit).all():
        raise ValueError(f"{dataset.name!r} points outside the file")
    return values


def _as_text(attributes: dict[str, Any]) -> dict[str, str]:
    saved = {}
    for name, value in attributes.items():
        try:
            saved[name] = text.dumps(value)
        except TypeError as kind:
            message = f"The buffer's attribute {name} holds a {kind}, and is not saved."
            warnings.warn(message, stacklevel=1)
    return saved
