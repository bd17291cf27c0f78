"""Means across seeds, with bootstrap intervals (Agarwal et al. 2021)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Statistic = Callable[[np.ndarray], np.ndarray]  # over the last axis
_CHUNK = 500  # resamples at a time


class Estimate(NamedTuple):
    """The bounds hold 95% of the resampled values, and are NaN if there is only one seed."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


def mean(scores: np.ndarray) -> np.ndarray:
    return scores.mean(-1)


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Without the lowest and the highest quarter. Of fewer than four, none is dropped."""
    cut = (count := scores.shape[-1]) // 4
    return np.sort(scores, -1)[..., cut : count - cut].mean(-1)


def estimate(
    tasks: Sequence[Sequence[float]], statistic: Statistic = mean, repeats: int = 50_000
) -> Estimate:
    """Of all tasks' scores pooled. Each task's are resampled among themselves."""
    strata, rng = [np.sort(scores) for scores in tasks], np.random.default_rng(0)
    value = float(statistic(np.concatenate(strata)))
    if min(map(len, strata)) < 2:
        return Estimate(value)
    resampled = [
        statistic(np.hstack([rng.choice(scores, (_CHUNK, len(scores))) for scores in strata]))
        for _ in range(repeats // _CHUNK)
    ]
    low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
    return Estimate(value, low, high)
