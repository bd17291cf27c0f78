"""How far a group is from the baseline, and whether its seeds can tell."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from mylib.cli.report.intervals import Estimate

FEWEST_SEEDS = 3  # with two, one pair in eight of coin flips would differ with no spread at all
_FALSE_CLAIMS = 0.05  # the chance of any among a task's groups, if none differs


class Difference(NamedTuple):
    """Of a group's mean less the baseline's. `sign` is 0 unless the seeds show a difference."""

    estimate: Estimate
    chance_higher: float  # that a run scores above one of the baseline, with a tie as a half
    sign: int


def difference(scores: Sequence[float], baseline: Sequence[float], rivals: int = 1) -> Difference:
    """Welch's interval, widened by Bonferroni's rule for the number of groups that are compared."""
    own, theirs = np.array(scores, float), np.array(baseline, float)
    gap = float(own.mean() - theirs.mean())
    chance = float((np.sign(own[:, None] - theirs).mean() + 1) / 2)
    if min(len(own), len(theirs)) < FEWEST_SEEDS:
        return Difference(Estimate(gap), chance, 0)
    counts = np.array([len(own), len(theirs)])
    shares = np.array([own.var(ddof=1), theirs.var(ddof=1)]) / counts
    level, reach = _FALSE_CLAIMS / rivals, 0.0
    if shares.any():
        freedom = shares.sum() ** 2 / (shares**2 / (counts - 1)).sum()
        reach = float(stats.t.ppf(1 - level / 2, freedom) * math.sqrt(shares.sum()))
    elif 0.5 ** (counts.sum() - 1) > level:  # runs that succeed or fail agree this often by luck
        return Difference(Estimate(gap), chance, 0)
    is_clear = abs(gap) > reach and not math.isclose(own.mean(), theirs.mean())
    return Difference(Estimate(gap, gap - reach, gap + reach), chance, int(np.sign(gap)) * is_clear)
