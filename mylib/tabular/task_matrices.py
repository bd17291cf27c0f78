"""Task matrices Ψ [S, T]: a column of values for each task that features should serve."""

from typing import Any, Literal

import numpy as np

from mylib.core.errors import UsageError
from mylib.tabular.mdp import MDP, Seed
from mylib.tabular.solvers import discounted_sums, evaluate_policy

_MOST_ENTRIES = 25_000_000


def successor_representation(
    mdp: MDP, gamma: float = 0.99, policy: Any = None, normalize: bool = False
) -> np.ndarray:
    """(I − γ P_π)⁻¹ (Dayan 1993), by default of uniform play.

    `normalize` divides each column by its maximum, which changes the principal subspace.
    """
    _check_size(mdp.num_states, mdp.num_states)
    visits = discounted_sums(mdp, mdp.under(policy)[0], np.eye(mdp.num_states), gamma)
    return visits / visits.max(0) if normalize else visits


def random_reward_tasks(
    mdp: MDP, count: int = 50, gamma: float = 0.99, seed: Seed = None
) -> np.ndarray:
    """The values of uniform play, under rewards that each task draws from U[−1, 1].

    Args:
        count: the number of tasks.
    """
    _check_size(mdp.num_states, count)
    rng = np.random.default_rng(seed)
    rewards = [rng.uniform(-1, 1, mdp.rewards.shape).mean(1) for _ in range(count)]
    return discounted_sums(mdp, mdp.under()[0], np.column_stack(rewards), gamma)


def random_policy_tasks(
    mdp: MDP, count: int = 50, gamma: float = 0.99, seed: Seed = None
) -> np.ndarray:
    """The values, under the MDP's own rewards, of policies that draw one action for each state.

    Args:
        count: the number of tasks.
    """
    _check_size(mdp.num_states, count)
    if not mdp.rewards.any():
        raise UsageError("This MDP has no rewards, so every policy's values are 0. Give it a goal.")
    policies = np.random.default_rng(seed).integers(mdp.num_actions, size=(count, mdp.num_states))
    return np.column_stack([evaluate_policy(mdp, policy, gamma) for policy in policies])


def synthetic_tasks(
    num_states: int = 10,
    count: int = 10,
    spectrum: Literal["drawn", "linear", "geometric"] = "drawn",
    seed: Seed = None,
) -> np.ndarray:
    """N(0, 1) entries. `spectrum` may replace the singular values with a run from 1,000 to 1.

    Args:
        count: the number of tasks.
    """
    _check_size(num_states, count)
    if spectrum not in ("drawn", "linear", "geometric"):
        raise UsageError(f"spectrum is drawn, linear or geometric, not {spectrum!r}")
    tasks = np.random.default_rng(seed).standard_normal((num_states, count))
    if spectrum == "drawn":
        return tasks
    left, values, right = np.linalg.svd(tasks, full_matrices=False)
    return (
        left * (np.linspace if spectrum == "linear" else np.geomspace)(1000, 1, len(values)) @ right
    )


def _check_size(states: int, tasks: int) -> None:
    if min(states, tasks) < 1 or states * tasks > _MOST_ENTRIES:
        raise UsageError(
            f"A task matrix has 1 to {_MOST_ENTRIES:,} entries; got {states:,} states by "
            f"{tasks:,} tasks."
        )
