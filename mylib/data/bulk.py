"""Reading many consecutive transitions from elsewhere, a chunk at a time, to append to a buffer."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mylib.core.errors import UsageError
from mylib.data.batch import Batch
from mylib.data.checks import require_finite
from mylib.data.store import WHOLE_STACK

if TYPE_CHECKING:
    from mylib.data.buffer import ReplayBuffer

_CHUNK_ROWS = 256  # so that no second copy of the data is ever in memory


def chunks_of_buffer(source: "ReplayBuffer", options: dict[str, Any]) -> Iterator[Batch]:
    """The rows of `source`, oldest first, in the form that a buffer with `options` takes."""
    store = source._store
    keeps_last = options["save_only_last_obs"]
    # Observations as the env gave them, unless the target would stack those a second time.
    restack = store.save_only_last_obs and (keeps_last or options["stack_num"] == 1)
    # An episode whose start was overwritten would otherwise be padded with frames that never were.
    needs_history = (
        not (keeps_last or store.save_only_last_obs)
        and options["stack_num"] == source.stack_num > 1
        and store.lacks_history()
    )
    order = source._stored_rows()
    if restack or needs_history:
        order = order[store.has_history(order, full_stack=False)]
    # Another ring's rows follow each of these, and must not continue its episode.
    abandoned = np.isin(order, source.unfinished_index())
    abandoned[-1:] = False
    for part in slices(len(order), _CHUNK_ROWS):
        batch = source._read(order[part], source._keys(), stack_num=1)
        if restack:
            batch.update(source._read(order[part], ("obs", "obs_next"), source.stack_num))
        if restack and keeps_last and source.stack_num == 1:
            for key in ("obs", "obs_next"):
                if not (isinstance(batch[key], Batch) and not batch[key]):
                    batch[key] = batch[key][:, None]
        if needs_history:
            batch[WHOLE_STACK] = source.get(order[part], "obs")
        batch.truncated = batch.truncated | abandoned[part]
        yield batch


def named_endings(others: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `from_data` after the rewards, in either of Tianshou's orders, by name."""
    older = len(others) + len(named) == 2
    keys = ("done", "obs_next") if older else ("terminated", "truncated", "done", "obs_next")
    given = dict(zip(keys, others)) | named
    if len(others) + len(named) != len(keys) or given.keys() != set(keys):
        raise TypeError("from_data takes obs, act, rew, terminated, truncated, done, obs_next")
    return given


def chunks_of_arrays(data: dict[str, Any]) -> Iterator[Batch]:
    """The rows of arrays or h5py datasets, keyed by field."""
    lengths = {key: len(values) for key, values in data.items()}
    if len(set(lengths.values())) > 1:
        raise UsageError(f"the arrays must have equal lengths, got {lengths}")
    for part in slices(lengths["obs"], _CHUNK_ROWS):
        batch = Batch({key: values[part] for key, values in data.items()})
        require_finite(batch, (), range(part.start, part.stop))
        if "terminated" in batch:  # an ending that only `done` tells of is still an ending
            unexplained = np.logical_and(batch.done, np.logical_not(batch.terminated))
            batch.truncated = np.logical_or(batch.truncated, unexplained)
        yield batch


def slices(count: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, count)) for start in range(0, count, step))
