"""Noise to add to actions."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.core.rng import new_generator
from mylib.core.state import Stateful


def spread_eps(count: int, highest: float = 0.4, power: float = 7) -> np.ndarray:
    """An ε for each env, from `highest` down to `highest ** (1 + power)` (Horgan et al. 2018).

    Args:
        count: the number of envs.
        power: how far apart their ε are.
    """
    return highest ** (1 + power * np.linspace(0, 1, count))


class BaseNoise(ABC):
    """Called with a shape, gives an array of that shape."""

    @abstractmethod
    def __call__(self, size: Sequence[int]) -> np.ndarray: ...

    def log_density(self, drawn: np.ndarray) -> np.ndarray:
        """Of each row [B] that the latest call gave, or NaN if that is not known."""
        return np.full(len(drawn), np.nan)

    def reset(self) -> None:  # noqa: B027
        """Forget the past, if the noise has one."""

    def copy_apart(self) -> Self:
        """Noise of the same kind whose use leaves this one as it is."""
        return self


@stock
@recorded
class GaussianNoise(Stateful, BaseNoise):
    """Independent normal numbers.

    Args:
        mu, sigma: their mean and standard deviation.
    """

    _stored_keys = {"rng": "rng"}

    def __init__(self, mu: float = 0.0, sigma: float = 1.0) -> None:
        if not np.all(np.isfinite(mu) & np.isfinite(sigma) & (np.asarray(sigma) >= 0)):
            raise UsageError(f"noise needs a finite mu and a sigma of 0 or more, got {mu}, {sigma}")
        self._mu, self._sigma, self.rng = mu, sigma, new_generator()

    def __call__(self, size: Sequence[int]) -> np.ndarray:
        return self.rng.normal(self._mu, self._sigma, size)

    def log_density(self, drawn: np.ndarray) -> np.ndarray:
        return _log_normal(drawn - self._mu, self._sigma)

    def _fixed_settings(self) -> dict[str, Any]:
        """None, as scripts anneal their noise by replacing it."""
        return {}

    def copy_apart(self) -> Self:
        twin = copy.copy(self)
        twin.rng = new_generator()
        twin.reset()
        return twin


@stock
@recorded
class OUNoise(GaussianNoise):
    """An Ornstein-Uhlenbeck process, x ← x + theta dt (mu − x) + sigma √dt N(0, 1).

    It starts from `x0`, and from 0 when it is asked for another shape.

    Args:
        mu: the value that it drifts back to.
        sigma: the size of its random steps.
        theta: how fast it drifts back.
        dt: the time that one step stands for.
    """

    _stored_keys = {"position": "_x"}
    _passing_attributes = ("_kick",)

    def __init__(
        self,
        mu: float = 0.0,
        sigma: float = 0.3,
        theta: float = 0.15,
        dt: float = 1e-2,
        x0: float | np.ndarray | None = None,
    ) -> None:
        super().__init__(mu, sigma)
        if not (dt > 0 and 0 <= theta * dt < 2):
            raise UsageError(
                f"noise needs dt above 0 and theta * dt from 0 to 2, got {theta}, {dt}"
            )
        self._theta, self._dt, self._x0 = theta, dt, x0
        self.reset()

    def reset(self) -> None:
        self._x: Any = 0.0 if self._x0 is None else np.array(self._x0, float)

    def __call__(self, size: Sequence[int], mu: float | None = None) -> np.ndarray:
        self._kick = kick = self._sigma * math.sqrt(self._dt) * self.rng.standard_normal(size)
        x = self._x if np.shape(self._x) in ((), kick.shape) else 0.0
        self._x = x + self._theta * self._dt * ((self._mu if mu is None else mu) - x) + kick
        return np.array(self._x)

    def log_density(self, drawn: np.ndarray) -> np.ndarray:
        """Given the draws before it."""
        return _log_normal(self._kick, self._sigma * math.sqrt(self._dt))


def _log_normal(offset: np.ndarray, sigma: Any) -> np.ndarray:
    """Infinite where there is no spread."""
    if not np.all(sigma):
        return np.full(len(offset), np.inf)
    terms = -np.square(offset / sigma) / 2 - np.log(sigma * math.sqrt(2 * math.pi))
    return terms.reshape(len(offset), -1).sum(1)
