"""Means across seeds, with Student's intervals or bootstrapped ones (Agarwal et al. 2021)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

Statistic = Callable[[np.ndarray], np.ndarray]  # over the last axis
_RESAMPLES, _CHUNK = 50_000, 500


class Estimate(NamedTuple):
    """With a 95% interval, whose bounds are NaN if there is only one seed."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


def mean(scores: np.ndarray) -> np.ndarray:
    return scores.mean(-1)


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Without the lowest and the highest quarter. Of fewer than four, none is dropped."""
    cut = (count := scores.shape[-1]) // 4
    return np.sort(scores, -1)[..., cut : count - cut].mean(-1)


def mean_and_bounds(scores: np.ndarray) -> np.ndarray:
    """scores [seeds, ...] -> [3, ...]. With few seeds, a bootstrap would be far too narrow."""
    middle, count = scores.mean(0), len(scores)
    reach = (
        stats.t.ppf(0.975, count - 1) * scores.std(0, ddof=1) / count**0.5 if count > 1 else np.nan
    )
    return np.array([middle, middle - reach, middle + reach])


def estimate(tasks: Sequence[Sequence[float]], statistic: Statistic = mean) -> Estimate:
    """Of all tasks' scores pooled. Each task's are resampled among themselves, if any are."""
    if len(tasks) == 1 and statistic is mean:
        return Estimate(*mean_and_bounds(np.array(tasks[0], float)).tolist())
    strata, rng = [np.sort(scores) for scores in tasks], np.random.default_rng(0)
    value = float(statistic(np.concatenate(strata)))
    if min(map(len, strata)) < 2:
        return Estimate(value)
    resampled = [
        statistic(np.hstack([rng.choice(scores, (_CHUNK, len(scores))) for scores in strata]))
        for _ in range(_RESAMPLES // _CHUNK)
    ]
    low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
    return Estimate(value, low, high)
