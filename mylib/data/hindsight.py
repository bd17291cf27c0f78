"""Hindsight experience replay (Andrychowicz et al. 2017)."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data.batch import Batch
from mylib.data.buffer.replay import ReplayBuffer, VectorReplayBuffer
from mylib.data.store.store import Added, Store

#: From achieved and desired goals, each [B, ...], to a value [B] for each pair.
GoalFn = Callable[[np.ndarray, np.ndarray], Any]


@stock
class HERReplayBuffer(ReplayBuffer):
    """Shows most drawn episodes as if their goal had been something that they went on to achieve.

    Observations are dicts with an `achieved_goal` and a `desired_goal`. A draw gives each of its
    episodes one goal, which was achieved at or after the last of its drawn rows. Rows read by
    their indices show it until the next draw or write. The raw columns, `buffer[:]` and files
    always have the real goals. Other options are those of `ReplayBuffer`.

    Args:
        compute_reward_fn: gives the rewards of achieved goals, given the desired ones.
        horizon: the most steps ahead that a goal is taken from.
        future_k: one in this many episodes keeps its own goal.
        compute_terminated_fn: likewise says which steps end the episode, for an env in which
            reaching the goal does. Without it, the stored endings stand.
    """

    __module__ = "mylib.data"
    changes_draws = True

    def __init__(
        self,
        size: int,
        compute_reward_fn: GoalFn,
        horizon: int,
        future_k: float = 8.0,
        *,
        compute_terminated_fn: GoalFn | None = None,
        **kwargs: Any,
    ) -> None:
        ReplayBuffer.__init__(self, size, **kwargs)
        self._adopt_rules(compute_reward_fn, horizon, future_k, compute_terminated_fn)

    def add(self, batch: Any, buffer_ids: Any = None) -> Added:
        self.row_store.drawn = {}
        return super().add(batch, buffer_ids)

    def update(self, buffer: ReplayBuffer) -> np.ndarray:
        self.row_store.drawn = {}
        return super().update(buffer)

    def set_batch(self, batch: Batch) -> None:
        self.row_store.drawn = {}
        super().set_batch(batch)

    def sample_indices(self, batch_size: int) -> np.ndarray:
        indices, self.row_store.drawn = super().sample_indices(batch_size), {}
        if batch_size > 0:
            self.rewrite_transitions(indices)
        return indices

    def rewrite_transitions(self, indices: np.ndarray) -> None:
        """Choose new goals for the episodes of these rows. No stored row changes."""
        store, indices = self.row_store, np.asarray(indices)
        if not {"achieved_goal", "desired_goal"} <= set(_keys_of(store.columns.get("obs"))):
            raise UsageError(
                "hindsight needs observations with an achieved_goal and a desired_goal"
            )
        left = _steps_left(store, indices, self.horizon)
        ends, episode = np.unique(store.rings.shift(indices, left), return_inverse=True)
        earliest, latest = np.zeros(len(ends), int), np.full(len(ends), store.data.size)
        np.maximum.at(earliest, episode, left)  # in steps before the episode's end
        np.minimum.at(latest, episode, left)
        source = latest - store.rng.integers(np.minimum(latest + 1, self.horizon))
        counts = (earliest + 1) * (store.rng.random(len(ends)) < self.future_p)
        back = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        rows, sources = (
            store.rings.shift(ends.repeat(counts), -back),
            store.rings.shift(ends, -source),
        )
        goals = _Goals(store, rows, sources.repeat(counts))
        store.drawn = dict.fromkeys(("obs", "obs_next"), goals.in_observations)
        store.drawn["rew"] = goals.judged_by(self.compute_reward_fn)
        if ends_fn := self.compute_terminated_fn:
            store.drawn |= goals.endings(ends_fn)

    def as_drawn(self) -> ReplayBuffer:
        store = copy.copy(self.row_store)
        first = {key: (one, *store.relabel.get(key, ())) for key, one in store.drawn.items()}
        store.relabel = store.relabel | first
        return ReplayBuffer.over(store)

    def __getitem__(self, index: Any) -> Batch:
        is_all = isinstance(index, slice) and index == slice(None)
        return (ReplayBuffer.over(self.row_store) if is_all else self.as_drawn())[index]

    def get(self, index: Any, key: str, default_value: Any = None, stack_num: Any = None) -> Any:
        return self.as_drawn().get(index, key, default_value, stack_num)

    def read_fields(self, indices: np.ndarray, keys: Iterable[str]) -> Batch:
        return self.as_drawn().read_fields(indices, keys)

    def future_rows(self, index: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
        rows, steps = super().future_rows(index, limit)
        if (
            limit > 1 and "terminated" in self.row_store.drawn
        ):  # reaching the new goal ends a return
            ends = self.as_drawn().terminated[rows]
            steps = np.where(ends.any(1), np.minimum(ends.argmax(1) + 1, steps), steps)
            rows = np.take_along_axis(rows, np.minimum(np.arange(limit), steps[:, None] - 1), 1)
        return rows, steps

    def _adopt_rules(
        self, reward: GoalFn, horizon: int, future_k: float, ends: GoalFn | None
    ) -> None:
        if not (horizon >= 1 and future_k >= 1):
            raise UsageError(
                f"horizon and future_k must be at least 1, got {horizon} and {future_k}"
            )
        self.compute_reward_fn, self.compute_terminated_fn = reward, ends
        self.horizon, self.future_p = horizon, 1 - 1 / future_k


class HERVectorReplayBuffer(HERReplayBuffer, VectorReplayBuffer):
    """`VectorReplayBuffer` with the hindsight of `HERReplayBuffer`."""

    __module__ = "mylib.data"

    def __init__(
        self,
        total_size: int,
        buffer_num: int,
        compute_reward_fn: GoalFn,
        horizon: int,
        future_k: float = 8.0,
        *,
        compute_terminated_fn: GoalFn | None = None,
        **kwargs: Any,
    ) -> None:
        VectorReplayBuffer.__init__(self, total_size, buffer_num, **kwargs)
        self._adopt_rules(compute_reward_fn, horizon, future_k, compute_terminated_fn)


class _Goals:
    """Each of `rows` aims at what its entry in `sources` achieved."""

    def __init__(self, store: Store, rows: np.ndarray, sources: np.ndarray) -> None:
        order = rows.argsort()
        self._store, self._rows, self._sources = store, np.r_[rows[order], -1], sources[order]

    def in_observations(self, index: np.ndarray, obs: Batch) -> Batch:
        is_changed, goals = self._find(index)
        shown = np.array(obs.desired_goal, np.result_type(obs.desired_goal, goals))
        shown[is_changed] = goals if shown.ndim == goals.ndim else goals[:, None]  # of a stack
        return Batch({**vars(obs), "desired_goal": shown})

    def judged_by(self, judge: GoalFn) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        def relabel(index: np.ndarray, stored: np.ndarray) -> np.ndarray:
            (is_changed, goals), shown = self._find(index), stored.copy()
            if len(goals):
                shown[is_changed] = np.reshape(
                    judge(self._achieved(index[is_changed]), goals), len(goals)
                )
            return shown

        return relabel

    def endings(self, judge: GoalFn) -> dict[str, Any]:
        """An episode that ended at its real goal was, for another, only cut off."""
        columns, relabel = self._store.columns, self.judged_by(judge)

        def terminated(index: np.ndarray, _: Any) -> np.ndarray:
            return relabel(index, columns["terminated"][index])

        return {
            "terminated": terminated,
            "truncated": lambda index, cut: (
                cut | (columns["done"][index] & ~terminated(index, None))
            ),
            "done": lambda index, done: done | terminated(index, None),
        }

    def _find(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = self._rows[:-1].searchsorted(index)
        is_changed = self._rows[places] == index
        return is_changed, self._achieved(self._sources[places[is_changed]])

    def _achieved(self, rows: np.ndarray) -> np.ndarray:
        if "obs_next" in self._store.columns:
            return self._store.columns["obs_next"]["achieved_goal"][rows]
        return self._store.data.read(rows, "obs_next", 1)["achieved_goal"]


def _steps_left(store: Store, index: np.ndarray, limit: int) -> np.ndarray:
    """To the last row of each one's episode whose outcome is known."""
    while ((left := store.rings.ahead(index, limit, store.data.done)) == limit).any():
        limit *= 2
    if store.data.may_lack_next:
        left -= (left > 0) & store.data.lacks_next(store.rings.shift(index, left))
    return left


def _keys_of(column: Any) -> Iterable[str]:
    return column if isinstance(column, dict) else ()
