"""All that a buffer holds: its rows, their open episodes, and how they are drawn."""

import copy
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from mylib.core.errors import UsageError, require_keys
from mylib.core.jit import jitted
from mylib.core.plain import from_plain, to_plain
from mylib.core.rng import new_generator
from mylib.data import tree
from mylib.data.batch import Batch, adopt, wrap
from mylib.data.origin import Origin, origin_from_json, origin_to_json
from mylib.data.store import indexing, sampling
from mylib.data.store.columns import rows_equal
from mylib.data.store.compact import RingColumns
from mylib.data.store.kernels import steps
from mylib.data.store.matching import matched
from mylib.data.store.priorities import Priorities
from mylib.data.store.rows import REQUIRED, as_rows
from mylib.data.store.tally import Tally

FIELDS = ("obs", "act", "rew", "terminated", "truncated", "done", "obs_next", "info", "policy")

#: Given the indices [B] of some rows and their stored values [B, ...], the values to show.
Relabel = Callable[[np.ndarray, Any], Any]
#: For each row: its index, its episode's return and length if that just ended, and its start.
Added = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

_FORMAT = 1  # of snapshots
_KEYS = ("format", "layout", "store", "tensor_paths", "episodes", "origin", "rng")
_INDEX = np.dtype(np.int64)
_FIELDS_FIRST = dict.fromkeys(FIELDS)
_NEEDED = frozenset(REQUIRED)
_STACKED = ("obs", "obs_next", "info", "policy")
_CLAIM_ROWS = "i8[:] f8[:] ?[:] ?[:] i8 ? i8[] i8[] ?[] ?[] f8[] i8[] i8[] i8[] f8[] i8[] i8[]"


class OpenFile(NamedTuple):
    close: Callable[[], None]
    path: str
    stamp: tuple[int, int]  # its size, and when it was changed


class Store:
    """What the rest of the library works with, as a buffer's `row_store`.

    The options are those of `ReplayBuffer`.
    """

    def __init__(
        self, rng: np.random.Generator, buffer_num: int, total_size: float, **options: Any
    ) -> None:
        sizes = dict(size=total_size, buffer_num=buffer_num, stack_num=options.get("stack_num", 1))
        for name, value in sizes.items():
            if not value >= 1:
                raise UsageError(f"a buffer's {name} must be at least 1, got {value}")
        count = operator.index(buffer_num)
        self.data = RingColumns(count, -(-int(total_size) // count), **options)
        self.options = self.data.options
        self.rings, self.rng, self.origin = self.data.rings, rng, Origin()
        self.tensor_paths: set[tree.Path] = set()
        self.tally, self.episode_start = Tally(count), self.rings.first_row.copy()
        self.priorities: Priorities | None = None
        self.grows = False  # whether a full ring doubles, and so overwrites nothing
        self.read_only: str | None = None  # the reason
        self.source: OpenFile | None = None  # which a lazy store's columns read
        self.relabel: dict[str, tuple[Relabel, ...]] = {}
        self.drawn: dict[str, Relabel] = {}  # how the latest draw reads, in hindsight
        self.selection: sampling.Selection | None = None

    @property
    def columns(self) -> dict[str, Any]:
        return self.data.columns

    def __len__(self) -> int:
        return len(self.selection.rows) if self.selection else sum(self.rings.length.tolist())

    def view(
        self, rows: sampling.Selection | None, relabel: Mapping[str, Relabel], uniform: bool
    ) -> "Store":
        """A read-only store over the same rows. A selection has a generator of its own."""
        view = copy.copy(self)
        view.read_only = "it is a view of another"
        view.relabel = self.relabel | {
            key: (*self.relabel.get(key, ()), function) for key, function in relabel.items()
        }
        view.priorities = None if uniform else self.priorities
        if rows:
            view.selection, view.rng = rows, new_generator()
        return view

    def add(self, batch: Any, buffer_ids: Any) -> Added:
        """See `ReplayBuffer.add`."""
        self._require_writable()
        if buffer_ids is not None and (added := self._add_as_they_are(batch, buffer_ids)):
            return added
        rings = indexing.checked_rings(self.data, [0] if buffer_ids is None else buffer_ids)
        rows, tensor_paths = as_rows(batch, None if buffer_ids is None else len(rings))
        if self.grows and self.rings.capacity in self.rings.length[rings].tolist():
            self._double()
        if buffer_ids is None and self.data.breaks_off(rows):
            index = self.data.write_after_break(rows)
            self.tally.clear(rings)
            self.episode_start[rings] = index
        else:
            index = self.data.write(rings, rows)
        self._admit(index, tensor_paths)
        self.tally.add(rings, rows["rew"])
        returns, lengths = self.tally.returns[rings], self.tally.lengths[rings]
        starts, done = self.episode_start[rings], rows["done"]
        going = ~done
        returns[going], lengths[going] = 0, 0
        if np.count_nonzero(done):
            self.open_episodes(rings[done])
        return index, returns, lengths, starts

    def extend(self, chunks: Iterable[Batch]) -> np.ndarray:
        """Append consecutive rows to the first ring, as a new episode."""
        self._require_writable()
        written: list[np.ndarray] = []
        for chunk in chunks:
            for part in indexing.slices(len(chunk.rew), self.data.size):
                written.append(self.append(chunk[part], new_episode=not written))
        return np.concatenate(written) if written else np.empty(0, int)

    def append(self, chunk: Batch, new_episode: bool = False) -> np.ndarray:
        """Write consecutive rows, no more than it holds, to the first ring."""
        ring = np.zeros(1, int)
        rows, tensor_paths = as_rows(chunk, len(chunk.rew))
        if new_episode:
            self.truncate(ring)
        self._admit(index := self.data.write(ring, rows), tensor_paths)
        open_from = np.flatnonzero(np.r_[True, rows["done"]])[-1]
        if open_from:
            self.tally.clear(ring)
            self.episode_start[0] = (index[open_from - 1] + 1) % self.data.size
        self.tally.add(ring, rows["rew"][open_from:].sum(0)[None], len(index) - open_from)
        return index

    def truncate(self, rings: np.ndarray) -> None:
        """Close the open episodes of `rings`, so that later rows do not continue them."""
        self._require_writable()
        rows = np.intersect1d(self.unfinished(), self.rings.newest()[rings])
        if len(rows):
            self.columns["truncated"][rows] = self.data.done[rows] = True
        self.open_episodes(rings)

    def open_episodes(self, rings: np.ndarray) -> None:
        self.tally.clear(rings)
        self.episode_start[rings] = (self.rings.first_row + self.rings.cursor)[rings]

    def clear(self, keep_statistics: bool) -> None:
        self._require_writable()
        self.data.clear()
        self.episode_start[:] = self.rings.first_row
        if not keep_statistics:
            self.open_episodes(np.arange(self.rings.count))
        if self.priorities:
            self.priorities.clear()

    def stored(self) -> np.ndarray:
        """Every row, oldest first and ring after ring, whether or not it may be sampled."""
        return self.selection.rows if self.selection else self.rings.stored()

    def unfinished(self) -> np.ndarray:
        newest = self.rings.newest()[self.rings.length > 0]
        return newest[~self.data.done[newest]]

    def has_open_episodes_of(self, other: "Store") -> bool:
        """Whether the open episodes are as long as those of `other`, and end in the same rows."""
        rows = self.unfinished()
        if not np.array_equal(self.tally.lengths, other.tally.lengths):
            return False
        if not len(rows) or not np.array_equal(rows, other.unfinished()):
            return False
        ours, theirs = (
            {key: store.data.read(rows, key, 1) for key in ("obs", "act", "rew")}
            for store in (self, other)
        )
        return bool(rows_equal(ours, theirs, len(rows)).all())

    def usable(self) -> np.ndarray:
        """Every row that may be sampled, in order."""
        return self.selection.usable().copy() if self.selection else sampling.in_order(self.data)

    def draw_uniformly(self, count: int) -> np.ndarray:
        if self.selection:
            return self.rng.choice(self.selection.usable(), count)
        return sampling.uniform(self.data, count, self.rng)

    def keys(self) -> list[str]:
        return list(_FIELDS_FIRST | self.columns)

    def read(self, index: np.ndarray, keys: Iterable[str], stack_num: int | None = None) -> Batch:
        """These fields of stored rows. One that is not stored is an empty `Batch`."""
        fields: dict[str, Any] = {}
        data, depth = self.data, stack_num or self.data.stack_num
        is_compact = depth > 1 or data.ignore_obs_next
        is_changed = is_compact or index.ndim != 1 or self.relabel or self.tensor_paths
        for key in keys:
            column = data.columns.get(key)
            if type(column) is np.ndarray and not is_changed and column.flags.c_contiguous:
                fields[key] = column.take(index, 0)
            elif column is not None or (key == "obs_next" and data.has_next_obs):
                fields[key] = self.field(index, key, depth if key in _STACKED else 1)
            else:
                fields[key] = adopt({})
        return adopt(fields)

    def field(self, index: np.ndarray, key: str, stack_num: int = 1) -> Any:
        """One field of stored rows, or a KeyError."""
        if stack_num > 1 and key in self.relabel and key not in _STACKED:
            rows = self.data.stacked_rows(index.ravel(), stack_num)  # each has a label of its own
            return self.field(rows.reshape(*index.shape, stack_num), key)
        values = self.data.read(flat := index.ravel(), key, stack_num)
        if self.tensor_paths:
            values = self.with_tensors(values, key)
        for relabel in self.relabel.get(key, ()):
            values = relabel(flat, wrap(values))
        if index.ndim > 1:
            values = tree.map_leaves(lambda x: x.reshape(*index.shape, *x.shape[1:]), values)
        values = wrap(values)
        return values[0] if index.ndim == 0 and tree.children(values) != {} else values

    def with_tensors(self, values: Any, *path: str) -> Any:
        """The values at `path`, with those that were added as tensors made tensors again."""
        if isinstance(values, dict):
            return {key: self.with_tensors(child, *path, key) for key, child in values.items()}
        if path not in self.tensor_paths or values.dtype == object:
            return values
        is_own = isinstance(values, np.ndarray) and values.flags.writeable  # and not a file's
        return torch.from_numpy(values) if is_own else values

    def priorities_state(self) -> Any:
        """As plain data, for a checkpoint that leaves out the rows. None if there are none."""
        own = self.priorities
        return to_plain([own.settings(), own.masses]) if own else None

    def set_priorities_state(self, state: Any) -> None:
        if state and self.priorities:
            settings, masses = from_plain(state)
            self.priorities = Priorities.restored(self.data, settings, masses[self.stored()])

    def snapshot(self) -> dict[str, Any]:
        """Everything, in arrays that share the store's memory."""
        state = {
            "format": _FORMAT,
            "layout": {"buffer_num": self.rings.count, "total_size": self.data.size} | self.options,
            "store": self.data.snapshot(),
            "tensor_paths": sorted(self.tensor_paths),
            "episodes": [self.tally.returns, self.tally.lengths, self.episode_start],
            "origin": origin_to_json(self.origin),
            "rng": self.rng.bit_generator.state,
        }
        if own := self.priorities:
            state["priorities"] = [own.settings(), own.masses[self.stored()]]
        return state

    @classmethod
    def restored(cls, state: dict[str, Any], with_priorities: bool) -> "Store":
        if state.get("format", _FORMAT) > _FORMAT:
            raise UsageError(f"this buffer has format {state['format']}; upgrade mylib to load it")
        required = {key: state[key] for key in state.keys() - {"priorities", "attributes"}}
        require_keys(required, _KEYS, "the buffer's state")
        if with_priorities and "priorities" not in state:
            raise UsageError("this state is that of a buffer without priorities")
        self = cls(np.random.default_rng(0), **state["layout"])
        self.rng.bit_generator.state = state["rng"]
        self.data.restore(state["store"])
        self.tensor_paths, self.origin = (
            set(state["tensor_paths"]),
            origin_from_json(state["origin"]),
        )
        self.tally.returns, self.tally.lengths, self.episode_start = state["episodes"]
        if with_priorities:
            settings, masses = state["priorities"]
            self.priorities = Priorities.restored(self.data, settings, masses)
        return self

    def _add_as_they_are(self, batch: Any, buffer_ids: Any) -> Added | None:
        """`add` for rows like the stored ones, as most are. Else None, and nothing has changed."""
        data, tally, rings = self.data, self.tally, np.asarray(buffer_ids)
        columns, count = data.columns, rings.size
        if data.is_compact or type(batch) is not Batch or not columns.keys() >= _NEEDED:
            return None
        if not count or (writes := matched(columns, batch, count)) is None:
            return None
        given = vars(batch)
        rew = given["rew"]
        if type(rew) is not np.ndarray or rew.ndim > 1 or rings.dtype != _INDEX:
            return None
        if not (kernel := jitted(steps.claim_rows, _CLAIM_ROWS)):
            return None
        index, returns = np.empty(count, int), np.empty(count)
        lengths, starts, done = np.empty(count, int), np.empty(count, int), columns["done"]
        try:
            is_claimed = kernel(
                rings,
                rew.astype(float, copy=False),
                given["terminated"],
                given["truncated"],
                data.rings.capacity,
                self.grows,
                data.rings.cursor,
                data.rings.length,
                data.rings.beheaded,
                done,
                tally.returns,
                tally.lengths,
                self.episode_start,
                index,
                returns,
                lengths,
                starts,
            )
        except TypeError:  # it takes only the usual dtypes
            return None
        if not is_claimed:
            return None
        # A slice is several times quicker than an array of indices.
        rows = index if count > 1 else slice(first := index.item(), first + 1)
        for column, values in writes:
            if column is not done:
                column[rows] = values
        if self.priorities:
            self.priorities.admit(index)
        return index, returns, lengths, starts

    def _admit(self, index: np.ndarray, tensor_paths: set[tree.Path]) -> None:
        self.tensor_paths |= tensor_paths
        if self.priorities:
            self.priorities.admit(index)

    def _double(self) -> None:
        rows, ranks = self.stored(), self.rings.rank(self.episode_start)
        is_open = np.isin(self.rings.newest(), self.unfinished())
        self.data = self.data.doubled()
        self.rings = self.data.rings
        self.episode_start = self.rings.first_row + np.where(is_open, ranks, self.rings.cursor)
        if own := self.priorities:
            self.priorities = Priorities.restored(self.data, own.settings(), own.masses[rows])

    def _require_writable(self) -> None:
        if self.read_only:
            raise UsageError(f"this buffer is read-only: {self.read_only}")
