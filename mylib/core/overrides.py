"""Telling, by identity, whether anyone has replaced a method that faster code would bypass."""

from collections.abc import Iterable
from types import FunctionType
from typing import Any, TypeVar

from torch import nn

from mylib.core.torch_internals import has_hooks

_Class = TypeVar("_Class", bound=type)
_METHODS: dict[type, dict[str, Any]] = {}


def stock(cls: _Class) -> _Class:
    """Declare that the fast code understands this class, with the methods that it has now."""
    names = {"__call__"} if issubclass(cls, nn.Module) else set()
    names.update(*(_METHODS.get(base, ()) for base in cls.__mro__))
    for name, member in vars(cls).items():
        if isinstance(member, FunctionType | staticmethod) and name != "__init__":
            if not is_from(getattr(cls, name), cls.__module__.partition(".")[0]):
                return cls  # it was patched before we first saw it
            names.add(name)
    _METHODS[cls] = {name: getattr(cls, name) for name in sorted(names)}
    return cls


def first_override(
    instance: Any, kind: type | None = None, names: Iterable[str] | None = None
) -> str | None:
    """The first method that `instance` no longer has from the `stock` class `kind`.

    By default all its methods count, and `kind` is the nearest such class that it inherits from.
    """
    own, actual = vars(instance), type(instance)
    kind = kind or next((base for base in actual.__mro__ if base in _METHODS), None)
    if kind is None or kind not in _METHODS:
        return "every method"
    originals = _METHODS[kind]
    for name in originals if names is None else names:
        if getattr(actual, name) is not (originals.get(name) or getattr(kind, name)) or name in own:
            return name
    return None


def method_names(kind: type) -> tuple[str, ...]:
    """Those that `first_override` looks at."""
    return tuple(_METHODS.get(kind, ()))


def still_describes(instance: Any, method: str, others: list[str]) -> bool:
    """Whether `method` was written for the `others` that `instance` has now.

    It was if those are the library's own, or if it was replaced too, and no earlier than they were.
    """
    if isinstance(instance, nn.Module) and has_hooks(instance):
        return False
    if not first_override(instance, None, others):
        return True
    holders = map(vars, (instance, *type(instance).__mro__))
    latest = next(names for names in holders if names.keys() & {method, *others})
    return method in latest and first_override(instance, None, [method]) is not None


def runs_as_written(module: Any, *kinds: type) -> bool:
    """Whether it is exactly one of these `stock` kinds, with no method replaced and no hook."""
    return type(module) in kinds and not (first_override(module, type(module)) or has_hooks(module))


def is_from(function: Any, package: str) -> bool:
    """Whether its code was written in `package`, with at most the usual decorators around it."""
    # Not `__module__`, which `functools.wraps` copies to a replacement.
    home = getattr(function, "__globals__", {}).get("__name__", "").partition(".")[0]
    if (inner := getattr(function, "__wrapped__", None)) is None:
        return home == package
    return home in (package, "torch", "contextlib") and is_from(inner, package)


for _layer in (
    *(nn.Sequential, nn.Linear, nn.LayerNorm, nn.Identity, nn.Conv2d, nn.Conv3d, nn.GRUCell),
    *(nn.ReLU, nn.Tanh, nn.Sigmoid, nn.LeakyReLU, nn.ELU, nn.SiLU, nn.Mish, nn.GELU, nn.Flatten),
):
    stock(_layer)
