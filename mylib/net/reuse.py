"""Letting a second call of a network, on the very same input, give the first call's output."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Calls = list[tuple[Any, Any, Any]]  # each network, its input and its output


class _Known(threading.local):
    calls: Calls | None = None


_known = _Known()


def call_once(net: Callable[..., Any], obs: Any, *args: Any, **kwargs: Any) -> Any:
    """`net(obs, ...)`. Within `reusing`, a call that was made before is not made again."""
    if (calls := _known.calls) is None:
        return net(obs, *args, **kwargs)
    for called, given, output in calls:
        if called is net and given is obs:
            return output
    calls.append((net, obs, output := net(obs, *args, **kwargs)))
    return output


@contextmanager
def reusing(calls: Calls) -> Iterator[Calls]:
    """Know `calls`, and add to them, on this thread. No weight that they used may have changed."""
    outer, _known.calls = _known.calls, calls
    try:
        yield calls
    finally:
        _known.calls = outer
