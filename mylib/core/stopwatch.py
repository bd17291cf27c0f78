"""Adding up where time goes."""

import time
from typing import Any


class Stopwatch:
    """Counts the `seconds` spent in its `with` blocks, which must not overlap."""

    def __init__(self) -> None:
        self.seconds = self._began = 0.0

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, *_: Any) -> None:
        self.seconds += time.perf_counter() - self._began
