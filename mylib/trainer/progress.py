"""Showing how training is going: a bar on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Callable

from tqdm import tqdm

_SECONDS_PER_LINE = 15.0
_SECONDS_PER_REDRAW = 0.2


class Progress:
    """Follows one stretch of steps at a time. `describe` gives the figures to show."""

    def __init__(self, enabled: bool, describe: Callable[[], str]) -> None:
        self._enabled = enabled
        self._describe = describe
        self._bar: tqdm | None = None
        self._label = ""
        self._shown_at = time.monotonic()

    def begin(self, label: str, steps: int) -> None:
        self._label = label
        if self._enabled and sys.stderr.isatty():
            self._bar = tqdm(
                total=steps, desc=self._label, unit="step", dynamic_ncols=True, leave=False
            )

    def advance(self, steps: int) -> None:
        now = time.monotonic()
        if self._bar is not None:
            if now - self._shown_at >= _SECONDS_PER_REDRAW:
                self._bar.set_postfix_str(self._describe(), refresh=False)
                self._shown_at = now
            self._bar.update(min(steps, self._bar.total - self._bar.n))
        elif self._enabled and now - self._shown_at >= _SECONDS_PER_LINE:
            print(f"{self._label}: {self._describe()}", file=sys.stderr, flush=True)
            self._shown_at = now

    def end(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
