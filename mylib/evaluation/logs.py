"""A buffer's episodes, laid end to end for the estimators."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.data import Batch, ReplayBuffer, tree
from mylib.data.store.columns import LOG_PROB
from mylib.data.store.episodes import find_episodes

MOST_NUMBERS = 4096  # in an observation
_MOST_ROWS, _MOST_CELLS = 2_000_000, 2**27
_NEGLIGIBLE = 1e-4  # a discount


@dataclass(frozen=True)
class Log:
    """Each array has a row for each step, but `lengths` and `terminated` one for each episode.

    The value of an episode's start is the discounted sum of rewards up to its horizon. That is its
    own length if it was cut off, and otherwise the longest episode's.

    Attributes:
        obs, rew: the observation and the reward of each step.
        act: choices [N], counted from 0, or quantities [N, D].
        log_prob: of each action under the logged policy, if that was recorded.
    """

    obs: Any
    act: np.ndarray
    rew: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    log_prob: np.ndarray | None = None
    observation_space: spaces.Space[Any] | None = None
    action_space: spaces.Space[Any] | None = None

    @classmethod
    def of(
        cls, buffer: ReplayBuffer, most_rows: int = _MOST_ROWS, as_stored: bool = False
    ) -> "Log":
        """Its episodes, or evenly spaced ones if there are too many rows. Each has its start.

        With `as_stored`, the origin's action space tells only the kind of action, not its range.
        """
        store, origin = buffer.row_store, buffer.origin
        episodes = find_episodes(store)
        if not len(episodes.rows):
            raise UsageError("there are no rows to estimate a value from")
        if (width := numbers_in(buffer)) > MOST_NUMBERS:
            raise UsageError(f"observations have {width:,} numbers, and the limit is 4,096")
        first = episodes.rows[episodes.starts]
        is_headless = store.rings.beheaded[first // store.rings.capacity]
        whole = np.flatnonzero(~(is_headless & (store.rings.rank(first) == 0)))
        if not len(whole):
            raise UsageError("no episode's start is among the rows")
        chosen = np.zeros(len(first), bool)
        chosen[whole[_spaced(episodes.lengths[whole], min(most_rows, _MOST_CELLS // width))]] = True
        rows, lengths = episodes.rows[chosen.repeat(episodes.lengths)], episodes.lengths[chosen]
        read = buffer.read_fields(rows, ("obs", "act", "rew", "terminated", LOG_PROB))
        actions = _unbounded(origin.action_space) if as_stored else origin.action_space
        act, log_prob = _actions(read.act, actions), read.get(LOG_PROB)
        if read.rew.ndim > 1:
            raise UsageError("each step has several rewards, and a value needs one")
        is_known = log_prob is not None and np.isfinite(log_prob).all()
        spaces_known = origin.observation_space, actions
        ended = read.terminated[lengths.cumsum() - 1]
        return cls(
            read.obs, act, read.rew, lengths, ended, log_prob if is_known else None, *spaces_known
        )

    def __len__(self) -> int:
        return len(self.rew)

    @property
    def is_discrete(self) -> bool:
        return self.act.ndim == 1

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def episode(self) -> np.ndarray:
        return np.arange(len(self.lengths)).repeat(self.lengths)

    @cached_property
    def step(self) -> np.ndarray:
        return np.arange(len(self)) - self.starts[self.episode]

    @cached_property
    def continues(self) -> np.ndarray:
        """Whether the following row is of the same episode."""
        return self.step + 1 < self.lengths[self.episode]

    @cached_property
    def steps_left(self) -> np.ndarray:
        """To the horizon, with the row's own. At 1, what would have followed is unknown."""
        horizons = np.where(self.terminated, self.lengths.max(), self.lengths)
        return horizons[self.episode] - self.step

    def horizon(self, gamma: float) -> int:
        """The steps that matter."""
        reach = math.log(_NEGLIGIBLE) / math.log(gamma) if 0 < gamma < 1 else math.inf
        return math.ceil(min(self.lengths.max(), reach if gamma else 1))

    def returns(self, gamma: float) -> np.ndarray:
        return np.add.reduceat(self.rew * gamma**self.step, self.starts)

    def td_errors(
        self, q: np.ndarray, v: np.ndarray, gamma: float, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """r + γ V(s') − Q(s, a), given Q and V at `rows`, which hold whole episodes."""
        return self.rew[rows] - q + gamma * np.where(self.continues[rows], np.roll(v, -1), 0)

    def discounted_length(self, gamma: float) -> float:
        return float((gamma**self.step).sum() / len(self.lengths))

    def spaced(self, most_rows: int, among: np.ndarray | None = None) -> np.ndarray:
        """Evenly spaced episodes, with about so many rows."""
        among = np.arange(len(self.lengths)) if among is None else among
        return among[_spaced(self.lengths[among], most_rows)]

    def rows_of(self, episodes: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.episode, episodes))


def numbers_in(buffer: ReplayBuffer) -> int:
    """How many numbers an observation has."""
    first = buffer.get(buffer.row_store.stored()[:1], "obs")
    leaves = [tree.as_array(leaf) for _, leaf in tree.leaves(first)]
    return max(1, sum(leaf.size for leaf in leaves))


def _spaced(lengths: np.ndarray, most_rows: int) -> np.ndarray:
    """Steps of the golden ratio are even, and cannot fall in time with weeks or other cycles."""
    share = max(most_rows / lengths.sum(), 2 / len(lengths))
    places = np.arange(len(lengths)) * (5**0.5 - 1) / 2 % 1
    return np.sort(places.argsort()[: math.ceil(share * len(lengths))])


def _unbounded(space: spaces.Space[Any] | None) -> spaces.Space[Any] | None:
    if isinstance(space, spaces.Box):
        return spaces.Box(-np.inf, np.inf, space.shape)
    return spaces.Discrete(space.n) if isinstance(space, spaces.Discrete) else space


def _actions(stored: Any, space: spaces.Space[Any] | None) -> np.ndarray:
    is_supported = isinstance(space, spaces.Discrete | spaces.Box | None)
    if not is_supported or isinstance(stored, Batch):
        raise UsageError(f"actions must be Discrete or a Box to be evaluated, and not {space}")
    act = tree.as_array(stored)
    if isinstance(space, spaces.Discrete) or (space is None and act.dtype.kind in "iub"):
        return act.reshape(len(act)).astype(int)
    act = act.reshape(len(act), -1).astype(float)
    # Noise may have taken an action past the bounds, but the env was given it clipped.
    return act.clip(space.low.ravel(), space.high.ravel()) if isinstance(space, spaces.Box) else act
