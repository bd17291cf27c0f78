"""Features of a state and an action, in which a Q-function is linear."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy
import torch

from mylib.evaluation.logs import Log
from mylib.evaluation.states import Scale, States
from mylib.evaluation.targets import Decisions

_MOST_WAVES, _ROWS_PER_WAVE = 512, 8
_MOST_LINEAR = 128  # terms for the state, and as many for the action


class Features(ABC):
    """
    Attributes:
        ridges: penalties on the squared weights, to try in turn until the values stay bounded.
    """

    ridges: tuple[float, ...]

    @abstractmethod
    def of(self, rows: np.ndarray, decisions: Decisions) -> Any:
        """[len(rows), D], averaged over what `decisions` takes in each of these rows."""

    @abstractmethod
    def inverse(self, gram: Any, ridge: float) -> Any:
        """What turns the features' sums of some targets into the weights that fit those."""

    def unseen(self, gram: Any) -> np.ndarray:
        """The features of which the rows say nothing."""
        return np.zeros(gram.shape[0], bool)


class Table(Features):
    """One for each pair of a state and an action, so that a fit is the mean of its rows."""

    ridges = (0.0,)

    def __init__(self, numbers: np.ndarray, log: Log, decisions: Decisions) -> None:
        self._first = numbers * (max(log.act.max(), decisions.options.max()) + 1)
        chosen = (self._first[:, None] + decisions.options)[decisions.chances > 0]
        self._pairs = np.union1d(self._first + log.act, chosen)

    def of(self, rows: np.ndarray, decisions: Decisions) -> Any:
        row, option = np.nonzero(decisions.chances)
        cells = self._pairs.searchsorted(self._first[rows][row] + decisions.options[row, option])
        shape = len(rows), len(self._pairs)
        return scipy.sparse.csr_array((decisions.chances[row, option], (row, cells)), shape)

    def inverse(self, gram: Any, ridge: float) -> Any:
        counts = gram.diagonal()
        return scipy.sparse.diags_array((counts > 0) / np.maximum(counts, 1)).tocsr()

    def unseen(self, gram: Any) -> np.ndarray:
        return gram.diagonal() == 0


class Waves(Features):
    """A constant, linear terms, and random Fourier features (Rahimi and Recht 2007).

    Args:
        frequency: about how many radians a wave turns through over a deviation of the state.
        fitted_rows: how many rows they will be fitted to, which bounds their number.
    """

    def __init__(
        self, states: States, log: Log, frequency: float, fitted_rows: int, ridge: float = 0.01
    ) -> None:
        rng = np.random.default_rng(round(100 * frequency))
        count, width = (
            int(np.clip(fitted_rows // _ROWS_PER_WAVE, 4, _MOST_WAVES)),
            states.vectors.shape[1],
        )
        self._states = states.vectors
        self._scale = None if log.is_discrete else Scale(log.act)
        self.ridges = tuple(ridge * 4.0**power for power in range(14))
        kinds = log.act.max() + 2 if log.is_discrete else log.act.shape[1]  # one for any other
        spread = 0.7 if log.is_discrete else frequency / 3 / kinds**0.5
        self._by_state = rng.normal(0, frequency / max(1, states.columns) ** 0.5, (width, count))
        self._by_action = rng.normal(0, spread, (kinds, count))
        self._phases = rng.uniform(0, 2 * np.pi, count)
        most = int(np.clip(fitted_rows // _ROWS_PER_WAVE, 1, _MOST_LINEAR))
        self._state_terms, self._action_terms = (_terms(size, most, rng) for size in (width, kinds))

    def of(self, rows: np.ndarray, decisions: Decisions) -> np.ndarray:
        return self.at(self._states[rows], decisions)

    def at(self, states: np.ndarray, decisions: Decisions) -> np.ndarray:
        """The same for any states' vectors."""
        angles = torch.from_numpy(states @ self._by_state + self._phases).float()
        waves, terms = (
            torch.zeros(angles.shape),
            np.zeros((len(states), self._action_terms.shape[1])),
        )
        for act, chance in zip(decisions.options.swapaxes(0, 1), decisions.chances.T):
            turns = torch.from_numpy(self._times(act, self._by_action)).float()
            waves.addcmul_((angles + turns).cos_(), torch.tensor(chance[:, None]).float())
            terms += chance[:, None] * self._times(act, self._action_terms)
        scaled = waves.numpy() * (2 / waves.shape[1]) ** 0.5
        return np.hstack([np.ones((len(states), 1)), states @ self._state_terms, terms, scaled])

    def inverse(self, gram: np.ndarray, ridge: float) -> np.ndarray:
        penalties = np.r_[1e-9, np.full(len(gram) - 1, ridge)]  # the constant is free
        return np.linalg.inv(gram + np.diag(penalties))

    def _times(self, act: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        if self._scale is None:
            return matrix[np.minimum(act, len(matrix) - 1)]
        return self._scale(act) @ matrix


def _terms(size: int, most: int, rng: np.random.Generator) -> np.ndarray:
    return np.eye(size) if size <= most else rng.normal(0, most**-0.5, (size, most))
