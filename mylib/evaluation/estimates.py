"""An estimate, with what is needed for its interval and for that of a difference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy


@dataclass(frozen=True)
class Estimate:
    """A value, and what it owes to chance and to the limits of its method.

    Attributes:
        value: the point estimate.
        influence: what each episode added to its error, to first order. The squares of these sum
            to its variance, and those of two estimates from one log can be subtracted.
        least_variance: what the variance would be if all rows were equally noisy. It guards
            against a few weighty rows that happen to agree.
        below, above: how much further off than chance it may be, on either side.
    """

    value: float
    influence: np.ndarray
    least_variance: float = 0.0
    below: float = 0.0
    above: float = 0.0

    @classmethod
    def of_mean(cls, samples: np.ndarray) -> "Estimate":
        return cls(float(samples.mean()), (samples - samples.mean()) / len(samples))

    @classmethod
    def spanning(cls, members: Sequence["Estimate"]) -> "Estimate":
        """Their mean, with room for any one of them to be the right one."""
        value = float(np.mean([one.value for one in members]))
        return cls(
            value,
            np.mean([one.influence for one in members], 0),
            float(np.mean([one.least_variance for one in members])),
            max(value - one.value + one.below for one in members),
            max(one.value - value + one.above for one in members),
        )

    @property
    def standard_error(self) -> float:
        count = len(self.influence)
        seen = np.square(self.influence).sum() * count / (count - 1) if count > 1 else np.inf
        return float(np.sqrt(max(seen, self.least_variance)))

    def interval(self, confidence: float = 0.9) -> tuple[float, float]:
        """Student's, with fewer degrees of freedom where a few episodes make up the variance."""
        count, largest = len(self.influence), np.abs(self.influence).max()
        squares = np.square(self.influence / (largest or 1))
        kurtosis = count * np.square(squares).sum() / squares.sum() ** 2 if largest else 3
        freedom = max(1, min(count - 1, 2 * count / max(kurtosis - 1, 1)))
        margin = float(scipy.special.stdtrit(freedom, (1 + confidence) / 2)) * self.standard_error
        return float(self.value - margin - self.below), float(self.value + margin + self.above)

    def widened(self, below: float, above: float) -> "Estimate":
        return replace(self, below=self.below + below, above=self.above + above)

    def minus(self, other: "Estimate") -> "Estimate":
        influence = self.influence - other.influence
        unseen = max(0.0, self.least_variance - float(np.square(self.influence).sum()))
        variance = float(np.square(influence).sum()) + unseen
        sides = self.below + other.above, self.above + other.below
        return Estimate(self.value - other.value, influence, variance, *sides)
