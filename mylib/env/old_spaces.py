"""Gymnasium's spaces in place of those of Gym, which it succeeded."""

from typing import Any

from gymnasium import spaces

_SUCCESSORS: dict[str, Any] = {
    "Box": lambda old: spaces.Box(old.low, old.high, old.shape, old.dtype),
    "Discrete": lambda old: spaces.Discrete(old.n, start=getattr(old, "start", 0)),
    "MultiDiscrete": lambda old: spaces.MultiDiscrete(old.nvec, old.dtype),
    "MultiBinary": lambda old: spaces.MultiBinary(old.n),
    "Dict": lambda old: spaces.Dict([(key, modern(part)) for key, part in old.spaces.items()]),
    "Tuple": lambda old: spaces.Tuple(map(modern, old.spaces)),
}


def modern(space: Any) -> Any:
    """Any other object is returned as it is. Gym need not be installed."""
    for kind in type(space).__mro__:
        if kind.__module__.startswith("gym.spaces") and kind.__name__ in _SUCCESSORS:
            return _SUCCESSORS[kind.__name__](space)
    return space
