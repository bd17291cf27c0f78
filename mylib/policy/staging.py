"""Running the tensor work of an update: on the policy's device, and compiled if that is asked."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch

from mylib.core.devices import sent
from mylib.core.overrides import is_stock
from mylib.data import Batch
from mylib.data.batch import wrap

if TYPE_CHECKING:
    from mylib.policy.base import BasePolicy

_Result = TypeVar("_Result")


def placed(policy: "BasePolicy", batch: Batch, *keys: str) -> Batch:
    """`batch` with these fields on the policy's device, so that each crosses once, as it is."""
    device = device_of(policy)
    if policy._compile_options is None and (device.type == "cpu" or not _takes_tensors(policy)):
        return batch
    return wrap(vars(batch) | {key: _moved(batch[key], device) for key in keys if key in batch})


def compiled(policy: "BasePolicy", method: Callable[..., _Result]) -> Callable[..., _Result]:
    """One of the policy's methods, through `torch.compile` if `compile_updates` asked for that."""
    if (options := policy._compile_options) is None:
        return method
    policy._compiled.add(method.__name__)
    defaults = {"mode": "reduce-overhead"} if next(policy.parameters()).is_cuda else {}
    return _compile(method.__func__, **defaults | options).__get__(policy)  # type: ignore[attr-defined]


def device_of(policy: "BasePolicy") -> torch.device:
    return _first_device(policy) or torch.device("cpu")


def _first_device(module: torch.nn.Module | None) -> torch.device | None:
    """That of its first parameter, found without the many generators of `parameters()`."""
    if module is None:
        return None
    for weight in module._parameters.values():
        if weight is not None:
            return weight.device
    return next(filter(None, map(_first_device, module._modules.values())), None)


def _takes_tensors(policy: "BasePolicy") -> bool:
    """A user's own code may count on being given arrays."""
    return all(is_stock(module, "forward") for module in (policy, *policy.children()))


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, Batch):  # a mask stays where it can be checked
        parts = vars(value).items()
        return {name: leaf if name == "mask" else _moved(leaf, device) for name, leaf in parts}
    is_numeric = isinstance(value, np.ndarray) and value.dtype != object
    return sent(value, device) if is_numeric else value


@cache
def _compile(function: Callable[..., Any], **options: Any) -> Any:
    return torch.compile(function, **options)
