"""Running statistics."""

import math
from collections import deque
from typing import Any

import numpy as np


class MovAvg:
    """The mean of the last `size` finite values."""

    def __init__(self, size: int = 100) -> None:
        self._values: deque[float] = deque(maxlen=size or None)

    def add(self, values: Any) -> float:
        """Add a number, list, array or tensor and return the new mean."""
        if hasattr(values, "detach"):
            values = values.detach().cpu().numpy()
        numbers = [values] if isinstance(values, float) else np.ravel(values).tolist()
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
        self._values.clear()
        self._values.extend(state["values"])
