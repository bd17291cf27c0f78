"""What a checkpoint keeps of a buffer."""

from typing import Any, NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from mylib.core import objects
from mylib.core.plain import to_plain_leniently
from mylib.data import tree
from mylib.data.batch import Batch
from mylib.data.buffer.replay import ReplayBuffer

_LARGE_TAG = "__large__"
_INLINE_BYTES = 2**16
_FINGERPRINT_BYTES = 2**26  # of each field; a larger one is sampled
_FINGERPRINT_SAMPLE = 512


class LargeArray(NamedTuple):
    values: np.ndarray
    held: np.ndarray  # which rows matter


def rows_state(buffer: ReplayBuffer) -> tuple[dict[str, Any], dict[str, LargeArray]]:
    """The buffer's state as plain data, and the large arrays that it only names. None is copied."""
    snapshot, large = buffer.row_store.snapshot(), {}
    store = snapshot["store"]
    if not len(buffer):  # as between rollouts: the columns hold only what has been used
        store["columns"] = {"done": store["columns"]["done"]}
    lengths = store["rings"]["length"]
    held = (np.arange(buffer.maxsize // len(lengths)) < lengths[:, None]).ravel()

    def set_aside(value: Any, path: tuple[Any, ...]) -> Any:
        if type(value) is dict:
            return {key: set_aside(item, (*path, key)) for key, item in value.items()}
        if type(value) is list:
            return [set_aside(item, (*path, index)) for index, item in enumerate(value)]
        if not isinstance(value, np.ndarray) or value.nbytes <= _INLINE_BYTES:
            return value
        is_column = path[:2] == ("store", "columns")
        large[repr(path)] = LargeArray(value, held if is_column else np.ones(len(value), bool))
        return {_LARGE_TAG: repr(path)}

    return to_plain_leniently(set_aside(snapshot, ())), large


def restore_rows(buffer: ReplayBuffer, state: dict[str, Any], large: dict[str, np.ndarray]) -> None:
    """Undo `rows_state`. The buffer takes over the arrays in `large`."""

    def put_back(value: Any) -> Any:
        if type(value) is list:
            return [put_back(item) for item in value]
        if type(value) is not dict:
            return value
        if _LARGE_TAG in value:
            return large[value[_LARGE_TAG]]
        return {key: put_back(item) for key, item in value.items()}

    buffer.set_state(put_back(state))


def fingerprint(buffer: ReplayBuffer) -> int:
    """A checksum of the transitions, which is the same whether or not they were loaded lazily."""
    rows, checksum = buffer.sample_indices(0), 0
    for key in ("obs", "act", "rew", "terminated", "truncated", "obs_next"):
        first = buffer.get(rows[:1], key, Batch(), stack_num=1)
        sizes = [_fingerprint_cost(tree.as_array(leaf)) for _, leaf in tree.leaves(first)]
        is_whole = sum(sizes) * len(rows) <= _FINGERPRINT_BYTES
        chosen = rows if is_whole else rows[:: max(1, len(rows) // _FINGERPRINT_SAMPLE)]
        for part in np.array_split(chosen, 16):
            values = buffer.get(part, key, Batch(), stack_num=1) if len(part) else {}
            for _, leaf in sorted(tree.leaves(values), key=lambda pair: pair[0]):
                content = array = np.ascontiguousarray(tree.as_array(leaf))
                if array.dtype.hasobject:
                    content = np.array(repr(objects.describe(array, {})).encode())
                checksum = zlib_ng.crc32(content.tobytes(), checksum)
    return checksum


def _fingerprint_cost(row: np.ndarray) -> int:
    """An object takes about as long as a few hundred bytes of an array."""
    return 256 * row.size if row.dtype.hasobject else row.nbytes
