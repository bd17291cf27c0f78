"""The replay buffer."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.core.plain import from_plain, to_plain
from mylib.core.rng import new_generator
from mylib.data.batch import Batch, wrap
from mylib.data.buffer.view import RelabelledColumn, view_class
from mylib.data.formats import native, opening
from mylib.data.origin import Origin
from mylib.data.store import bulk, indexing, sampling, windows
from mylib.data.store.compact import OPTIONS
from mylib.data.store.replacing import replace_rows
from mylib.data.store.slicing import ring_of
from mylib.data.store.store import FIELDS, Added, Relabel, Store
from mylib.data.tables.roles import Names, Roles
from mylib.data.transitions import Reads, Transitions, read_transitions

_OWN_ATTRIBUTES = ("options", "row_store")
_LOADED_AS: dict[str, type["ReplayBuffer"]] = {}  # subclasses, by the kind of file


@stock
class ReplayBuffer:
    """The newest `size` transitions of one env. `VectorReplayBuffer` serves several.

    `buffer[indices]` reads transitions; `buffer.obs`, `buffer.rew` and so on are the raw columns.
    The memory-saving options never change what is read. `origin` says where the rows came from.

    Args:
        stack_num: read each observation as a stack of this many, oldest first.
        ignore_obs_next: keep a next observation only where the following row does not repeat it.
        save_only_last_obs: the env stacks frames itself, so keep only the newest of each stack.
        sample_avail: sample only rows whose stack needs no padding.

    Examples:
        >>> buffer = ReplayBuffer(size=100)
        >>> row = Batch(obs=0, act=1, rew=2.0, terminated=True, truncated=False, obs_next=1)
        >>> _ = buffer.add(row)
        >>> batch, indices = buffer.sample(batch_size=3)
        >>> batch.rew
        array([2., 2., 2.])
    """

    __module__ = "mylib.data"  # which pickles name
    #: Whether a drawn row may read otherwise than it is stored, so that no kernel may read it.
    changes_draws: ClassVar[bool] = False
    _has_priorities: ClassVar[bool] = False

    def __init_subclass__(cls, loads: str | None = None, **others: Any) -> None:
        super().__init_subclass__(**others)
        if loads:
            _LOADED_AS[loads] = cls

    def __init__(
        self,
        size: int,
        stack_num: int = 1,
        ignore_obs_next: bool = False,
        save_only_last_obs: bool = False,
        sample_avail: bool = False,
    ) -> None:
        options = zip(OPTIONS, (stack_num, ignore_obs_next, save_only_last_obs, sample_avail))
        self._hold(Store(new_generator(), 1, size, **dict(options)))

    @staticmethod
    def over(store: Store) -> "ReplayBuffer":
        """A plain buffer that reads a store of another's."""
        return _holding(ReplayBuffer, store, {})

    @property
    def buffers(self) -> list["ReplayBuffer"]:
        """Each env's rows as a read-only buffer, with indices from 0. Ask again after adding."""
        return [ReplayBuffer.over(ring_of(self.row_store, k)) for k in range(self.buffer_num)]

    @property
    def _meta(self) -> Batch:
        """The raw columns, under Tianshou's name for them."""
        return wrap(dict(self.row_store.columns)) if len(self) else Batch()

    @property
    def origin(self) -> Origin:
        return self.row_store.origin

    @origin.setter
    def origin(self, origin: Origin) -> None:
        self.row_store.origin = origin

    @property
    def maxsize(self) -> int:
        return self.row_store.data.size

    @property
    def buffer_num(self) -> int:
        return self.row_store.rings.count

    @property
    def stack_num(self) -> int:
        return self.row_store.data.stack_num

    @property
    def last_index(self) -> np.ndarray:
        """The newest row of each sub-buffer."""
        return self.row_store.rings.newest()

    def __len__(self) -> int:
        return len(self.row_store)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} of {self.maxsize:,} rows, {self.options}>"

    def __getattr__(self, key: str) -> Any:
        if key != "row_store" and key in (store := self.row_store).columns:
            if key in store.relabel:
                return RelabelledColumn(store, key)  # type: ignore[abstract]  # it has __array__
            return wrap(store.with_tensors(store.columns[key], key))
        if key in ("info", "policy"):
            return Batch()
        raise AttributeError(f"{type(self).__name__} has no attribute or stored field {key!r}")

    def __setattr__(self, key: str, value: Any) -> None:
        if key in FIELDS:
            raise AttributeError(f"{key} is the buffer's storage: write into it, as {key}[i] = x")
        super().__setattr__(key, value)

    def add(self, batch: Any, buffer_ids: Any = None) -> Added:
        """Store one transition or, given `buffer_ids`, a row of `batch` for each of those envs.

        `batch` needs `obs`, `act`, `rew`, `terminated` and `truncated`. If it is malformed, the
        buffer is left as it was. A single transition whose `obs` is not the previous `obs_next`
        starts a new episode, and the open one is closed as truncated.

        Returns, for each row: its index, its episode's return and length (0 unless the episode just
        ended), and the index at which that episode began.
        """
        return self.row_store.add(batch, buffer_ids)

    def update(self, buffer: "ReplayBuffer") -> np.ndarray:
        """Append the rows of another buffer, oldest first, and return their new indices.

        An unfinished episode that other rows come to follow is closed as truncated.
        """
        if buffer is self:
            raise ValueError("a buffer cannot be appended to itself")
        return self.row_store.extend(bulk.chunks_of_store(buffer.row_store, self.options))

    def set_batch(self, batch: Batch) -> None:
        """Replace the fields that `batch` has, with a row for each stored one or for each slot.

        Rows are in the order of `buffer[:]` if they were read so, and otherwise in that of the raw
        columns. An empty buffer is filled with them.
        """
        replace_rows(self.row_store, batch)

    def close_episodes(self, buffer_ids: np.ndarray) -> None:
        """End the open episodes of these envs as truncated, so that no later row continues one."""
        self.row_store.truncate(buffer_ids)

    def as_drawn(self) -> "ReplayBuffer":
        """A buffer whose columns agree with the latest batch. Only hindsight makes it another."""
        return self

    @classmethod
    def from_data(cls, obs: Any, act: Any, rew: Any, *others: Any, **named: Any) -> "ReplayBuffer":
        """A full buffer from `obs, act, rew, terminated, truncated, done, obs_next`.

        These are arrays or h5py datasets of equal length. Tianshou's older order
        `obs, act, rew, done, obs_next` is accepted too. A row whose `obs_next` is not the next
        row's `obs` ends its episode as truncated.
        """
        data = {"obs": obs, "act": act, "rew": rew, **bulk.named_endings(others, named)}
        buffer = ReplayBuffer(len(obs)) if issubclass(cls, VectorReplayBuffer) else cls(len(obs))
        buffer.row_store.extend(bulk.chunks_of_arrays(data))
        return buffer

    @classmethod
    def from_minari(cls, dataset: str | Path) -> "ReplayBuffer":
        """A full plain buffer from a Minari dataset on this machine, given by its id or folder."""
        return _holding(ReplayBuffer, opening.read_minari(dataset), {})

    @classmethod
    def from_table(
        cls,
        table: Any,
        *,
        obs: Names,
        act: Names,
        reward: str,
        episode: str | None = None,
        time: str | None = None,
        terminated: str | None = None,
        propensity: str | None = None,
        discrete: Names | bool = False,
        action_bounds: Sequence[float] = (),
        decimal_mark: str | None = None,
        encoding: str | None = None,
    ) -> "ReplayBuffer":
        """A full plain buffer from logged decisions, with a row of the table for each.

        Args:
            table: an Arrow table, a data frame, a dict of columns, or a CSV or Parquet file.
            obs: the columns that were known when deciding. Text is read as categories.
            act: the columns that hold the decision.
            reward: the column of what it earned.
            episode: the column that names each row's episode. Without it, an episode runs to the
                next row that is `terminated` or, without that too, is a single row.
            time: a column of numbers or dates that orders the rows, if they are in no order.
            terminated: a column that is true where an episode truly ends. An episode whose last
                row is not was only cut off. Without it, every episode's last row is a true end.
            propensity: a column of the probability, or density, with which the action was taken.
            discrete: columns whose numbers stand for categories, or True for the action's.
            action_bounds: of quantities: a low and a high, or every low and then every high. By
                default they are the table's extremes.
            decimal_mark: "." or ",", for text whose numbers leave that open.
            encoding: of a CSV file, if it is not UTF-8.
        """
        from mylib.data.tables.log import TableLog

        ends = dict(episode=episode, time=time, terminated=terminated)
        roles = Roles.of(obs, act, discrete, reward=reward, propensity=propensity, **ends)
        log = TableLog([table], roles, action_bounds, decimal_mark, encoding)
        store = Store(new_generator(), 1, log.steps, **log.options)
        store.origin = log.origin
        store.extend(log.chunks())
        opening.report(log.name, log.assumptions)
        return _holding(ReplayBuffer, store, {})

    @classmethod
    def load_hdf5(
        cls, path: str | Path, device: Any = None, lazy: bool | None = False
    ) -> "ReplayBuffer":
        """Load a file of ours, of Tianshou 0.4 or 0.5, or in D4RL's style. No code in it is run.

        Args:
            device: for fields that were tensors. It can only be the CPU, where rows are kept.
            lazy: give a read-only buffer, which reads rows from the file as they are sampled.
                With None, do so if the rows would not fit in memory.
        """
        is_ours = cls is ReplayBuffer or cls in _LOADED_AS.values()  # a user's subclass is kept
        if lazy and (cls._has_priorities or not is_ours):
            raise UsageError(f"a lazy buffer cannot be a {cls.__name__}: leave out lazy=True")
        priorities = cls._has_priorities or (None if is_ours else False)
        store, contents = opening.read_hdf5(path, lazy, device, priorities)
        kind = "vector" if contents.is_vector else "plain"
        if store.source:
            cls = _LOADED_AS["lazy"]
        elif is_ours:
            cls = _LOADED_AS.get(f"prioritized {kind}" if store.priorities else kind, ReplayBuffer)
        return _holding(cls, store, contents.attributes)

    def save_hdf5(self, path: str | Path, compression: str | None = "gzip") -> None:
        """Write everything but the random generator. On failure, an earlier file stays whole."""
        with native.create(path, compression) as output:
            is_vector = isinstance(self, VectorReplayBuffer)
            native.save(self.row_store, output, is_vector, own_attributes(self))

    def reset(self, keep_statistics: bool = False) -> None:
        """Empty the buffer. `keep_statistics` keeps the return and length of open episodes."""
        self.row_store.clear(keep_statistics)

    def sample_indices(self, batch_size: int) -> np.ndarray:
        """Randomly drawn rows. 0 gives all, oldest first and env after env; below 0, none.

        A row is left out once the earlier frames of its stack have been overwritten. One that is
        cut off before a next observation is known is never drawn.
        """
        if batch_size > 0:
            return sampling.with_known_next(self.row_store.data, batch_size, self._draw)
        return self.row_store.usable() if batch_size == 0 else np.empty(0, int)

    def sample(self, batch_size: int) -> tuple[Batch, np.ndarray]:
        """The transitions that `sample_indices` draws, and their indices."""
        indices = self.sample_indices(batch_size)
        return self[indices], indices

    def sample_windows(
        self, count: int, length: int, stride: int = 1, *, uniform: bool = False
    ) -> tuple[Batch, np.ndarray]:
        """Windows of one env's consecutive rows, as [count, length, ...], and their indices.

        A window may span episodes, and `starts` marks their first rows. It begins at a multiple of
        `stride` for its env. If there are priorities, and not `uniform`, it has its first row's,
        and a `weight` [count].
        """
        store = self.row_store
        priorities = store.priorities if self._has_priorities and not uniform else None
        indices = windows.draw(store, count, length, stride, priorities)
        batch = windows.read(store, indices, store.keys())
        if priorities:
            batch.weight = priorities.batch_weights(indices[:, 0])
        return batch, indices

    def __getitem__(self, index: Any) -> Batch:
        return self.row_store.read(self._checked_index(index), self.row_store.keys())

    def get(
        self, index: Any, key: str, default_value: Any = None, stack_num: int | None = None
    ) -> Any:
        """One field, stacked on a new axis. An episode's first entry is repeated as padding."""
        try:
            return self.row_store.field(
                self._checked_index(index), key, stack_num or self.stack_num
            )
        except KeyError:
            if default_value is None:
                raise
            return default_value

    def transitions(self, indices: np.ndarray, reads: Reads) -> Transitions:
        """What an update needs of these rows and of the steps that follow them, and no more."""
        return read_transitions(self, indices, reads)

    def view(
        self, rows: Any = None, relabel: Mapping[str, Relabel] | None = None, uniform: bool = False
    ) -> "ReplayBuffer":
        """A read-only buffer over the same storage, of this one's class and with its attributes.

        Args:
            rows: hold only these, and draw them uniformly, whatever a subclass's `sample` and
                `sample_indices` do. The view refuses to sample once this buffer has changed.
                Windows are still drawn from every row.
            relabel: for some fields, a function from the indices [B] of rows and their stored
                values [B, ...] to the values to show in their place.
            uniform: leave out any priorities. The view then has the nearest class without them.
        """
        store, selection, relabel = self.row_store, None, dict(relabel or {})
        if unknown := relabel.keys() - store.keys():
            raise UsageError(f"the buffer has no field {min(unknown)!r} to relabel")
        if rows is not None:
            rows, uniform = self._checked_index(rows).ravel(), True
            selection = sampling.Selection(store.data, rows, self.sample_indices(0))
        kind: type = self._without_priorities() if uniform else type(self)
        drawing = (ReplayBuffer.sample, ReplayBuffer.sample_indices) if selection else ()
        arguments = {"rows": rows, "relabel": relabel, "uniform": uniform}
        return view_class(kind, *drawing)(self, store.view(selection, relabel, uniform), arguments)

    def read_fields(self, indices: np.ndarray, keys: Iterable[str]) -> Batch:
        """These fields of `self[indices]`, for indices that were drawn from this buffer."""
        stored = self.row_store.columns
        return self.row_store.read(indices, [k for k in keys if k in FIELDS or k in stored])

    def prev(self, index: Any) -> np.ndarray:
        """The row before, or the same one at the start of an episode or of the stored data."""
        return indexing.neighbour(self.row_store.data, index, later=False)

    def next(self, index: Any) -> np.ndarray:
        """The row after, or the same one at the end of an episode or of the stored data."""
        return indexing.neighbour(self.row_store.data, index, later=True)

    def unfinished_index(self) -> np.ndarray:
        """The newest row of each sub-buffer whose episode is still open."""
        return self.row_store.unfinished()

    def get_state(self) -> dict[str, Any]:
        """Rows, positions and generator as plain data, which shares the buffer's memory.

        The rows of a read-only buffer belong to something else, so it gives only its generator.
        """
        store = self.row_store
        state = {"rng": store.rng.bit_generator.state} if store.read_only else store.snapshot()
        return to_plain(state, "the buffer")

    def set_state(self, state: dict[str, Any]) -> None:
        """Become the buffer that `get_state` described."""
        if self.row_store.read_only:
            self.row_store.rng.bit_generator.state = from_plain(state["rng"])
        else:
            self._hold(Store.restored(from_plain(state), self._has_priorities))

    def __getstate__(self) -> dict[str, Any]:
        added = {key: value for key, value in vars(self).items() if key not in _OWN_ATTRIBUTES}
        return {**self.row_store.snapshot(), "attributes": added}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._hold(Store.restored(state, self._has_priorities))
        vars(self).update(state["attributes"])

    def __copy__(self) -> Self:
        """Rows are copied too, as two buffers would overwrite each other's in shared storage."""
        return copy.deepcopy(self)

    def future_rows(self, index: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """`limit` rows from each index on, the last repeated at an end, and how many differ."""
        rings, data = self.row_store.rings, self.row_store.data
        ahead = rings.ahead(index, limit - 1, data.done)
        if data.may_lack_next:
            ahead -= (ahead > 0) & data.lacks_next(rings.shift(index, ahead))
        return rings.shift(index[:, None], np.minimum(np.arange(limit), ahead[:, None])), ahead + 1

    def _hold(self, store: Store) -> None:
        self.row_store, self.options = store, store.options

    def _without_priorities(self) -> type["ReplayBuffer"]:
        return type(self)

    def _draw(self, count: int) -> np.ndarray:
        return self.row_store.draw_uniformly(count)

    def _checked_index(self, index: Any) -> np.ndarray:
        if isinstance(index, slice) and index == slice(None):
            return self.sample_indices(0)
        return indexing.checked_rows(self.row_store.data, index)


class VectorReplayBuffer(ReplayBuffer, loads="vector"):
    """`buffer_num` sub-buffers that share `total_size` rows, one for each env.

    Other options are those of `ReplayBuffer`.

    Examples:
        >>> buffer = VectorReplayBuffer(total_size=100, buffer_num=4)
        >>> row = Batch(obs=0, act=1, rew=2.0, terminated=True, truncated=False, obs_next=1)
        >>> _ = buffer.add(Batch([row, row]), buffer_ids=[0, 3])
        >>> buffer.sample_indices(0)
        array([ 0, 75])
    """

    __module__ = "mylib.data"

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
        options = zip(OPTIONS, (stack_num, ignore_obs_next, save_only_last_obs, sample_avail))
        self._hold(Store(new_generator(), buffer_num, total_size, **dict(options)))

    def add(self, batch: Any, buffer_ids: Any = None) -> Added:
        """Store one row of `batch` for each env of `buffer_ids`, by default for every env."""
        return super().add(batch, np.arange(self.buffer_num) if buffer_ids is None else buffer_ids)

    def update(self, buffer: ReplayBuffer) -> np.ndarray:
        raise NotImplementedError("rows can be appended only to a plain ReplayBuffer")


def own_attributes(buffer: ReplayBuffer) -> dict[str, Any]:
    """What a user or a subclass has set on the buffer."""
    return _unreserved(type(buffer), vars(buffer))


def _holding(cls: type[ReplayBuffer], store: Store, attributes: dict[str, Any]) -> ReplayBuffer:
    """Made as unpickling makes one, since a subclass's constructor may take anything."""
    buffer = cls.__new__(cls)
    buffer.row_store, buffer.options = store, store.options
    vars(buffer).update(_unreserved(cls, attributes))
    return buffer


def _unreserved(cls: type[ReplayBuffer], attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in attributes.items()
        if not hasattr(getattr(cls, name, None), "__get__")  # which methods and properties have
        and not (name.startswith("__") or name in (*_OWN_ATTRIBUTES, *FIELDS))
    }
