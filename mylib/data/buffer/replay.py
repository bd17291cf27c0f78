"""The replay buffer."""

import copy
import operator
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from mylib.core.errors import UsageError
from mylib.core.plain import from_plain, to_plain
from mylib.core.rng import new_generator
from mylib.data import tree
from mylib.data.batch import Batch, wrap
from mylib.data.buffer import bulk, windows
from mylib.data.buffer.view import Relabel, View
from mylib.data.origin import Origin, origin_from_json, origin_to_json
from mylib.data.store import indexing, sampling
from mylib.data.store.rows import as_rows
from mylib.data.store.store import Store
from mylib.data.store.tally import Tally
from mylib.data.transitions import Reads, Transitions, read_transitions

_FORMAT = 1  # of pickles and states
_FIELDS = ("obs", "act", "rew", "terminated", "truncated", "done", "obs_next", "info", "policy")
_STACKED = ("obs", "obs_next", "info", "policy")
_OWN_ATTRIBUTES = (
    *("options", "origin", "_store", "_tensor_paths", "_tally", "_episode_start", "_rng"),
    *("_file", "_path", "_stamp", "_priorities"),
)


class ReplayBuffer:
    """The newest `size` transitions of one env. `VectorReplayBuffer` serves several.

    `buffer[indices]` reads transitions; `buffer.obs`, `buffer.rew` and so on are the raw columns.
    The memory-saving options never change what is read. `origin` says where the rows came from.

    Args:
        stack_num: read each observation as a stack of this many, oldest first.
        ignore_obs_next: keep a next observation only where the following row does not repeat it.
        save_only_last_obs: the env stacks frames itself, so keep only the newest of each stack.
        sample_avail: sample only rows whose stack needs no padding.
    """

    def __init__(
        self,
        size: int,
        stack_num: int = 1,
        ignore_obs_next: bool = False,
        save_only_last_obs: bool = False,
        sample_avail: bool = False,
    ) -> None:
        self._build(1, size, stack_num, ignore_obs_next, save_only_last_obs, sample_avail)
        self._rng = new_generator()

    def _build(
        self,
        buffer_num: int,
        total_size: float,
        stack_num: int = 1,
        ignore_obs_next: bool = False,
        save_only_last_obs: bool = False,
        sample_avail: bool = False,
    ) -> None:
        sizes = {"size": total_size, "buffer_num": buffer_num, "stack_num": stack_num}
        for name, value in sizes.items():
            if not value >= 1:
                raise UsageError(f"a buffer's {name} must be at least 1, got {value}")
        self.options: dict[str, Any] = {
            "stack_num": int(stack_num),
            "ignore_obs_next": bool(ignore_obs_next),
            "save_only_last_obs": bool(save_only_last_obs),
            "sample_avail": bool(sample_avail),
        }
        count = operator.index(buffer_num)
        self._store = Store(
            count, -(-int(total_size) // count), int(stack_num), ignore_obs_next, save_only_last_obs
        )
        self.origin = Origin()
        self._tensor_paths: set[tree.Path] = set()
        self._tally = Tally(count)
        self._episode_start = self._store.rings.first_row.copy()

    @property
    def maxsize(self) -> int:
        return self._store.size

    @property
    def buffer_num(self) -> int:
        return self._store.rings.count

    @property
    def stack_num(self) -> int:
        return self._store.stack_num

    @property
    def last_index(self) -> np.ndarray:
        """The newest row of each ring."""
        return self._store.rings.newest()

    def __len__(self) -> int:
        return int(self._store.rings.length.sum())

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} of {self.maxsize:,} rows, {self.options}>"

    def __getattr__(self, key: str) -> Any:
        columns = vars(self)["_store"].columns if "_store" in vars(self) else {}
        if key in columns:
            return wrap(self._with_tensors(columns[key], key))
        if key in ("info", "policy"):
            return Batch()
        raise AttributeError(f"{type(self).__name__} has no attribute or stored field {key!r}")

    def __setattr__(self, key: str, value: Any) -> None:
        if key in _FIELDS:
            raise AttributeError(f"{key} is the buffer's storage: write into it, as {key}[i] = x")
        super().__setattr__(key, value)

    def add(
        self, batch: Any, buffer_ids: Any = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Store one transition or, given `buffer_ids`, one row of `batch` in each of those rings.

        `batch` needs `obs`, `act`, `rew`, `terminated` and `truncated`. If it is malformed, the
        buffer is left as it was. A single transition whose `obs` is not the previous `obs_next`
        starts a new episode, and the open one is closed as truncated.

        Returns, for each row: its index, its episode's return and length (0 unless the episode just
        ended), and the index at which that episode began.
        """
        rings = indexing.checked_rings(self._store, [0] if buffer_ids is None else buffer_ids)
        rows, tensor_paths = as_rows(batch, None if buffer_ids is None else len(rings))
        if buffer_ids is None and self._store.breaks_off(rows):
            index = self._store.write_after_break(rows)
            self._tally.clear(rings)
            self._episode_start[rings] = index
        else:
            index = self._store.write(rings, rows)
        self._tensor_paths |= tensor_paths
        self._tally.add(rings, rows["rew"])
        returns, lengths = self._tally.returns[rings], self._tally.lengths[rings]
        starts, done = self._episode_start[rings], rows["done"]
        going = ~done
        returns[going], lengths[going] = 0, 0
        if np.count_nonzero(done):
            self._open_episodes(rings[done])
        return index, returns, lengths, starts

    def update(self, buffer: "ReplayBuffer") -> np.ndarray:
        """Append the rows of another buffer, oldest first, and return their new indices.

        An unfinished episode that other rows come to follow is closed as truncated.
        """
        if buffer is self:
            raise ValueError("a buffer cannot be appended to itself")
        return self._extend(bulk.chunks_of_buffer(buffer, self.options))

    @classmethod
    def from_data(cls, obs: Any, act: Any, rew: Any, *others: Any, **named: Any) -> "ReplayBuffer":
        """A full buffer from `obs, act, rew, terminated, truncated, done, obs_next`.

        These are arrays or h5py datasets of equal length. Tianshou's older order
        `obs, act, rew, done, obs_next` is accepted too. A row whose `obs_next` is not the next
        row's `obs` ends its episode as truncated.
        """
        data = {"obs": obs, "act": act, "rew": rew, **bulk.named_endings(others, named)}
        buffer = ReplayBuffer(len(obs)) if issubclass(cls, VectorReplayBuffer) else cls(len(obs))
        buffer._extend(bulk.chunks_of_arrays(data))
        return buffer

    @classmethod
    def from_minari(cls, dataset: str | Path) -> "ReplayBuffer":
        """A full plain buffer from a Minari dataset on this machine, given by its id or folder."""
        from mylib.data.files.loading import load_minari

        return load_minari(dataset)

    @classmethod
    def load_hdf5(cls, path: str | Path, device: Any = None, lazy: bool = False) -> "ReplayBuffer":
        """Load a file of ours, of Tianshou 0.4 or 0.5, or in D4RL's style. No code in it is run.

        Args:
            device: for fields that were tensors. It can only be the CPU, where rows are kept.
            lazy: give a read-only buffer, which reads rows from the file as they are sampled.
        """
        from mylib.data.files.loading import load_hdf5

        return load_hdf5(cls, path, lazy, device)

    def save_hdf5(self, path: str | Path, compression: str | None = "gzip") -> None:
        """Write everything but the random generator. On failure, an earlier file stays whole."""
        from mylib.data.files import native

        with native.create(path, compression) as output:
            native.save(self, output)

    def reset(self, keep_statistics: bool = False) -> None:
        """Empty the buffer. `keep_statistics` keeps the return and length of open episodes."""
        self._store.clear()
        self._episode_start[:] = self._store.rings.first_row
        if not keep_statistics:
            self._open_episodes(np.arange(self.buffer_num))

    def sample_indices(self, batch_size: int) -> np.ndarray:
        """Randomly drawn rows. 0 gives all, oldest first and ring after ring; below 0, none.

        A row is left out once the earlier frames of its stack have been overwritten. One that is
        cut off before a next observation is known is never drawn.
        """
        if batch_size > 0:
            return sampling.with_known_next(self._store, batch_size, self._draw)
        if batch_size == 0:
            return sampling.in_order(self._store, self.options["sample_avail"])
        return np.empty(0, int)

    def sample(self, batch_size: int) -> tuple[Batch, np.ndarray]:
        """The transitions that `sample_indices` draws, and their indices."""
        indices = self.sample_indices(batch_size)
        return self[indices], indices

    def sample_windows(
        self, count: int, length: int, stride: int = 1, *, uniform: bool = False
    ) -> tuple[Batch, np.ndarray]:
        """Windows of one env's consecutive rows, as [count, length, ...], and their indices.

        A window may span episodes, and `starts` marks their first rows. It begins at a multiple of
        `stride` in its ring. If there are priorities, and not `uniform`, it has its first row's,
        and a `weight` [count].
        """
        indices = windows.draw(self, count, length, stride, uniform)
        batch = windows.read(self, indices, self._keys())
        if hasattr(self, "_priorities") and not uniform:
            batch.weight = self._batch_weights(indices[:, 0])
        return batch, indices

    def __getitem__(self, index: Any) -> Batch:
        return self._read(self._checked_index(index), self._keys(), self.stack_num)

    def get(
        self, index: Any, key: str, default_value: Any = None, stack_num: int | None = None
    ) -> Any:
        """One field, stacked on a new axis. An episode's first entry is repeated as padding."""
        try:
            return self._field(self._checked_index(index), key, stack_num or self.stack_num)
        except KeyError:
            if default_value is None:
                raise
            return default_value

    def transitions(self, indices: np.ndarray, reads: Reads) -> Transitions:
        """What an update needs of these rows and of the steps that follow them, and no more."""
        return read_transitions(self, indices, reads)

    def view(self, relabel: Mapping[str, Relabel]) -> View:
        """This buffer, with some fields passed through functions as they are read."""
        return View(self, relabel)

    def read_fields(self, indices: np.ndarray, keys: Iterable[str]) -> Batch:
        """These fields of `self[indices]`, for indices that were drawn from this buffer."""
        stored = self._store.columns
        return self._read(indices, [k for k in keys if k in _FIELDS or k in stored], self.stack_num)

    def prev(self, index: Any) -> np.ndarray:
        """The row before, or the same one at the start of an episode or of the stored data."""
        return indexing.neighbour(self._store, index, later=False)

    def next(self, index: Any) -> np.ndarray:
        """The row after, or the same one at the end of an episode or of the stored data."""
        return indexing.neighbour(self._store, index, later=True)

    def unfinished_index(self) -> np.ndarray:
        """The newest row of each ring whose episode is still open."""
        newest = self.last_index[self._store.rings.length > 0]
        return newest[~self._store.done[newest]]

    def replace_actions(self, act: np.ndarray) -> None:
        """Give the stored rows, oldest first, these actions."""
        column = self._store.columns["act"] = tree.blank_like(act, self.maxsize)
        column[self._stored_rows()] = act
        self._tensor_paths.discard(("act",))

    def get_state(self) -> dict[str, Any]:
        """Rows, positions and generator as plain data, which shares the buffer's memory."""
        return to_plain(self._snapshot(), "the buffer")

    def set_state(self, state: dict[str, Any]) -> None:
        """Become the buffer that `get_state` described."""
        self._restore(from_plain(state))

    def __getstate__(self) -> dict[str, Any]:
        added = {key: value for key, value in vars(self).items() if key not in _OWN_ATTRIBUTES}
        return {**self._snapshot(), "attributes": added}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._restore(state)
        vars(self).update(state["attributes"])

    def __copy__(self) -> Self:
        """Rows are copied too, as two buffers would overwrite each other's in shared storage."""
        return copy.deepcopy(self)

    def _draw(self, count: int) -> np.ndarray:
        return sampling.uniform(self._store, count, self.options["sample_avail"], self._rng)

    def _stored_rows(self) -> np.ndarray:
        return sampling.stored(self._store)

    def future_rows(self, index: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """`limit` rows from each index on, the last repeated at an end, and how many differ."""
        rings = self._store.rings
        ahead = rings.ahead(index, limit - 1, self._store.done)
        if self._store.may_lack_next:
            ahead -= (ahead > 0) & self._store.lacks_next(rings.shift(index, ahead))
        return rings.shift(index[:, None], np.minimum(np.arange(limit), ahead[:, None])), ahead + 1

    def _truncate(self, rings: np.ndarray) -> None:
        """Close the open episodes of `rings`, so that later rows do not continue them."""
        rows = np.intersect1d(self.unfinished_index(), self.last_index[rings])
        if len(rows):
            self._store.columns["truncated"][rows] = self._store.done[rows] = True
        self._open_episodes(rings)

    def _open_episodes(self, rings: np.ndarray) -> None:
        self._tally.clear(rings)
        self._episode_start[rings] = (self._store.rings.first_row + self._store.rings.cursor)[rings]

    def _extend(self, chunks: Iterable[Batch]) -> np.ndarray:
        """Append consecutive rows to the first ring, as a new episode."""
        written: list[np.ndarray] = []
        for chunk in chunks:
            for part in bulk.slices(len(chunk.rew), self.maxsize):
                written.append(self._append(chunk[part], new_episode=not written))
        return np.concatenate(written) if written else np.empty(0, int)

    def _append(self, chunk: Batch, new_episode: bool = False) -> np.ndarray:
        """Write consecutive rows, no more than it holds, to the first ring."""
        ring = np.zeros(1, int)
        rows, tensor_paths = as_rows(chunk, len(chunk.rew))
        if new_episode:
            self._truncate(ring)
        index = self._store.write(ring, rows)
        self._tensor_paths |= tensor_paths
        open_from = np.flatnonzero(np.r_[True, rows["done"]])[-1]
        if open_from:
            self._tally.clear(ring)
            self._episode_start[0] = (index[open_from - 1] + 1) % self.maxsize
        self._tally.add(ring, rows["rew"][open_from:].sum(0)[None], len(index) - open_from)
        return index

    def _keys(self) -> list[str]:
        return [*_FIELDS, *(key for key in self._store.columns if key not in _FIELDS)]

    def _read(self, index: np.ndarray, keys: Iterable[str], stack_num: int) -> Batch:
        fields = {}
        for key in keys:
            try:
                fields[key] = self._field(index, key, stack_num if key in _STACKED else 1)
            except KeyError:
                fields[key] = Batch()
        batch = Batch()
        vars(batch).update(fields)
        return batch

    def _field(self, index: np.ndarray, key: str, stack_num: int) -> Any:
        values = self._store.read(index.ravel(), key, stack_num)
        if self._tensor_paths:
            values = self._with_tensors(values, key)
        if index.ndim > 1:
            values = tree.map_leaves(lambda x: x.reshape(*index.shape, *x.shape[1:]), values)
        values = wrap(values)
        return values[0] if index.ndim == 0 and tree.children(values) != {} else values

    def _with_tensors(self, values: Any, *path: str) -> Any:
        if isinstance(values, dict):
            return {key: self._with_tensors(child, *path, key) for key, child in values.items()}
        if path not in self._tensor_paths or values.dtype == object:
            return values
        is_own = isinstance(values, np.ndarray) and values.flags.writeable  # and not a file's
        return torch.from_numpy(values) if is_own else values

    def _checked_index(self, index: Any) -> np.ndarray:
        if isinstance(index, slice) and index == slice(None):
            return self.sample_indices(0)
        return indexing.checked_rows(self._store, index)

    def _snapshot(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "layout": {"buffer_num": self.buffer_num, "total_size": self.maxsize, **self.options},
            "store": self._store.snapshot(),
            "tensor_paths": sorted(self._tensor_paths),
            "episodes": [self._tally.returns, self._tally.lengths, self._episode_start],
            "origin": origin_to_json(self.origin),
            "rng": self._rng.bit_generator.state,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        if state["format"] > _FORMAT:
            raise UsageError(f"this buffer has format {state['format']}; upgrade mylib to load it")
        self._build(**state["layout"])
        self._store.restore(state["store"])
        self._tensor_paths = set(state["tensor_paths"])
        self._tally.returns, self._tally.lengths, self._episode_start = state["episodes"]
        self.origin = origin_from_json(state["origin"])
        self._rng = np.random.default_rng(0)
        self._rng.bit_generator.state = state["rng"]


class VectorReplayBuffer(ReplayBuffer):
    """`buffer_num` rings that share `total_size` rows, one ring for each env.

    Other options are those of `ReplayBuffer`.
    """

    def __init__(
        self,
        total_size: int,
        buffer_num: int,
        *,
        stack_num: int = 1,
        ignore_obs_next: bool = False,
        save_only_last_obs: bool = False,
        sample_avail: bool = False,
    ) -> None:
        self._build(
            buffer_num, total_size, stack_num, ignore_obs_next, save_only_last_obs, sample_avail
        )
        self._rng = new_generator()

    def add(
        self, batch: Any, buffer_ids: Any = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Store one row of `batch` in each ring of `buffer_ids`, by default in every ring."""
        return super().add(batch, np.arange(self.buffer_num) if buffer_ids is None else buffer_ids)

    def update(self, buffer: ReplayBuffer) -> np.ndarray:
        raise NotImplementedError("rows can be appended only to a plain ReplayBuffer")


def is_reserved(cls: type[ReplayBuffer], name: str) -> bool:
    """Whether an attribute belongs to the buffer itself, and is no user's to save or restore."""
    is_method = hasattr(getattr(cls, name, None), "__get__")
    return is_method or name.startswith("__") or name in (*_OWN_ATTRIBUTES, *_FIELDS)
