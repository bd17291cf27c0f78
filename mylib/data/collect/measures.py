"""One number for each game from an entry of its steps' `info`, such as the sum of a cost."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mylib.core.errors import UsageError, did_you_mean
from mylib.env.backend import Info

_FOLDS: dict[str, Callable[[float, float], float]] = {
    "sum": lambda total, value: total + value,
    "mean": lambda total, value: total + value,
    "min": min,
    "max": max,
    "last": lambda _, value: value,
}


class Measure(NamedTuple):
    name: str  # the key or, if that is measured in several ways, as in cost_max
    key: str
    how: str


def parse_measures(text: str) -> list[Measure]:
    """From `KEY:HOW,KEY:HOW`."""
    pairs = []
    for item in dict.fromkeys(filter(None, map(str.strip, text.split(",")))):
        key, _, how = item.rpartition(":")
        if not key or how not in _FOLDS:
            hint = did_you_mean(how, _FOLDS) if key else ""
            raise UsageError(
                f"Write {item!r} as KEY:HOW, with one of {', '.join(_FOLDS)}. {hint}".strip()
            )
        pairs.append((key, how))
    uses = Counter(key for key, _ in pairs)
    return [Measure(key if uses[key] == 1 else f"{key}_{how}", key, how) for key, how in pairs]


class Measuring:
    """The measures of each env's open game. Steps that lack a key are passed over.

    Args:
        under_way: the envs whose games began earlier, and so will have NaN.
    """

    def __init__(self, measures: Sequence[Measure], under_way: np.ndarray) -> None:
        self._measures, self._is_partial = measures, under_way.copy()
        self._totals = np.zeros((len(under_way), len(measures)))
        self._counts = np.zeros_like(self._totals)
        self._keys_seen: set[str] | None = set()  # until the first whole game has ended

    def step(self, ids: np.ndarray, infos: Sequence[Info]) -> None:
        for env, info in zip(ids.tolist(), infos):
            if self._keys_seen is not None:
                self._keys_seen.update(map(str, info))
            totals, counts = self._totals[env], self._counts[env]
            for column, (_, key, how) in enumerate(self._measures):
                if key in info:
                    value = _number(info[key], key)
                    is_lost = math.isnan(value)  # which min and max would pass over
                    follows = counts[column] and not is_lost
                    totals[column] = _FOLDS[how](totals[column], value) if follows else value
                    counts[column] += 1

    def finish(self, env: int) -> list[float]:
        """Of the game that has just ended there."""
        found = [math.nan] * len(self._measures)
        if not self._is_partial[env]:
            self._require_keys()
            for column, (_, _, how) in enumerate(self._measures):
                if (count := self._counts[env, column]) or how == "sum":
                    found[column] = self._totals[env, column] / (count if how == "mean" else 1)
        self.clear(env)
        return found

    def clear(self, ids: np.ndarray | int) -> None:
        self._totals[ids], self._counts[ids], self._is_partial[ids] = 0, 0, False

    def get_state(self) -> list[Any]:
        return [self._totals, self._counts, self._is_partial]

    def set_state(self, state: list[Any]) -> None:
        self._totals[:], self._counts[:], self._is_partial[:] = state
        self._keys_seen = None

    def _require_keys(self) -> None:
        seen, self._keys_seen = self._keys_seen, None
        for _, key, _ in self._measures:
            if seen is not None and key not in seen:
                hint = did_you_mean(key, seen, f"It had {sorted(seen - {'env_id'})}.")
                raise UsageError(f"The env's info had no {key!r} in a whole episode. {hint}")


def _number(value: Any, key: str) -> float:
    if (array := np.asarray(value)).size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"info[{key!r}] must be one number to be logged, but is {value!r:.60}.")
    return float(array.item())
