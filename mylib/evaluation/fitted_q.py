"""Fitted Q evaluation (Le et al. 2019) with linear features, by backward induction."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from mylib.evaluation.estimates import Estimate
from mylib.evaluation.features import Features, Table, Waves
from mylib.evaluation.logs import Log
from mylib.evaluation.states import States
from mylib.evaluation.targets import Decisions, Target, decider

MOST_FITTED_ROWS = 50_000  # for waves; a table takes them all
FREQUENCIES = (1.0, 2.0, 3.0, 4.0)
_OVERSHOOT = 0.01  # of the rewards' range
_LEAST_TIME_LIMIT = 10  # steps
_CELLS_AT_ONCE = 2**21
_TIME_BINS, _TIME_SCORE, _TIME_EFFECT = 8, 4.5, 0.05


class Regression:
    """Least squares on the rows of some episodes, whatever policy is to be valued."""

    def __init__(self, log: Log, features: Features, episodes: np.ndarray) -> None:
        self.log, self.features, self.episodes = log, features, episodes
        self.rows = rows = log.rows_of(episodes)
        self.logged = features.of(rows, Decisions.certain(log.act[rows]))
        self.is_followed = log.steps_left[rows] > 1  # by a known state, or by a termination
        self.gram = self.logged.T @ self.logged
        cut = self.logged[np.flatnonzero(~self.is_followed)]
        self.followed_gram = self.gram - cut.T @ cut if self.is_followed.any() else self.gram * 0

    def depends_on_time(self) -> bool:
        """Whether the step's number tells of rewards or endings what the state does not."""
        log, rows, ridge = self.log, self.rows, self.features.ridges[0]
        longest = log.lengths.max()
        groups = np.where(self.is_followed, log.step[rows] * _TIME_BINS // longest, _TIME_BINS)
        for target, gram, used in (
            (log.rew[rows], self.gram, np.ones(len(rows), bool)),
            (log.continues[rows] * 1.0, self.followed_gram, self.is_followed),
        ):
            if not (used.any() and np.ptp(target[used])):
                continue
            weights = self.features.inverse(gram, ridge) @ (self.logged.T @ (target * used))
            errors = (target - self.logged @ weights)[used]
            sums, counts = np.bincount(groups[used], errors), np.bincount(groups[used])
            chance = np.maximum(np.bincount(groups[used], errors**2), counts * errors.var()) ** 0.5
            least = np.maximum(_TIME_SCORE * chance, _TIME_EFFECT * target[used].std() * counts)
            if (np.abs(sums) > least).any():
                return True
        return False


class FittedQ:
    """Q with h steps to go is the regression of r + γ V(s'), where V has h − 1 to go.

    The same transitions serve every h, so each step of the induction is a product of matrices.
    """

    def __init__(self, regression: Regression, decisions: Decisions, gamma: float) -> None:
        self._fit, self._decisions, self._gamma = regression, decisions, gamma
        log, rows, features = regression.log, regression.rows, regression.features
        self._horizon, self._rew = log.horizon(gamma), log.rew[rows]
        self._chosen = features.of(rows, decisions.take(rows))
        self._going = going = np.flatnonzero(log.continues[rows])
        sums = regression.logged[going].T @ self._chosen[going + 1]
        self._unrewarded = features.unseen(regression.gram)
        self._unfollowed = features.unseen(regression.followed_gram)
        for ridge in features.ridges:
            self._inverse = features.inverse(regression.gram, ridge)
            self._followed_inverse = features.inverse(regression.followed_gram, ridge)
            self._reward = self._inverse @ (regression.logged.T @ self._rew)
            self._backup = self._followed_inverse @ sums
            with np.errstate(over="ignore", invalid="ignore"):
                self._weights = self._induction(np.mean)
                if self._is_stable():
                    break
        self._first = np.flatnonzero(log.step[rows] == 0)

    @property
    def value(self) -> float:
        return float(self._start_values(self._weights).mean())

    @property
    def unseen_share(self) -> float:
        """Of the policy's discounted steps, those in pairs that a table has never seen."""
        visits = self._visits.sum(0)
        return float(visits[self._unrewarded].sum() / visits.sum())

    def values_at(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In these rows of the log, Q of the logged action, and V under the policy."""
        log, features, found = self._fit.log, self._fit.features, []
        for part in self._parts(rows, self._weights.shape[1]):
            taken = Decisions.certain(log.act[part]), self._decisions.take(part)
            weights = self._weights[np.minimum(log.steps_left[part], self._horizon)]
            found.append([(features.of(part, one) * weights).sum(1) for one in taken])
        q, v = np.concatenate(found, 1)
        return q, v

    def estimate(self) -> Estimate:
        """Its error is a sum of residuals, each weighted by how far the value rests on its row."""
        fit, gamma, rew = self._fit, self._gamma, self._rew
        rests_on = fit.logged @ (self._inverse @ self._visits.sum(0))
        influence = rests_on * (rew - fit.logged @ self._reward)
        later = self._weights[:-1].T
        ratios, expected = self._followed_inverse @ self._visits[1:].T, self._backup @ later
        followed = np.flatnonzero(fit.is_followed) if self._horizon > 1 else np.empty(0, int)
        for part in self._parts(followed, self._horizon):
            logged, going = fit.logged[part], np.isin(part, self._going)
            errors = -(logged @ expected)
            errors[going] += self._chosen[part[going] + 1] @ later
            influence[part] += gamma * ((logged @ ratios) * errors).sum(1)
        starts = Estimate.of_mean(self._start_values(self._weights))
        influence[self._first] += starts.influence
        by_episode = np.bincount(fit.log.episode[fit.rows], influence, len(fit.log.lengths))
        least = self._noise() * np.square(rests_on).sum() + np.square(starts.influence).sum()
        low = high = starts.value
        if self._unfollowed.any():
            low, high = (
                self._start_values(self._induction(side)).mean() for side in (np.min, np.max)
            )
        return Estimate(starts.value, by_episode, least, starts.value - low, high - starts.value)

    def _induction(self, fill: Callable[[Any], Any]) -> np.ndarray:
        """The weights [H + 1, D] for each number of steps to go.

        What a table has never seen is given the `fill` of what it has: the mean, or an extreme.
        """
        weights = np.zeros((self._horizon + 1, len(self._reward)))
        reward = np.where(self._unrewarded, fill(self._rew), self._reward)
        may_end = [0.0] if self._fit.is_followed.sum() > len(self._going) else []
        for left in range(1, self._horizon + 1):
            later = self._backup @ weights[left - 1]
            if self._unfollowed.any():
                later[self._unfollowed] = fill(np.r_[weights[left - 1, ~self._unrewarded], may_end])
            weights[left] = reward + self._gamma * later
        return weights

    def _is_stable(self) -> bool:
        """Whether the induction's last step adds to the values only what a reward could."""
        added = self._chosen @ (self._weights[-1] - self._weights[-2])
        low, high = np.quantile(added, [0.01, 0.99]) / max(self._gamma ** (self._horizon - 1), 1e-4)
        least, most = min(self._rew.min(), 0), max(self._rew.max(), 0)
        slack = _OVERSHOOT * (most - least)
        return self._horizon == 1 or bool(least - slack <= low and high <= most + slack)

    def _start_values(self, weights: np.ndarray) -> np.ndarray:
        values = np.empty(len(self._first))
        for left, starts in self._starts_by_horizon():
            values[starts] = self._chosen[self._first[starts]] @ weights[left]
        return values

    def _starts_by_horizon(self) -> list[tuple[int, np.ndarray]]:
        left = np.minimum(self._fit.log.steps_left[self._fit.rows[self._first]], self._horizon)
        return [(one, np.flatnonzero(left == one)) for one in np.unique(left)]

    @cached_property
    def _visits(self) -> np.ndarray:
        """The policy's discounted mean features [H + 1, D], by the number of steps to go."""
        visits = np.zeros_like(self._weights)
        for left, starts in self._starts_by_horizon():
            visits[left] = self._chosen[self._first[starts]].sum(0) / len(self._first)
        forward = self._backup.T
        for left in range(self._horizon - 1, 0, -1):
            visits[left] += self._gamma * (forward @ visits[left + 1])
        return visits

    def _noise(self) -> float:
        """The variance of a row's target about its fit, halfway to the horizon."""
        fit, left = self._fit, self._horizon // 2 + 1
        errors = self._rew - fit.logged @ self._weights[left]
        errors[self._going] += (
            self._gamma * (self._chosen @ self._weights[left - 1])[self._going + 1]
        )
        errors = errors[fit.is_followed] if left > 1 else errors
        fitted = np.count_nonzero(~self._unrewarded)
        return float(np.square(errors).sum() / max(len(errors) - fitted, len(errors) / 10))

    @staticmethod
    def _parts(rows: np.ndarray, width: int) -> list[np.ndarray]:
        return np.array_split(rows, 1 + len(rows) * width // _CELLS_AT_ONCE)


def wave_regression(
    log: Log, states: States, frequency: float, among: np.ndarray | None = None, **options: Any
) -> Regression:
    episodes = log.spaced(MOST_FITTED_ROWS, among)
    waves = Waves(states, log, frequency, log.lengths[episodes].sum(), **options)
    return Regression(log, waves, episodes)


def table_regression(log: Log, states: States, decisions: Decisions) -> Regression | None:
    """If the states and the actions can be listed."""
    if not log.is_discrete or states.numbers is None:
        return None
    return Regression(log, Table(states.numbers, log, decisions), np.arange(len(log.lengths)))


def states_of(log: Log) -> States:
    """With a clock, if the log shows that one matters."""
    states = States(log)
    if log.lengths.max() == 1:
        return states
    table = table_regression(log, states, Decisions.certain(log.act))
    fit = table or wave_regression(log, states, FREQUENCIES[1])
    return States(log, has_clock=True) if fit.depends_on_time() else states


def ends_by_time_limit(log: Log) -> bool:
    """Whether all episodes have one length, and nothing in their rows shows the end coming."""
    if np.ptp(log.lengths) or log.lengths[0] < _LEAST_TIME_LIMIT:
        return False
    fit = wave_regression(log, States(log), FREQUENCIES[-1])
    is_last = ~fit.is_followed
    weights = fit.features.inverse(fit.gram, fit.features.ridges[0]) @ fit.logged[is_last].sum(0)
    by_chance = (1 + fit.gram.shape[0] / is_last.sum()) / log.lengths[0]
    is_foreseen = (fit.logged[is_last] @ weights).mean() > min(3 * by_chance, by_chance + 0.2)
    return not (is_foreseen or fit.depends_on_time())


def checked_estimate(fitted: FittedQ, regression: Regression, gamma: float) -> Estimate:
    """Widened by how far the same fit is from the one value that is known: the log's own."""
    log = regression.log
    own = FittedQ(regression, Decisions.certain(log.act), gamma).value
    error = abs(own - log.returns(gamma)[regression.episodes].mean())
    return fitted.estimate().widened(error, error)


def fitted_q_evaluation(policy: Target, log: Log, gamma: float) -> Estimate:
    """The value of a policy that acts in the log's own units.

    If the same states keep recurring, Q is a table. Otherwise four sets of random features are
    fitted, from smooth to fine, and the estimate spans them.
    """
    decisions, states = decider(policy, log)(log.obs), states_of(log)
    table = table_regression(log, states, decisions)
    fits = [table] if table else (wave_regression(log, states, one) for one in FREQUENCIES)
    return Estimate.spanning(
        [checked_estimate(FittedQ(one, decisions, gamma), one, gamma) for one in fits]
    )
