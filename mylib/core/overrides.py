"""Telling whether anyone has replaced a method, so that a fast path can step aside."""

from types import FunctionType
from typing import Any, TypeVar

from torch import nn
from torch.nn.modules.module import _has_any_global_hook

_Class = TypeVar("_Class", bound=type)


_FUNCTIONS: set[Any] = set()
_METHODS: dict[type, dict[str, Any]] = {}


def stock(cls: _Class) -> _Class:
    """Declare that the fast paths were written with this class's methods in mind."""
    names = {"__call__"} if issubclass(cls, nn.Module) else set()
    names.update(*(_METHODS.get(base, ()) for base in cls.__mro__))
    for name, member in vars(cls).items():
        if isinstance(member, FunctionType | staticmethod) and name != "__init__":
            if not is_from(function := getattr(cls, name), cls.__module__.partition(".")[0]):
                return cls  # it was patched before we first saw it
            names.add(name)
            _FUNCTIONS.add(function)
    _METHODS[cls] = {name: getattr(cls, name) for name in names}
    return cls


def is_stock(instance: Any, *methods: str) -> bool:
    """Whether each method is still that of a `stock` class, on the class and on the instance."""
    own, kind = vars(instance), type(instance)
    return all(name not in own and getattr(kind, name) in _FUNCTIONS for name in methods)


def runs_as_written(module: Any, *kinds: type) -> bool:
    """Whether it is exactly one of these `stock` kinds, with no method replaced and no hook."""
    if (kind := type(module)) not in kinds or kind not in _METHODS:
        return False
    own = vars(module)
    for name, original in _METHODS[kind].items():
        if getattr(kind, name) is not original or name in own:
            return False
    return not has_hooks(module)


def is_from(function: Any, package: str) -> bool:
    """Whether its code was written in `package`, with at most the usual decorators around it."""
    # Not `__module__`, which `functools.wraps` copies to a replacement.
    home = getattr(function, "__globals__", {}).get("__name__", "").partition(".")[0]
    if (inner := getattr(function, "__wrapped__", None)) is None:
        return home == package
    return home in (package, "torch", "contextlib") and is_from(inner, package)


def has_hooks(module: Any) -> bool:
    """Whether calling a torch module does anything but its class's `forward`."""
    return bool(
        "forward" in vars(module)
        or module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _has_any_global_hook()
    )


for _layer in (nn.Sequential, nn.Linear, nn.ReLU, nn.Tanh, nn.Conv2d, nn.Conv3d, nn.GRUCell):
    stock(_layer)
