"""Bringing a bonus to a steady size."""

from typing import Any, Literal, get_args

import numpy as np

from mylib.core.errors import UsageError
from mylib.core.statistics import RunningMeanStd

Normalize = Literal["none", "std", "standard", "return"]

_DISCOUNT = 0.99
_LEAST_VARIANCE = 1e-24  # a learned bonus can be a millionth


class Normalizer:
    """See `Bonus`. The discounted sums run along each env's time, and no episode resets them."""

    def __init__(self, kind: Normalize) -> None:
        if kind not in get_args(Normalize):
            raise UsageError(f"normalize is one of {get_args(Normalize)}, not {kind!r}")
        self._kind = kind
        self.clear()

    def clear(self) -> None:
        self.moments, self._sums = RunningMeanStd(), np.zeros(0)

    def count(self, raw: np.ndarray, env_ids: np.ndarray) -> None:
        if self._kind == "return":
            if (missing := env_ids.max() + 1 - len(self._sums)) > 0:
                self._sums = np.pad(self._sums, (0, missing))
            raw = self._sums[env_ids] = _DISCOUNT * self._sums[env_ids] + raw
        if self._kind != "none":
            self.moments.update(raw)

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        if self._kind == "standard":
            raw = raw - self.moments.mean
        # Values that have all been equal have no deviation to divide by.
        return raw / np.sqrt(self.moments.var) if self.moments.var > _LEAST_VARIANCE else raw

    def get_state(self) -> dict[str, Any]:
        return {"moments": self.moments.get_state(), "sums": self._sums.tolist()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.moments.set_state(state["moments"])
        self._sums = np.array(state["sums"], float)
