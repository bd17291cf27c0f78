"""Running statistics."""

import math
from collections import deque
from typing import Any

import numpy as np

from mylib.core.errors import NonFiniteError, require_keys


class MovAvg:
    """The mean of the last `size` finite values."""

    def __init__(self, size: int = 100) -> None:
        self._values: deque[float] = deque(maxlen=size or None)

    def add(self, values: Any) -> float:
        """Add a number, list, array or tensor and return the new mean."""
        if type(values) is float:
            if math.isfinite(values):
                self._values.append(values)
            return self.get()
        if hasattr(values, "detach"):
            values = values.detach().cpu().numpy()
        numbers = np.ravel(values).tolist()
        self._values.extend(float(number) for number in numbers if math.isfinite(number))
        return self.get()

    def get(self) -> float:
        """The mean, or 0 before the first value."""
        return sum(self._values) / len(self._values) if self._values else 0.0

    def mean(self) -> float:
        return self.get()

    def std(self) -> float:
        return float(np.std(self._values)) if self._values else 0.0

    def get_state(self) -> dict[str, Any]:
        return {"values": list(self._values)}

    def set_state(self, state: dict[str, Any]) -> None:
        require_keys(state, ["values"], "a moving average's state")
        self._values.clear()
        self._values.extend(state["values"])


class RunningMeanStd:
    """The mean and variance of all rows so far, for each of their entries.

    Args:
        mean, std: the mean and the variance (as in Tianshou) until the first rows come.
        clip_max: the bound of what `norm` gives, or None.
        epsilon: added to the variance.
    """

    def __init__(
        self,
        mean: Any = 0.0,
        std: Any = 1.0,
        clip_max: float | None = 10.0,
        epsilon: float = float(np.finfo(np.float32).eps),
    ) -> None:
        self.mean, self.var, self.count = mean, std, 0
        self.clip_max, self.eps = clip_max, epsilon

    def update(self, data_array: Any) -> None:
        """Count the rows of a batch. If any is not finite, raise and count none."""
        if not len(rows := np.asarray(data_array, float)):
            return
        if not np.isfinite(rows).all():
            raise NonFiniteError("a non-finite value was kept out of the running statistics")
        self.count += len(rows)
        share, shift = len(rows) / self.count, rows.mean(0) - self.mean
        self.mean = self.mean + share * shift
        self.var = (1 - share) * (self.var + share * shift**2) + share * rows.var(0)

    def norm(self, data_array: Any) -> Any:
        """Standardise and clip. The result is float32, unless the values are float64."""
        values = np.asarray(data_array)
        scores = (values - self.mean) / np.sqrt(self.var + self.eps)
        if self.clip_max:  # but an infinity must still be seen for one
            scores = np.where(np.isinf(values), scores, scores.clip(-self.clip_max, self.clip_max))
        return scores.astype(np.float64 if values.dtype == np.float64 else np.float32)

    def get_state(self) -> dict[str, Any]:
        return {key: np.asarray(getattr(self, key)).tolist() for key in ("mean", "var", "count")}

    def set_state(self, state: dict[str, Any]) -> None:
        stored = state.keys() - {"clip", "epsilon"}  # which an agent's files keep beside them
        require_keys(stored, ["mean", "var", "count"], "the state of running statistics")
        self.mean, self.var = np.array(state["mean"]), np.array(state["var"])
        self.count = state["count"]
