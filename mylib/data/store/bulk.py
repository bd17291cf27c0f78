"""Reading many consecutive transitions from elsewhere, a chunk at a time, to append to a buffer."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mylib.core.errors import UsageError
from mylib.data import tree
from mylib.data.batch import Batch
from mylib.data.store import columns
from mylib.data.store.checks import require_finite
from mylib.data.store.compact import WHOLE_STACK
from mylib.data.store.indexing import slices
from mylib.data.store.store import Store

_CHUNK_ROWS = 256  # so that no second copy of the data is ever in memory
_FLAGS = ("terminated", "truncated", "done")
_ORDER = "from_data takes obs, act, rew, terminated, truncated, done, obs_next"


def chunks_of_store(source: Store, options: dict[str, Any]) -> Iterator[Batch]:
    """The rows of `source`, oldest first, in the form that a buffer with `options` takes."""
    store = source.data
    keeps_last = options["save_only_last_obs"]
    # Observations as the env gave them, unless the target would stack those a second time.
    restack = store.save_only_last_obs and (keeps_last or options["stack_num"] == 1)
    # An episode whose start was overwritten would otherwise be padded with frames that never were.
    needs_history = (
        not (keeps_last or store.save_only_last_obs)
        and options["stack_num"] == store.stack_num > 1
        and store.lacks_history()
    )
    order = source.stored()
    if restack or needs_history:
        order = order[store.has_history(order, full_stack=False)]
    # Another ring's rows follow each of these, and must not continue its episode.
    abandoned = np.isin(order, source.unfinished())
    abandoned[-1:] = False
    lacking = store.lacks_next(order) if store.may_lack_next else np.zeros(len(order), bool)
    if lacking.any() and not options["ignore_obs_next"]:
        # Such a target stores a next observation for every row, so these cannot be among them.
        abandoned[:-1] |= lacking[1:] & ~store.done[order[:-1]]
        order, abandoned, lacking = order[~lacking], abandoned[~lacking], lacking[~lacking]
    edges = np.flatnonzero(np.diff(lacking)) + 1
    starts = np.union1d(np.arange(0, len(order), _CHUNK_ROWS), edges).tolist()
    for part in map(slice, starts, [*starts[1:], len(order)]):
        batch = source.read(order[part], source.keys(), stack_num=1)
        if restack:
            batch.update(source.read(order[part], ("obs", "obs_next"), store.stack_num))
        if restack and keeps_last and store.stack_num == 1:
            for key in ("obs", "obs_next"):
                if not (isinstance(batch[key], Batch) and not batch[key]):
                    batch[key] = batch[key][:, None]
        if needs_history:
            batch[WHOLE_STACK] = source.field(order[part], "obs", store.stack_num)
        batch.truncated = batch.truncated | abandoned[part]
        if lacking[part.start]:
            batch.obs_next = Batch()  # what was read in its place never happened
        yield batch


def named_endings(others: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `from_data` after the rewards, in either of Tianshou's orders, by name."""
    older = len(others) + len(named) == 2
    keys = ("done", "obs_next") if older else ("terminated", "truncated", "done", "obs_next")
    given = dict(zip(keys, others)) | named
    if len(others) + len(named) != len(keys) or given.keys() != set(keys):
        raise TypeError(f"{_ORDER}; after rew it got {len(others)} unnamed, and {list(named)}")
    return given


def chunks_of_arrays(data: dict[str, Any]) -> Iterator[Batch]:
    """The rows of arrays or h5py datasets, keyed by field, with every break marked as truncated."""
    lengths = {key: len(values) for key, values in data.items()}
    if len(set(lengths.values())) > 1:
        raise UsageError(f"the arrays must have equal lengths, got {lengths}")
    for part in slices(lengths["obs"], _CHUNK_ROWS):
        # One more row is read, to see whether it continues the last.
        batch = Batch({key: values[part.start : part.stop + 1] for key, values in data.items()})
        require_finite(batch, (), range(part.start, part.stop + 1))
        flags = {key: _flags(batch[key], key) for key in _FLAGS if key in batch}
        done, terminated = flags["done"], flags.get("terminated", flags["done"])
        if (terminated & ~done).any():
            raise UsageError(f"some rows are terminated but not done. {_ORDER}")
        obs, obs_next = _arrays(batch.obs), _arrays(batch.obs_next)
        _require_observations(obs, obs_next)
        earlier, later = tree.take(obs_next, np.s_[:-1]), tree.take(obs, np.s_[1:])
        breaks = np.r_[~columns.rows_equal(earlier, later, len(done) - 1), False]
        # An ending that only `done` tells of is still an ending.
        batch.truncated = flags.get("truncated", False) | ((done | breaks) & ~terminated)
        batch.terminated = terminated
        yield batch[: part.stop - part.start]


def _arrays(rows: Any) -> Any:
    return tree.map_leaves(tree.as_array, rows)


def _flags(values: Any, name: str) -> np.ndarray:
    if not _are_flags(flags := _arrays(values)):
        raise UsageError(f"{name} must be one flag a row, each 0 or 1. {_ORDER}")
    return flags.reshape(-1).astype(bool)


def _are_flags(rows: Any) -> bool:
    is_column = isinstance(rows, np.ndarray) and rows.size == len(rows)
    return is_column and rows.dtype.kind in "biuf" and bool(np.isin(rows, (0, 1)).all())


def _require_observations(obs: Any, obs_next: Any) -> None:
    """gymnasium's order, which ends in terminated and truncated, would put flags in `obs_next`."""
    if tree.row_shapes(obs) != tree.row_shapes(obs_next):
        raise UsageError(f"obs and obs_next differ in shape. {_ORDER}")
    if _are_flags(obs) or not _are_flags(obs_next):
        return
    # True next observations of 0 and 1 would turn up again as observations.
    if obs_next.dtype == bool or (obs_next[:-1] != obs[1:]).sum() >= len(obs) / 2:
        raise UsageError(f"obs_next holds flags, unlike obs. {_ORDER}")
