"""What a file holds, whatever its format, and making a store of that."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from mylib.core.resources import require_memory
from mylib.core.rng import new_generator
from mylib.data import tree
from mylib.data.formats import guards
from mylib.data.formats.column import FileColumn, blocks, is_narrow
from mylib.data.origin import Origin
from mylib.data.store import columns
from mylib.data.store.episodes import find_episodes
from mylib.data.store.priorities import Priorities
from mylib.data.store.store import Store

_FLAGS = ("terminated", "truncated", "done")


@dataclass
class Contents:
    """A leaf of `columns` is a `FileColumn`, or an array where the file's values needed work."""

    is_vector: bool
    options: dict[str, Any]
    capacity: int
    rings: dict[str, np.ndarray]  # each ring's cursor, length and beheaded
    columns: dict[str, Any]
    file_rows: np.ndarray  # where the stored rows are in `columns`, oldest first and ring by ring
    side_columns: dict[str, tuple[np.ndarray, Any]] = field(default_factory=dict)  # rows, values
    open_episodes: list[np.ndarray] | None = None  # each ring's return, length and start
    priorities: tuple[dict[str, Any], np.ndarray] | None = None  # for `Priorities.restored`
    tensor_paths: set[tree.Path] = field(default_factory=set)
    attributes: dict[str, Any] = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)
    assumptions: list[str] = field(default_factory=list)

    @property
    def maxsize(self) -> int:
        return self.capacity * len(self.rings["length"])


def check_rings(capacity: int, cursor: np.ndarray, length: np.ndarray) -> None:
    """To be called before anything is allocated by these numbers."""
    guards.require_at_most(len(length), guards.MAX_STREAMS, "streams")
    guards.require_at_most(capacity * len(length), guards.MAX_ROWS, "rows")
    if not (
        cursor.shape == length.shape == (len(length),)
        and ((cursor >= 0) & (cursor < capacity) & (length <= capacity)).all()
        and ((cursor == length) | (length == capacity)).all()
    ):
        raise ValueError("its write positions do not agree with its sizes")


def check_lengths(rows: Any, count: int) -> None:
    for path, leaf in tree.leaves(rows):
        if len(leaf) != count:
            raise ValueError(f"{'.'.join(path)!r} has {len(leaf):,} rows, not {count:,}")


def as_store(contents: Contents, lazy: bool) -> Store:
    """If `lazy`, wide columns stay in the file."""
    _check_fields(contents)
    size = contents.maxsize
    kept = {path: leaf for path, leaf in tree.leaves(contents.columns) if _is_kept(leaf, lazy)}
    require_memory(
        size * sum(map(columns.row_bytes, kept.values())),
        f"A buffer of {size:,} rows",
        "Use a machine with more." if lazy else "Load it with lazy=True.",
    )
    store = Store(new_generator(), len(contents.rings["length"]), size, **contents.options)
    store.rings.restore(contents.rings)
    data, file_rows = store.data, contents.file_rows

    def in_blocks(like: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Rows of the store with theirs in the file, so few at a time that they take no room."""
        for part in blocks(like, len(file_rows)):
            yield store.rings.nth(np.arange(part.start, part.stop)), file_rows[part]

    slots = np.zeros(size if lazy else 0, np.int32)
    for index, rows in in_blocks(slots) if lazy else ():
        slots[index] = rows + 1

    def place(leaf: Any) -> Any:
        if not _is_kept(leaf, lazy):
            return leaf.arranged(slots)
        column = tree.blank_like(leaf, size)
        for index, rows in in_blocks(leaf):
            column[index] = leaf[rows]
        column.flags.writeable = not lazy
        return column

    for name, (rows, values) in contents.side_columns.items():
        pool = tree.map_leaves(partial(_as_pool, lazy=lazy), values)
        data.side_columns[name].adopt(store.rings.nth(file_rows.argsort()[rows]), pool)
    data.columns |= tree.map_leaves(place, contents.columns)
    data.may_lack_next = any(data.lacks_next(index).any() for index, _ in in_blocks(slots))
    if contents.open_episodes is None:
        _recount_open_episodes(store)
    else:
        store.tally.returns, store.tally.lengths, store.episode_start = contents.open_episodes
    store.tensor_paths, store.origin = contents.tensor_paths, contents.origin
    store.read_only = "it was loaded with lazy=True" if lazy else None
    if contents.priorities:
        settings, masses = contents.priorities
        store.priorities = Priorities.restored(data, settings, masses)
    return store


def _is_kept(leaf: Any, lazy: bool) -> bool:
    return not lazy or not isinstance(leaf, FileColumn) or is_narrow(leaf)


def _as_pool(leaf: FileColumn, lazy: bool) -> Any:
    pool = leaf.arranged(np.arange(len(leaf) + 1))
    if lazy:
        return pool
    require_memory(len(pool) * columns.row_bytes(pool), "Its episodes' ends", "Use lazy=True.")
    return pool[:]


def _check_fields(contents: Contents) -> None:
    guards.require_at_most(contents.options["stack_num"], guards.MAX_STACK, "frames in a stack")
    if not len(contents.file_rows):
        return
    fields = contents.columns
    if missing := [key for key in ("obs", "act", "rew", *_FLAGS) if key not in fields]:
        raise KeyError(missing[0])
    for key in ("rew", *_FLAGS):
        column, is_flag = fields[key], key in _FLAGS
        if isinstance(column, dict) or column.dtype != (bool if is_flag else np.float64):
            raise ValueError(f"its {key} has the wrong type")
        if is_flag and column.ndim > 1:
            raise ValueError(f"its {key} has more than one flag a row")


def _recount_open_episodes(store: Store) -> None:
    store.open_episodes(np.arange(store.rings.count))
    episodes = find_episodes(store)
    first = episodes.rows[episodes.starts]
    is_open = ~store.data.done[episodes.rows[episodes.starts + episodes.lengths - 1]]
    rings = first[is_open] // store.rings.capacity
    store.tally.add(rings, episodes.returns[is_open], episodes.lengths[is_open])
    store.episode_start[rings] = first[is_open]
