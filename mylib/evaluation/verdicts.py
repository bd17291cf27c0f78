"""Whether a policy is better than the one that made a log, or whether the log cannot tell."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from mylib.core.errors import UsageError
from mylib.data import ReplayBuffer
from mylib.evaluation import importance
from mylib.evaluation.behaviour import Behaviour
from mylib.evaluation.estimates import Estimate
from mylib.evaluation.fitted_q import (
    FREQUENCIES,
    FittedQ,
    checked_estimate,
    states_of,
    table_regression,
    wave_regression,
)
from mylib.evaluation.logs import Log
from mylib.evaluation.simulation import MOST_COLUMNS, Simulator
from mylib.evaluation.targets import Decide, Decisions, Target, decider

FQE, WIS, WDR = "fitted_q", "weighted_importance_sampling", "weighted_doubly_robust"
SIMULATION = "simulation"

_LEAST_EPISODES = 10
_LEAST_EFFECTIVE = 100  # episodes, for the importance weights to carry the estimate
_LARGEST_MEAN_WEIGHT = 1.4
_MOST_UNSUPPORTED = 0.1
_MOST_UNSEEN = 0.005  # of a policy's steps, for a table to be used where neighbours could fill in

Interval = tuple[float, float]


@dataclass(frozen=True)
class Evaluation:
    """Values are discounted returns from the log's first states, over at most `horizon` steps.

    Attributes:
        confidence: the chance with which each interval is to cover the truth.
        value_interval: for the policy's `value`.
        logged_value, logged_interval: the mean return of the logged episodes.
        difference: `value` less `logged_value`.
        episodes: how many were judged by.
        verdict: "better" or "worse" only if `difference_interval` leaves out 0, and the log holds
            enough of what the policy does.
        reason: for the verdict, as a sentence.
        estimator: the one among `estimates` that `value` is from.
        estimates: each estimator's value and interval. One that has no weights left is None.
        unsupported: the share of the policy's decisions that the log rarely or never made.
        effective_episodes: how many episodes the importance weights rest on, at their worst step.
        behaviour: whether the logged policy's probabilities were "logged" or "fitted".
    """

    verdict: Literal["better", "worse", "unknown"]
    reason: str
    gamma: float
    horizon: int
    confidence: float
    value: float
    value_interval: Interval
    logged_value: float
    logged_interval: Interval
    difference: float
    difference_interval: Interval
    estimator: str
    estimates: dict[str, dict[str, float | Interval] | None]
    episodes: int
    unsupported: float
    effective_episodes: float
    behaviour: Literal["logged", "fitted"]


def evaluate(
    policy: Target, buffer: ReplayBuffer, gamma: float = 0.99, confidence: float = 0.9
) -> Evaluation:
    """Compare a policy with the one that filled `buffer`.

    The observations must hold everything that the logged decisions depended on, and the policy
    must not have learned from these episodes, or have been chosen by them.

    Args:
        policy: a policy, an agent from `load_agent`, or a function from a batch of observations to
            the env's actions or, for discrete ones, to their probabilities [B, A].
        confidence: the chance with which each interval is to cover the truth.

    Examples:
        >>> table = {"age": [20, 60] * 50, "offer": [0, 0, 1, 1] * 25, "bought": [0, 0, 1, 1] * 25}
        >>> log = ReplayBuffer.from_table(table, obs="age", act="offer", reward="bought")
        >>> evaluate(policy=lambda obs: [1] * len(obs), buffer=log).verdict
        'better'
    """
    return Judge(buffer, gamma).evaluate(policy, confidence)


class Judge:
    """Evaluates policies on one buffer, and fits what they share only once."""

    def __init__(self, buffer: ReplayBuffer, gamma: float) -> None:
        if not 0 <= gamma <= 1:
            raise UsageError(f"gamma must be from 0 to 1, got {gamma}")
        self._log = log = Log.of(buffer)
        if len(log.lengths) < 2:
            raise UsageError("an interval needs at least 2 episodes, and there is only 1")
        self._gamma, self._env_space = gamma, buffer.origin.env_action_space
        self._states, self.returns = states_of(log), log.returns(gamma)

    def evaluate(self, policy: Target, confidence: float) -> Evaluation:
        if not 0 < confidence < 1:
            raise UsageError(f"the confidence must be between 0 and 1, got {confidence}")
        log, gamma = self._log, self._gamma
        decisions = (decide := decider(policy, log, self._env_space))(log.obs)
        ratios, rarities = self._behaviour.compare(decisions)
        overlap, unsupported = importance.overlap_of(log, ratios, gamma), float(rarities.mean())
        q, v = self._cross_fitted(decisions)
        modelled, unseen = self._modelled(decisions, ratios, unsupported)
        found = {
            FQE: modelled,
            WIS: importance.weighted_importance_sampling(log, ratios, gamma),
            WDR: self._with_room(
                importance.weighted_doubly_robust(log, ratios, gamma, q, v), unsupported
            ),
        }
        is_balanced = 1 / _LARGEST_MEAN_WEIGHT < overlap.mean_weight < _LARGEST_MEAN_WEIGHT
        estimator = WDR if is_balanced and overlap.episodes >= _LEAST_EFFECTIVE else FQE
        is_approximate = estimator == FQE and unseen is None
        unsupported = unseen if estimator == FQE and unseen is not None else unsupported
        if is_approximate and Simulator.suits(log, self._states):
            estimator, found[SIMULATION] = SIMULATION, self._simulated(decide, modelled)
        logged = Estimate.of_mean(self.returns)
        difference = found[estimator].minus(logged)
        low, high = difference.interval(confidence)
        doubt = self._doubt(unsupported, is_approximate)
        if not doubt and (
            low <= 0 <= high or np.isclose(found[estimator].value, logged.value, 1e-9, 0)
        ):
            doubt = (
                f"The difference may be anywhere from {low:.4g} to {high:.4g}, which includes 0. "
                "More episodes would narrow that."
            )
        side: Literal["better", "worse"] = "better" if low > 0 else "worse"
        clear = f"The whole interval of the difference is {'above' if low > 0 else 'below'} 0."
        return Evaluation(
            verdict="unknown" if doubt else side,
            reason=doubt or clear,
            gamma=gamma,
            horizon=int(log.lengths.max()),
            confidence=confidence,
            value=found[estimator].value,
            value_interval=found[estimator].interval(confidence),
            logged_value=logged.value,
            logged_interval=logged.interval(confidence),
            difference=difference.value,
            difference_interval=(low, high),
            estimator=estimator,
            estimates={
                name: {"value": one.value, "interval": one.interval(confidence)}
                if overlap.episodes or name != WIS
                else None
                for name, one in found.items()
            },
            episodes=len(log.lengths),
            unsupported=unsupported,
            effective_episodes=overlap.episodes,
            behaviour="fitted" if log.log_prob is None else "logged",
        )

    @cached_property
    def _behaviour(self) -> Behaviour:
        return Behaviour(self._log, self._states)

    @cached_property
    def _simulator(self) -> Simulator:
        return Simulator(self._log, self._states)

    def _simulated(self, decide: Decide, modelled: Estimate) -> Estimate:
        """Its interval is that of fitted Q evaluation, stretched so that either may be right."""
        value = self._simulator.value(decide, self._gamma)
        gap = modelled.value - value
        below, above = max(modelled.below - gap, 0), max(modelled.above + gap, 0)
        return replace(modelled, value=value, below=below, above=above)

    def _cross_fitted(self, decisions: Decisions) -> np.ndarray:
        """Q and V [2, N], each row's from a fit to the half of the episodes that it is not in."""
        log, values = self._log, np.zeros((2, len(self._log)))
        halves = np.array_split(np.random.default_rng(0).permutation(len(log.lengths)), 2)
        for own, other in (halves, halves[::-1]):
            fit = wave_regression(log, self._states, FREQUENCIES[1], np.sort(other), ridge=1.0)
            rows = log.rows_of(own)
            values[:, rows] = FittedQ(fit, decisions, self._gamma).values_at(rows)
        return values

    def _modelled(
        self, decisions: Decisions, ratios: np.ndarray, unsupported: float
    ) -> tuple[Estimate, float | None]:
        """Fitted Q evaluation and, if it is a table, the share of steps that it has not seen."""
        log, gamma = self._log, self._gamma
        if table := table_regression(log, self._states, decisions):
            fitted = FittedQ(table, decisions, gamma)
            if fitted.unseen_share <= _MOST_UNSEEN or not self._states.has_quantities:
                return checked_estimate(fitted, table, gamma), fitted.unseen_share
        members = []
        for frequency in FREQUENCIES:
            fit = wave_regression(log, self._states, frequency)
            fitted, rows = FittedQ(fit, decisions, gamma), fit.rows
            # Features that are too coarse leave errors where the log acts as the policy would.
            errors = log.td_errors(*fitted.values_at(rows), gamma, rows)
            bias = (
                log.discounted_length(gamma) * (errors @ ratios[rows]) / (ratios[rows].sum() or 1)
            )
            members.append(
                checked_estimate(fitted, fit, gamma).widened(max(0, -bias), max(0, bias))
            )
        return self._with_room(Estimate.spanning(members), unsupported), None

    def _with_room(self, estimate: Estimate, unsupported: float) -> Estimate:
        """A decision of which the log says nothing may earn any reward that it has seen."""
        rew, steps = self._log.rew, unsupported * self._log.discounted_length(self._gamma)
        return estimate.widened(steps * (rew.mean() - rew.min()), steps * (rew.max() - rew.mean()))

    def _doubt(self, unsupported: float, is_approximate: bool) -> str | None:
        if (count := len(self._log.lengths)) < _LEAST_EPISODES:
            return f"There are only {count} episodes to judge by, and a verdict needs 10."
        if unsupported > _MOST_UNSUPPORTED:
            return (
                f"In {unsupported:.0%} of its decisions, the policy takes an action that the log "
                "rarely or never took in such a state, so the log cannot show what would follow."
            )
        if is_approximate and self._states.columns > MOST_COLUMNS:
            return (
                "Too few episodes act as the policy would for importance weights, and a fitted "
                f"model of {self._states.columns} observed values cannot be trusted by itself."
            )
        return None
