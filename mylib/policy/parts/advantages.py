"""Advantages of a rollout's rows, which come in time order and env after env."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mylib.data import Batch, ReplayBuffer, tree
from mylib.data.store import columns
from mylib.losses import gae


class Advantages(NamedTuple):
    """GAE for the env's rewards and, given a `bonus_discount`, for a bonus's own value head."""

    episodic: Callable[
        ..., tuple[np.ndarray, np.ndarray]
    ]  # the rollout's `compute_episodic_return`
    gamma: float
    gae_lambda: float
    truncation_is_terminal: bool
    bonus_discount: float | None

    def of(
        self, batch: Batch, env: np.ndarray, values: np.ndarray, next_values: np.ndarray
    ) -> np.ndarray:
        """Given each row's env [N] and its values [N, heads], its advantages [N, heads]."""
        following = np.where(batch.done & self.truncation_is_terminal, 0, next_values[:, 0])
        _, own = self.episodic(following, values[:, 0], self.gamma, self.gae_lambda)
        if (discount := self.bonus_discount) is None:
            return own[:, None]
        # As if no episode ended (Burda et al. 2019): each leads to its env's next one.
        last = np.diff(env, append=-1) != 0
        following = np.where(last, next_values[:, 1], np.roll(values[:, 1], -1))
        errors = batch.bonus_rew + discount * following - values[:, 1]
        return np.stack([own, gae(errors, last, discount * self.gae_lambda)], 1)


def continued(buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray:
    """Whether the following row is the next step of the same episode."""
    successors = buffer.next(indices)
    return (successors != indices) & (successors == np.roll(indices, -1))


def repeated_next(batch: Batch, follows: np.ndarray) -> np.ndarray:
    """Whether a row's next observation is the following row's own, and so need not be valued."""
    obs, obs_next = (tree.map_leaves(tree.as_array, batch[key]) for key in ("obs", "obs_next"))
    later, earlier = tree.take(obs, np.s_[1:]), tree.take(obs_next, np.s_[:-1])
    return follows & np.append(columns.rows_equal(earlier, later, len(follows) - 1), False)


def explained_variance(values: np.ndarray, targets: np.ndarray) -> float:
    """1 if the values are right, and 0 if they are no better than a constant."""
    spread = targets.var()
    return float(1 - (targets - values).var() / spread) if spread else 0.0
