"""The one place where an error ends the process, and the way to call a script without that."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from mylib.core.errors import MylibError

_result: ContextVar[dict[str, Any] | None] = ContextVar("result", default=None)


@contextmanager
def exiting(*mistakes: type[Exception]) -> Iterator[None]:
    """Exit with a message for a `MylibError` or any of `mistakes`, and quietly for Ctrl-C."""
    caught: tuple[type[BaseException], ...] = (MylibError, KeyboardInterrupt, *mistakes)
    try:
        yield
    except caught as error:
        if is_called():
            raise
        sys.exit(128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else f"error: {error}")


def call_script(script: Callable[[], object]) -> dict[str, Any]:
    """Call code that would exit for a mistake or Ctrl-C, and have those raised instead.

    Returns the result of the last `Run` that it made, and that run's `run_dir`.
    """
    result: dict[str, Any] = {}
    token = _result.set(result)
    try:
        script()
    finally:
        _result.reset(token)
    return result


def is_called() -> bool:
    """Whether this is within `call_script`."""
    return _result.get() is not None


def hand_back(result: dict[str, Any]) -> None:
    """Give a run's result to `call_script`, if that is what started it."""
    if (wanted := _result.get()) is not None:
        wanted.clear()
        wanted.update(result)
