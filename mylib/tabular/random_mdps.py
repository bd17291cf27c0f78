"""MDPs with drawn transitions, and rewards from U[0, 1)."""

import numpy as np
from scipy import sparse

from mylib.core.errors import UsageError
from mylib.env.grid.maps import MOST_STATES
from mylib.tabular.mdp import MDP, Seed

_MOST_PAIRS = 4 * MOST_STATES
_MOST_TRANSITIONS = 50_000_000


def random_mdp(num_states: int = 10, num_actions: int = 2, seed: Seed = None) -> MDP:
    """Each action leads to between 1 and S - 1 states, with random weights."""
    _check_size(num_states, num_actions, num_states // 2)
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, max(2, num_states), (num_states, num_actions))
    return _drawn(counts, False, rng)


def sparse_random_mdp(
    num_states: int = 10,
    num_actions: int = 2,
    sparsity: float = 0.75,
    *,
    equal_weights: bool = True,
    deterministic: bool = False,
    seed: Seed = None,
) -> MDP:
    """Each action leads to all states but the share `sparsity` or, if `deterministic`, to one.

    Args:
        equal_weights: make an action's next states equally likely.
    """
    if not 0 <= sparsity < 1:
        raise UsageError(f"sparsity must be from 0 to under 1, got {sparsity}.")
    count = 1 if deterministic else num_states - int(sparsity * num_states)
    _check_size(num_states, num_actions, count)
    counts = np.full((num_states, num_actions), count)
    return _drawn(counts, equal_weights, np.random.default_rng(seed))


def _drawn(counts: np.ndarray, equal_weights: bool, rng: np.random.Generator) -> MDP:
    states, ends = len(counts), np.append(0, counts.cumsum())
    after = np.concatenate([rng.choice(states, count, replace=False) for count in counts.flat])
    weights = np.ones(len(after)) if equal_weights else 1 - rng.random(len(after))
    weights /= np.add.reduceat(weights, ends[:-1]).repeat(counts.ravel())
    transitions = sparse.csr_array((weights, after, ends), (counts.size, states))
    return MDP(transitions, rng.random(counts.shape))


def _check_size(states: int, actions: int, successors: int) -> None:
    if not (1 <= states <= MOST_STATES and 1 <= states * actions <= _MOST_PAIRS):
        raise UsageError(
            f"An MDP has 1 to {MOST_STATES:,} states, and 1 to {_MOST_PAIRS:,} pairs of a state "
            f"and an action; got {states:,} states and {actions:,} actions."
        )
    if (total := states * actions * successors) > _MOST_TRANSITIONS:
        raise UsageError(
            f"That is about {total:,} transitions, and the most is {_MOST_TRANSITIONS:,}. "
            "Use fewer states, or a sparser MDP."
        )
