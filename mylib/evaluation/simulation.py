"""Playing a policy in a model of the log's dynamics.

Fitted Q evaluation blurs a value function that has cliffs, as that of balancing does. One step's
change is far smoother, so this makes other mistakes, and a verdict asks both.
"""

import numpy as np
import scipy

from mylib.evaluation.features import Waves
from mylib.evaluation.logs import Log
from mylib.evaluation.states import Scale, States
from mylib.evaluation.targets import Decide, Decisions

MOST_COLUMNS = 32  # beyond which neither neighbours nor random features say much
_MOST_ROWS, _NEIGHBOURS = 30_000, 8
_LEAST_ROLLOUTS, _MOST_ROLLOUTS, _STEPS = 64, 512, 102_400  # long episodes get fewer rollouts
_FREQUENCY, _RIDGE = 2.0, 0.01
_APART = 3.0  # how many deviations two discrete actions lie from each other


class Simulator:
    """A step is a regression's prediction, plus its error at a nearby row of the log.

    Categories, and whether the episode ends, are taken from that row as they are.
    """

    def __init__(self, log: Log, states: States) -> None:
        self._log, self._states, rng = log, states, np.random.default_rng(0)
        rows = log.rows_of(log.spaced(_MOST_ROWS))
        self._waves = Waves(states, log, _FREQUENCY, len(rows))
        self._scale = None if log.is_discrete else Scale(log.act)
        features = self._waves.of(rows, Decisions.certain(log.act[rows]))
        self._reward = self._fit(features, log.rew[rows])
        self._reward_range = log.rew.min(), log.rew.max()
        self._reward_errors = log.rew[rows] - features @ self._reward
        self._rewarded = scipy.spatial.KDTree(
            self._places(states.vectors[rows], log.act[rows], rng)
        )

        is_followed, cells = log.steps_left[rows] > 1, states.cells
        rows, features = rows[is_followed], features[is_followed]
        self._goes_on = going = log.continues[rows]
        self._following = cells[rows + going]
        changes = (self._following - cells[rows]).astype(float)
        self._change = self._fit(features[going], changes[going])
        self._change_errors = changes - features @ self._change
        self._followed = scipy.spatial.KDTree(
            self._places(states.vectors[rows], log.act[rows], rng)
        )
        self._range, self._is_whole = (cells.min(0), cells.max(0)), (cells % 1 == 0).all(0)

    @staticmethod
    def suits(log: Log, states: States) -> bool:
        return bool(log.continues.any()) and states.columns <= MOST_COLUMNS

    def value(self, decide: Decide, gamma: float) -> float:
        """The mean return from the log's first states. Each call draws the same random numbers."""
        log, states, rng = self._log, self._states, np.random.default_rng(0)
        count, horizon = len(log.starts), log.horizon(gamma)
        rollouts = min(max(_STEPS // horizon, _LEAST_ROLLOUTS), _MOST_ROLLOUTS)
        first = np.tile(log.starts, -(-rollouts // count))
        first = first if count <= rollouts else rng.choice(first, rollouts, replace=False)
        cells, left, total = states.cells[first], log.steps_left[first], 0.0
        for step in range(horizon):
            act = decide(states.observations(cells)).draw(rng)
            vectors = states.vectors_of(cells, np.full(len(left), step), left)
            features, places = (
                self._waves.at(vectors, Decisions.certain(act)),
                self._places(vectors, act, rng),
            )
            rewards = (
                features @ self._reward + self._reward_errors[_near(self._rewarded, places, rng)]
            )
            total += gamma**step * rewards.clip(*self._reward_range).sum()
            near = _near(self._followed, places, rng)
            moved = (cells + features @ self._change + self._change_errors[near]).clip(*self._range)
            moved = np.where(self._is_whole, moved.round(), moved)
            lives = self._goes_on[near] & (left > 1)
            cells, left = (
                np.where(states.is_category, self._following[near], moved)[lives],
                left[lives] - 1,
            )
            if not len(left):
                break
        return total / len(first)

    def _fit(self, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self._waves.inverse(features.T @ features, _RIDGE) @ (features.T @ targets)

    def _places(self, vectors: np.ndarray, act: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """With a little jitter, or the same few of many equal rows would always be nearest."""
        actions = _APART * act[:, None] if self._scale is None else self._scale(act)
        places = np.hstack([vectors, actions])
        return places + rng.normal(0, 1e-3, places.shape)


def _near(rows: "scipy.spatial.KDTree", places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    found = rows.query(places, np.arange(1, min(_NEIGHBOURS, rows.n) + 1), eps=0.5)[1]
    return found[np.arange(len(found)), rng.integers(found.shape[1], size=len(found))]
