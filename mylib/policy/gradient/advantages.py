"""Advantages of a rollout's rows, which come in time order and env after env."""

import numpy as np

from mylib.data import Batch, ReplayBuffer, columns, tree
from mylib.losses import gae


def continued(buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray:
    """Whether the following row is the next step of the same episode."""
    successors = buffer.next(indices)
    return (successors != indices) & (successors == np.roll(indices, -1))


def repeated_next(batch: Batch, follows: np.ndarray) -> np.ndarray:
    """Whether a row's next observation is the following row's own, and so need not be valued."""
    obs, obs_next = (tree.map_leaves(tree.as_array, batch[key]) for key in ("obs", "obs_next"))
    later, earlier = tree.take(obs, np.s_[1:]), tree.take(obs_next, np.s_[:-1])
    return follows & np.append(columns.rows_equal(earlier, later, len(follows) - 1), False)


def endless_advantages(
    rew: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    env: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE as if no episode ended (Burda et al. 2019): each leads to its env's next one.

    Only an env's last row uses `next_values`.
    """
    last = np.diff(env, append=-1) != 0
    following = np.where(last, next_values, np.roll(values, -1))
    return gae(rew + gamma * following - values, last, gamma * gae_lambda)


def explained_variance(values: np.ndarray, targets: np.ndarray) -> float:
    """1 if the values are right, and 0 if they are no better than a constant."""
    spread = targets.var()
    return float(1 - (targets - values).var() / spread) if spread else 0.0
