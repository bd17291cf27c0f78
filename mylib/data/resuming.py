"""What a checkpoint keeps of a collector's open episodes, and of a buffer."""

from typing import Any

import numpy as np
from torch import Tensor

from mylib.core.plain import from_plain, to_plain
from mylib.data import tree
from mylib.data.base_collector import BaseCollector
from mylib.data.batch import Batch
from mylib.data.buffer import ReplayBuffer
from mylib.data.collector import Collector
from mylib.env import VectorEnvWrapper

_LARGE_BYTES = 2**25
_SHOWN = ("_obs", "_info", "_last_step", "_fresh")


def episodes_state(collector: BaseCollector) -> dict[str, Any]:
    if not isinstance(collector, Collector):  # its envs are elsewhere, and are some steps ahead
        return collector.get_state()
    env, backend, tally = collector.env, collector._backend, collector._tally
    has_own = isinstance(env, VectorEnvWrapper) and hasattr(env, "get_state")
    state = {
        "action_spaces": [space.np_random.bit_generator.state for space in backend.action_spaces],
        "wrapper": env.get_state() if has_own else None,
        "open": None,
    }
    if collector._moves_seen != backend.moves:  # its next collect would start new episodes anyway
        return state
    parts = {
        "journals": backend.journals(),
        "shown": {name: _as_dicts(getattr(collector, name)) for name in _SHOWN},
        "tally": [tally.returns, tally.lengths],
        "memory": _as_dicts(collector._state),
    }
    try:
        return state | {"open": to_plain(parts)}
    except TypeError:  # the envs hand out objects of their own
        return state


def restore_episodes(collector: BaseCollector, state: dict[str, Any], device: Any) -> int:
    """Call it once the buffer is restored. Returns how many envs had to start a new episode."""
    if not isinstance(collector, Collector):
        collector.set_state(state)
        collector.reset_stat()
        return collector.env_num
    backend, lost = collector._backend, collector._ids
    if state["wrapper"] is not None:
        collector.env.set_state(state["wrapper"])
    if parts := from_plain(state["open"]):
        lost = lost[~backend.replay(parts["journals"])]
    if len(lost) == collector.env_num:
        collector.reset_env()
    else:
        vars(collector).update(parts["shown"])
        collector._tally.returns, collector._tally.lengths = parts["tally"]
        collector._state = parts["memory"] and Batch(
            tree.map_leaves(lambda x: _owned(x, device), parts["memory"])
        )
        collector._moves_seen = backend.moves
        if len(lost):
            collector._restart(lost, {})
    for space, saved in zip(backend.action_spaces, state["action_spaces"]):
        space.np_random.bit_generator.state = saved
    return len(lost)


def rows_state(buffer: ReplayBuffer, even_if_large: bool) -> dict[str, Any] | None:
    """The buffer's whole state, or None if it is too large, or holds objects that are not data."""
    snapshot = buffer._snapshot()
    columns = snapshot["store"]["columns"]
    if not len(buffer):  # as between rollouts: the columns hold only what has been used
        snapshot["store"]["columns"] = {"done": columns["done"]}
    elif not even_if_large and _bytes_of(columns) > _LARGE_BYTES:
        return None
    try:
        return to_plain(snapshot)
    except TypeError:
        return None


def _owned(leaf: Any, device: Any) -> Any:
    """A loaded tensor is backed by the checkpoint's file, which will be pruned."""
    return leaf.to(device, copy=True) if isinstance(leaf, Tensor) else leaf


def _as_dicts(value: Any) -> Any:
    return tree.map_leaves(lambda leaf: leaf, value)


def _bytes_of(columns: dict[str, Any]) -> int:
    """An object takes about as long to save as a few hundred bytes of an array."""
    arrays = [np.asarray(leaf) for _, leaf in tree.leaves(columns)]
    return sum(256 * array.size if array.dtype == object else array.nbytes for array in arrays)
