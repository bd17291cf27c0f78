"""A finite Markov decision process, as tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mylib.core.errors import UsageError
from mylib.core.resources import require_memory

Seed = int | np.random.Generator | None
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Layout:
    """Where an MDP's states lie on a grid.

    Attributes:
        marks: [y, x], the map's characters.
        positions: [S, 2], each state's (x, y), or (-1, -1) if it has no place.
        headings: [S], for a stock MiniGrid task, in which many states share a cell.
    """

    marks: np.ndarray
    positions: np.ndarray
    headings: np.ndarray | None = None

    def state_at(self, x: int, y: int) -> int:
        """The lowest state in this column and row."""
        if not len(states := np.flatnonzero((self.positions == (x, y)).all(1))):
            raise UsageError(f"There is no state at ({x}, {y}).")
        return int(states[0])


class MDP:
    """Checks its tables, and keeps the transitions sparse, in float64.

    Args:
        layout: the grid that the states lie on, if they are to be drawn.
        transitions: P[s, a, s'], or a SciPy sparse array [S * A, S] whose row is s * A + a.
        rewards: the expected reward [S, A].
        terminal: [S]. These states must lead to themselves, with no reward.
        start: the chance [S] of starting in each state. By default all but the terminal are alike.
    """

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        terminal: Any = None,
        start: Any = None,
        layout: Layout | None = None,
    ) -> None:
        self.rewards, self.layout = np.array(rewards, float), layout
        if self.rewards.ndim != 2 or not self.rewards.size or not np.isfinite(self.rewards).all():
            raise UsageError(f"rewards must be finite and [S, A], not {self.rewards.shape}")
        count, actions = self.num_states, self.num_actions = self.rewards.shape
        if sparse.issparse(transitions):
            _require_shape("sparse transitions", transitions, (count * actions, count))
        else:
            _require_shape("transitions", transitions, (count, actions, count))
            transitions = np.reshape(transitions, (-1, count))
        self.transitions = sparse.csr_array(transitions, dtype=float, copy=True)
        self.transitions.sum_duplicates()
        self.transitions.eliminate_zeros()
        self.terminal = np.array(np.zeros(count) if terminal is None else terminal, bool)
        _require_shape("terminal", self.terminal, (count,))
        alike = ~self.terminal / max(1, np.count_nonzero(~self.terminal))
        self.start = np.array(alike if start is None else start, float)
        _require_shape("start", self.start, (count,))
        _require_chances("transitions", self.transitions)
        _require_chances("start", self.start[None])
        ends = np.flatnonzero(self.terminal.repeat(actions))
        stays = self.transitions.indices[self.transitions.indptr[ends]] == ends // actions
        is_only = np.diff(self.transitions.indptr)[ends] == 1
        if self.rewards[self.terminal].any() or not (stays & is_only).all():
            raise UsageError("a terminal state must lead to itself, with a reward of 0")

    @property
    def transition_probs(self) -> np.ndarray:
        """A dense copy P[s, a, s'] of `transitions`."""
        size = 8 * self.num_states**2 * self.num_actions
        require_memory(size, "A dense table of transitions", "Use the sparse `transitions`.")
        return self.transitions.toarray().reshape(self.num_states, self.num_actions, -1)

    def step(self, state: int, action: int, rng: np.random.Generator) -> tuple[int, float, bool]:
        """A drawn next state, the expected reward, and whether that state is terminal."""
        if state not in range(self.num_states) or action not in range(self.num_actions):
            raise UsageError(f"there is no state {state} with an action {action}")
        row, table = state * self.num_actions + action, self.transitions
        entries = slice(table.indptr[row], table.indptr[row + 1])
        after = int(rng.choice(table.indices[entries], p=table.data[entries]))
        return after, float(self.rewards[state, action]), bool(self.terminal[after])

    def action_values(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """Q = R + γ P V: [S] -> [S, A]."""
        return self.rewards + gamma * (self.transitions @ values).reshape(self.rewards.shape)

    def under(self, policy: Any = None) -> tuple[sparse.csr_array, np.ndarray]:
        """P_π [S, S] and r_π [S], for chances [S, A], actions [S] or, by default, uniform play."""
        count, actions = self.rewards.shape
        chances = np.full((count, actions), 1 / actions) if policy is None else np.asarray(policy)
        if chances.ndim == 1:
            if not np.isin(chances, np.arange(actions)).all():
                raise UsageError(f"a policy's actions must be from 0 to {actions - 1}")
            chances = (chances[:, None] == np.arange(actions)).astype(float)
        _require_shape("the policy", chances, (count, actions))
        _require_chances("the policy", chances)
        rows = np.flatnonzero(chances)
        mixer = sparse.csr_array(
            (chances.flat[rows], (rows // actions, rows)), (count, chances.size)
        )
        return mixer @ self.transitions, (chances * self.rewards).sum(1)


def _require_shape(name: str, table: Any, shape: tuple[int, ...]) -> None:
    if np.shape(table) != shape:
        raise UsageError(f"{name} must have the shape {shape}, not {np.shape(table)}")


def _require_chances(name: str, rows: Any) -> None:
    if rows.min() < 0 or not np.allclose(rows.sum(1), 1, 0, _ROUNDING):
        raise UsageError(f"each row of {name} must be probabilities that sum to 1")
