"""Running the tensor work of an update on the policy's device, and through `torch.compile`."""

from collections.abc import Callable
from functools import cache, partial
from types import MethodType
from typing import Any

import numpy as np
import torch

from mylib.core.devices import sent
from mylib.data.batch import Batch, wrap
from mylib.data.transitions import Transitions


def placed(t: Transitions, device: torch.device) -> Transitions:
    """With its large fields on `device`, so that each crosses once, as it is."""
    fields = ("obs", "act", "weight", "obs_next")
    return t._replace(**{name: _moved(getattr(t, name), device) for name in fields})


def compiled(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    """A method, a function or a partial one of those. Each is compiled once in a process."""
    if isinstance(function, partial):
        return partial(compiled(function.func, options), *function.args, **function.keywords)
    if isinstance(function, MethodType):
        return partial(_compile(function.__func__, **options), function.__self__)
    return _compile(function, **options)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, Batch):  # a mask stays where it can be checked
        parts = vars(value).items()
        return wrap({key: leaf if key == "mask" else _moved(leaf, device) for key, leaf in parts})
    is_numeric = isinstance(value, np.ndarray) and value.dtype != object
    return sent(value, device) if is_numeric else value


@cache
def _compile(function: Callable[..., Any], **options: Any) -> Any:
    return torch.compile(function, **options)
