"""Exact values, by dynamic programming (Sutton and Barto 2018, chapter 4)."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from mylib.core.errors import UsageError
from mylib.tabular.mdp import MDP

_ROUNDING = 1e-15  # a change of less, relative to the largest value, may never go away
_NEAR_TIE = 1e-12
_MOST_FACTORED = 5000  # states; beyond them, only a plane grid's factors stay sparse


class Solution(NamedTuple):
    """What a solver found.

    Attributes:
        values: of the states [S].
        action_values: [S, A].
        policy: a best action for each state [S].
        iterations: the sweeps or evaluations that it took, with the last.
    """

    values: np.ndarray
    action_values: np.ndarray
    policy: np.ndarray
    iterations: int


def value_iteration(mdp: MDP, gamma: float = 0.9, tol: float = 1e-3) -> Solution:
    """Sweep from V = 0 until no value changes by over `tol`. The error is ≤ γ tol / (1 − γ).

    Examples:
        >>> value_iteration(chain_mdp(), gamma=0.98).values.shape
        (10,)
    """
    _check_discount(gamma)
    if not tol >= 0:
        raise UsageError(f"tol must be 0 or more, got {tol}.")
    values, sweeps = np.zeros(mdp.num_states), 0
    while True:
        before, q = values, mdp.action_values(values, gamma)
        values, sweeps = q.max(1), sweeps + 1
        if _has_settled(before, values, tol):
            return Solution(values, q, q.argmax(1), sweeps)


def evaluate_policy(mdp: MDP, policy: Any = None, gamma: float = 0.99) -> np.ndarray:
    """V [S] of chances [S, A], of actions [S] or, by default, of uniform play."""
    chain, rewards = mdp.under(policy)
    return discounted_sums(mdp, chain, rewards, gamma)


def policy_iteration(mdp: MDP, gamma: float = 0.99) -> Solution:
    """Evaluate and improve, from uniform play. An action stays on a near tie, so none cycles."""
    policy, evaluations = mdp.action_values(evaluate_policy(mdp, None, gamma), gamma).argmax(1), 1
    while True:
        values, evaluations = evaluate_policy(mdp, policy, gamma), evaluations + 1
        q = mdp.action_values(values, gamma)
        stays = q.max(1) - q[np.arange(len(q)), policy] <= _NEAR_TIE * np.abs(q).max()
        if stays.all():
            return Solution(values, q, policy, evaluations)
        policy = np.where(stays, policy, q.argmax(1))


def epsilon_greedy(action_values: np.ndarray, eps: float) -> np.ndarray:
    """The chances [S, A] of taking a uniformly drawn action with chance `eps`, or else the best.

    Args:
        action_values: [S, A].
    """
    if not 0 <= eps <= 1:
        raise UsageError(f"eps must be from 0 to 1, got {eps}.")
    actions = action_values.shape[1]
    return eps / actions + (1 - eps) * (action_values.argmax(1)[:, None] == np.arange(actions))


def discounted_sums(
    mdp: MDP, chain: sparse.csr_array, rewards: np.ndarray, gamma: float
) -> np.ndarray:
    """(I − γ chain)⁻¹ rewards, for a chain [S, S] of `mdp` and rewards [S] or [S, T]."""
    _check_discount(gamma)
    is_plane = mdp.layout is not None and mdp.layout.headings is None
    if is_plane or mdp.num_states <= _MOST_FACTORED:
        return splu((sparse.eye_array(mdp.num_states) - gamma * chain).tocsc()).solve(rewards)
    before, values = np.zeros_like(rewards), rewards
    while not _has_settled(before, values, 0):
        before, values = values, rewards + gamma * (chain @ values)
    return values


def _has_settled(before: np.ndarray, after: np.ndarray, tol: float) -> bool:
    return not np.abs(after - before).max() > max(tol, _ROUNDING * np.abs(after).max())


def _check_discount(gamma: float) -> None:
    if not 0 <= gamma < 1:
        raise UsageError(f"gamma must be from 0 to under 1, got {gamma}.")
