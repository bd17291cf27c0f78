"""Turning Ctrl-C, or a scheduler's SIGTERM, into a request to finish."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupts:
    """The first signal only sets `received`. The second raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.received: int | None = None

    @contextmanager
    def deferred(self) -> Iterator[None]:
        can_handle = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if can_handle else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _handle(self, number: int, _frame: Any) -> None:
        if self.received:
            raise KeyboardInterrupt
        self.received = number
        # Not `print`, which fails if the signal arrived in the middle of another.
        os.write(2, b"\nStopping after a checkpoint. Press Ctrl-C again to stop at once.\n")
