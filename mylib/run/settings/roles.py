"""What a setting declares in its annotation: its range, role, needs and values to search."""

import enum
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

from mylib.core.errors import UsageError

_Mark = TypeVar("_Mark")
_Type = TypeVar("_Type")
_Number = TypeVar("_Number", int, float)


@dataclass(frozen=True)
class Range:
    """The numbers that a setting takes, wherever its value comes from."""

    text: str
    holds: Callable[[float], bool]


@dataclass(frozen=True)
class Needs:
    """When a setting has an effect. Its flag is refused unless `holds(settings)` is true.

    `text` completes the sentence "The flag needs ...".
    """

    text: str
    holds: Callable[[Any], object]


@dataclass(frozen=True)
class Search:
    """The values that `mylib tune` tries by default, written as for its `--search`.

    Args:
        values: a range or some choices, such as "log:1e-4:1e-2".
    """

    values: str


@dataclass(frozen=True)
class Formerly:
    """The value that runs had before this setting existed, if that is not its default.

    Args:
        value: that value.
    """

    value: Any


class Role(enum.Enum):
    """What a setting is for, which decides when it is taken from a config.json."""

    LEARNING = "shapes the learning, so it cannot change when a run resumes"
    INCIDENTAL = "does not shape the learning"
    GOAL = "is a score at which something happens, so it belongs to one task"
    OUTPUT = "says where one run writes, so no other run takes it"
    TIME_LIMIT = "is taken only from --config"
    CALL = "belongs to one process or machine, so it is never taken from a file"


TRAINING = Needs("a run that trains an agent", lambda settings: settings.trains())
DISCOUNTS = Search("0.9,0.95,0.98,0.99,0.995")
_FINITE = Range("a finite number", lambda x: abs(x) < math.inf)

# These go around a setting's type, as in `batch_size: Training[Positive[int]]`.
Positive = Annotated[_Number, Range("above 0", lambda x: x > 0)]
NonNegative = Annotated[_Number, Range("0 or more", lambda x: x >= 0)]
Fraction = Annotated[float, Range("from 0 to 1", lambda x: 0 <= x <= 1)]
Training = Annotated[_Type, TRAINING]
Incidental = Annotated[_Type, Role.INCIDENTAL]
Output = Annotated[_Type, Role.OUTPUT]


def needs(name: str, *values: str) -> Needs:
    """The setting `name` must have one of `values` or, given none, be on."""
    if not values:
        return Needs(flag(name), lambda settings: getattr(settings, name))
    text = f"{flag(name)} {listed(values, 'or')}"
    return Needs(text, lambda settings: getattr(settings, name) in values)


Stopping = Annotated[
    _Type, Role.INCIDENTAL, TRAINING, Needs("early stopping", lambda settings: settings.early_stop)
]
Goal = Annotated[Stopping[float | None], Role.GOAL]


class _Customary:
    """The roles of settings that scripts declare for themselves under these usual names."""

    stop_reward: Annotated[float | None, Role.GOAL]
    save_buffer_name: Output[str | None]
    ray_address: Annotated[str | None, Role.CALL]


def role_of(cls: type, name: str) -> Role:
    """A subclass that only changes a setting's default keeps its role."""
    return [Role.LEARNING, *_marks(cls, name, Role)][-1]


def search_of(cls: type, name: str) -> str | None:
    """A subclass that only changes a setting's default keeps its values to search."""
    return [None, *(mark.values for mark in _marks(cls, name, Search))][-1]


def former_values(cls: type) -> dict[str, Any]:
    return {name: mark.value for name in _hints(cls) for mark in _marks(cls, name, Formerly)}


def unmet_need(settings: Any, name: str) -> Needs | None:
    """The first need of a setting, in its class or any base, that `settings` do not meet."""
    declared = _marks(type(settings), name, Needs)
    return next((need for need in declared if not need.holds(settings)), None)


def check_needs(settings: Any, names: Iterable[str]) -> None:
    """Refuse the first of these settings that would have no effect."""
    for name in names:
        if need := unmet_need(settings, name):
            raise no_effect(name, need.text)


def check_ranges(settings: Any) -> None:
    """Refuse a number that is not finite, or that is outside the range in its annotation."""
    cls: type = type(settings)
    hints = _hints(cls)
    for name in (field.name for field in fields(settings)):
        values = getattr(settings, name)
        for value in values if isinstance(values, tuple | list) else (values,):
            ranges = [_FINITE, *_within(hints[name], Range)]
            for allowed in ranges if isinstance(value, int | float) else ():
                if not allowed.holds(value):
                    raise UsageError(f"{flag(name)} must be {allowed.text}, got {value}.")


def no_effect(name: str, need: str) -> UsageError:
    return UsageError(f"{flag(name)} would have no effect here: it needs {need}.")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def listed(words: Iterable[str], conjunction: str) -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


@functools.cache
def _hints(cls: type) -> dict[str, Any]:
    return get_type_hints(cls, include_extras=True)


def _marks(cls: type, name: str, kind: type[_Mark]) -> list[_Mark]:
    """From the furthest base to `cls` itself."""
    owners = (_Customary, *reversed(cls.__mro__))
    return [mark for owner in owners for mark in _within(_hints(owner).get(name), kind)]


def _within(hint: Any, kind: type[_Mark]) -> list[_Mark]:
    if isinstance(hint, kind):
        return [hint]
    return [mark for part in get_args(hint) for mark in _within(part, kind)]
