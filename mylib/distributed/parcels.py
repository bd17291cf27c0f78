"""Rows on their way from a worker to the learner, with each frame sent once."""

import copy
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

from mylib.data import Batch
from mylib.data.batch import wrap
from mylib.data.store import columns


class Outbox:
    """Stands in for a collector's buffer, and keeps its steps until `take`."""

    def __init__(self) -> None:
        self._steps: list[tuple[np.ndarray, dict[str, Any], Any]] = []
        self._latest: Any = None  # the last step's next observations

    def add(self, rows: Batch, buffer_ids: np.ndarray) -> tuple[np.ndarray]:
        fields, changed = dict(vars(rows)), None
        obs, obs_next, latest, self._latest = rows.obs, rows.obs_next, self._latest, None
        if _are_alike_pictures(obs, obs_next):
            if _are_alike_pictures(obs, latest):
                changed = ~columns.rows_equal(latest, obs, len(obs))
                fields["obs"] = obs[changed]
            if np.array_equal(obs_next[:, :-1], obs[:, 1:]):
                fields["obs_next"] = obs_next[:, -1:]
            self._latest = obs_next.copy()
        # Copied, as envs and policies may reuse their arrays.
        self._steps.append((buffer_ids, copy.deepcopy(fields), (changed, self._latest is not None)))
        return (buffer_ids,)  # in place of the episodes' first rows, which only the learner knows

    def take(self) -> bytes:
        steps, self._steps, self._latest = self._steps, [], None
        return pickle.dumps(steps, protocol=5)

    def close_episodes(self, buffer_ids: np.ndarray) -> None:
        """A worker resets its envs only as it starts, and the learner closes their episodes."""


def unpack(parcel: bytes) -> Iterator[tuple[Batch, np.ndarray]]:
    """The rows and the envs of each step that an `Outbox` was given."""
    latest: Any = None
    for ids, fields, (changed, is_packed) in pickle.loads(parcel):
        if changed is not None:
            latest = latest.copy()
            latest[changed] = fields["obs"]
            fields["obs"] = latest
        if is_packed and fields["obs_next"].shape != fields["obs"].shape:
            fields["obs_next"] = np.concatenate([fields["obs"][:, 1:], fields["obs_next"]], 1)
        latest = fields["obs_next"]
        yield wrap(fields), ids


def _are_alike_pictures(first: Any, second: Any) -> bool:
    """Smaller observations take longer to compare than to send."""
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        return False
    is_alike = first.shape == second.shape and first.dtype == second.dtype
    return is_alike and first.ndim > 2 and first.dtype != object
