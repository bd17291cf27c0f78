"""Estimators that weigh each logged step by how much likelier the policy was to get there.

They take `ratios` [N]: the policy's probability of each logged action, over the log's own.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mylib.evaluation.estimates import Estimate
from mylib.evaluation.logs import Log

_MATTERS = 0.05  # a step's discount, times the share of episodes that reach it


class _Step(NamedTuple):
    discount: float
    live: np.ndarray  # the episodes that have this step
    rows: np.ndarray  # its row in each of those
    weights: np.ndarray  # of all episodes, which sum to 1 unless all are 0
    mean: float  # of the products of ratios that they came from


class Overlap(NamedTuple):
    """At the worst of the steps that matter."""

    episodes: float  # the effective sample size
    mean_weight: float  # which is 1 in expectation, if the log covers all that the policy does


def importance_sampling(log: Log, ratios: np.ndarray, gamma: float) -> Estimate:
    """Per-decision importance sampling (Precup et al. 2000). It is unbiased, and the noisiest."""
    returns = np.zeros(len(log.lengths))
    for step in _steps(log, ratios, gamma):
        products = step.weights[step.live] * step.mean * len(returns)
        returns[step.live] += step.discount * products * log.rew[step.rows]
    return Estimate.of_mean(returns)


def weighted_importance_sampling(log: Log, ratios: np.ndarray, gamma: float) -> Estimate:
    """The same with each step's weights made to sum to 1. An ended episode keeps its weight."""
    return weighted_doubly_robust(log, ratios, gamma, np.zeros(len(log)), np.zeros(len(log)))


def weighted_doubly_robust(
    log: Log, ratios: np.ndarray, gamma: float, q: np.ndarray, v: np.ndarray
) -> Estimate:
    """Thomas and Brunskill 2016: a model's values, corrected by its weighted errors.

    Args:
        q, v: the model's values [N] of each logged action, and of each state under the policy.
    """
    errors = log.td_errors(q, v, gamma)
    starts = Estimate.of_mean(v[log.starts])
    value, influence = starts.value, starts.influence.copy()
    least = np.square(influence).sum()
    for step in _steps(log, ratios, gamma):
        weights, found = step.discount * step.weights[step.live], errors[step.rows]
        value += (correction := weights @ found)
        influence[step.live] += weights * found
        influence -= step.weights * correction
        least += np.square(weights).sum() * found.var()
    return Estimate(float(value), influence, float(least))


def overlap_of(log: Log, ratios: np.ndarray, gamma: float) -> Overlap:
    episodes, means = [], []
    for step in _steps(log, ratios, gamma):
        weights = step.weights[step.live]
        if step.discount * max(weights.sum(), len(weights) / len(step.weights)) >= _MATTERS:
            episodes.append(weights.sum() / np.square(weights).sum() if weights.any() else 0.0)
            means.append(step.mean)
    return Overlap(
        float(min(episodes)), max(means, key=lambda mean: max(mean, 1 / (mean + 1e-300)))
    )


def _steps(log: Log, ratios: np.ndarray, gamma: float) -> Iterator[_Step]:
    count = len(log.lengths)
    weights, mean = np.full(count, 1 / count), 1.0
    for step in range(log.horizon(gamma)):
        live = np.flatnonzero(log.lengths > step)
        weights = weights.copy()
        weights[live] *= ratios[rows := log.starts[live] + step]
        mean *= (total := float(weights.sum()))
        weights /= total or 1
        yield _Step(gamma**step, live, rows, weights, mean)
