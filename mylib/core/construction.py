"""Remembering how an object was made: its arguments, and the attributes that it was given."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

_Class = TypeVar("_Class", bound=type)
_SCALARS = (bool, int, float, str, np.number, np.bool_, type(None))
# Apart from the objects, as a lambda among the arguments would keep them from being pickled.
_CALLS: WeakKeyDictionary[Any, tuple[Callable[..., Any], dict[str, Any]]] = WeakKeyDictionary()


@dataclass
class Construction:
    """What the library's constructors did to an object. It is copied and pickled with it."""

    settings: dict[str, Any] = field(default_factory=dict)  # their scalar arguments
    attributes: set[str] = field(default_factory=set)


def recorded(cls: _Class) -> _Class:
    """Have the class's constructor note its arguments, for `call_that_made` and for its state."""
    init = vars(cls)["__init__"]
    parameters = list(inspect.signature(init).parameters.values())[1:]
    defaults = {one.name: one.default for one in parameters if one.default is not one.empty}

    @wraps(init)
    def recording(self: Any, *args: Any, **kwargs: Any) -> None:
        given = {one.name: value for one, value in zip(parameters, args)} | kwargs
        _CALLS.setdefault(self, (type(self), given))  # a subclass's call comes first
        before, made = set(vars(self)), construction_of(self)
        for name, value in (defaults | given).items():
            if isinstance(value, _SCALARS) and name != "device":
                made.settings.setdefault(name, np.asarray(value).item())
        init(self, *args, **kwargs)
        made.attributes |= vars(self).keys() - before

    cls.__init__ = recording  # type: ignore[misc]
    return cls


def note_call(made: Any, function: Callable[..., Any], **arguments: Any) -> None:
    """For a function that makes objects, as a constructor does."""
    _CALLS[made] = function, arguments


def call_that_made(made: Any) -> tuple[Callable[..., Any], dict[str, Any]] | None:
    """Its class or function, and the arguments by name. A copy has none."""
    return _CALLS.get(made)


def construction_of(made: Any) -> Construction:
    return vars(made).setdefault("_construction", Construction())
