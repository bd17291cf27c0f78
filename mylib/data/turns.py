"""One agent's share of a buffer in which several take turns."""

from typing import Any, NamedTuple

import numpy as np

from mylib.core.errors import UsageError
from mylib.data.batch import Batch
from mylib.data.buffer.replay import ReplayBuffer
from mylib.env.multiagent import GONE


class _Span(NamedTuple):
    """The rows from a turn until the agent's next one, or until there are no more."""

    last: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    returns: np.ndarray  # whether the last row's next observation is the agent's own


class Turns(ReplayBuffer):
    """A read-only view, in which each of the agent's rows leads to its next turn.

    Args:
        place: the agent's, in a row's rewards.
    """

    changes_draws = True

    def __init__(self, buffer: ReplayBuffer, agent: Any, place: int) -> None:
        if buffer.stack_num > 1:
            raise UsageError("a stack would mix the agents' observations: leave stack_num at 1")
        self._whole, self._agent, self._place = buffer, agent, place
        self._latest: tuple[np.ndarray, _Span] | None = None
        relabel = {
            "rew": lambda index, _: self._span(index).reward,
            "obs_next": lambda index, _: buffer.row_store.field(self._span(index).last, "obs_next"),
            "terminated": lambda index, _: self._span(index).terminated,
            "truncated": lambda index, _: self._is_cut(index),
            "done": lambda index, _: self._span(index).terminated | self._is_cut(index),
        }
        self._hold(buffer.row_store.view(None, relabel, uniform=True))

    def is_complete(self, index: np.ndarray) -> np.ndarray:
        """Whether it is known what these turns led to."""
        span = self._span(index)
        return span.terminated | span.returns

    def next(self, index: Any) -> np.ndarray:
        """The agent's next complete turn, or the same one if there is none."""
        index = np.asarray(index)
        span = self._span(own := index.ravel())
        following = self._whole.next(span.last)
        goes_on = span.returns & ~span.terminated & (following != span.last)
        goes_on[goes_on] = self.is_complete(following[goes_on])
        return np.where(goes_on, following, own).reshape(index.shape)

    def prev(self, index: Any) -> np.ndarray:
        found = np.array(index)
        earlier, searching = found.copy(), np.ones(found.shape, bool)
        while (searching := searching & ((before := self._whole.prev(earlier)) != earlier)).any():
            earlier = np.where(searching, before, earlier)
            is_own = searching & (self._whole.obs.agent_id[earlier] == self._agent)
            found, searching = np.where(is_own, earlier, found), searching & ~is_own
        return found

    def future_rows(self, index: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
        rows = [index]
        for _ in range(limit - 1):
            rows.append(self.next(rows[-1]))
        ahead = np.stack(rows, 1)
        return ahead, 1 + np.count_nonzero(np.diff(ahead), 1)

    def sample_indices(self, batch_size: int) -> np.ndarray:
        rows = self._whole.sample_indices(0)
        rows = rows[self._whole.obs.agent_id[rows] == self._agent]
        rows = rows[self.is_complete(rows)]
        return self.row_store.rng.choice(rows, batch_size) if batch_size else rows

    def _is_cut(self, index: np.ndarray) -> np.ndarray:
        span = self._span(index)
        return self._whole.truncated[span.last] & ~span.terminated

    def _span(self, index: np.ndarray) -> _Span:
        if self._latest and np.array_equal(self._latest[0], index):  # as for each field of a read
            return self._latest[1]
        whole, last = self._whole, index.copy()
        reward, returns = np.zeros(len(index)), np.zeros(len(index), bool)
        going = np.arange(len(index))
        while len(going):
            rows = last[going]
            earned = whole.rew[rows]
            reward[going] += earned[:, self._place] if earned.ndim > 1 else earned
            returns[going] = self._next_agents(rows) == self._agent
            following = whole.next(rows)
            moves = ~returns[going] & (following != rows)
            last[going := going[moves]] = following[moves]
        terminated = whole.terminated[last]
        if isinstance(whole.info, Batch) and GONE in whole.info:
            terminated = terminated | whole.info[GONE][last, self._place]
        self._latest = index.copy(), _Span(last, reward, terminated, returns)
        return self._latest[1]

    def _next_agents(self, rows: np.ndarray) -> np.ndarray:
        if "obs_next" in self._whole.row_store.columns:
            return self._whole.obs_next.agent_id[rows]
        return self._whole.get(rows, "obs_next").agent_id
