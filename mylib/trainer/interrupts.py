"""Turning Ctrl-C, or a scheduler's SIGTERM, into a request to finish."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_ECHO_SECONDS = 0.2  # a launcher forwards the Ctrl-C that the terminal has already sent us


class Interrupts:
    """The first signal sets `received` and calls `answer`. A further SIGTERM changes nothing.

    A further Ctrl-C stops at once, unless it is so quick that it may be an echo of the first.

    Attributes:
        answer: set while nothing polls `received`, and it is safe to act in the handler.
        ends_at_once: set while there is nothing to save, so that a signal ends the program.
        echoed: there was such a quick one. The program should end as soon as it has saved.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self.answer: Callable[[], None] | None = None
        self.ends_at_once = self.echoed = False
        self._received_at = 0.0
        self._depth, self._process = 0, os.getpid()
        self._before: dict[int, Any] = {}

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Blocks may overlap in any order. The earlier handlers return when the last one ends."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        if not self._depth:
            self._process = os.getpid()
            numbers = (signal.SIGINT, signal.SIGTERM)
            self._before = {number: signal.signal(number, self._handle) for number in numbers}
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if not self._depth:
                for number, handler in self._before.items():
                    signal.signal(number, handler)

    def end_program(self) -> None:
        """Do what the signal, if one was received, would have done."""
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt
        if self.received:
            raise SystemExit(128 + self.received)

    def _handle(self, number: int, _frame: Any) -> None:
        if os.getpid() != self._process:  # a forked child has inherited the handler
            signal.signal(number, self._before[number])
            signal.raise_signal(number)
            return
        if self.received:
            if number == signal.SIGINT and time.monotonic() - self._received_at > _ECHO_SECONDS:
                raise KeyboardInterrupt
            self.echoed = self.echoed or number == signal.SIGINT
            return
        self.received, self._received_at = number, time.monotonic()
        if self.ends_at_once:
            self.end_program()
        # Not `print`, which fails if the signal arrived in the middle of another.
        with suppress(OSError):  # the signal may also have ended whatever read our output
            os.write(2, b"\nStopping after a checkpoint. Press Ctrl-C again to stop at once.\n")
        if self.answer:
            self.answer()
