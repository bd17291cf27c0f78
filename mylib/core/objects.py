"""Any Python value as bytes that can be read back without running code.

Built-in values, arrays, tensors, dates and times come back as they were. So do enum members, named
tuples and dataclasses, if the reading program has imported their class. Any other object comes
back as a `SimpleNamespace` of its attributes.
"""

import dataclasses
import datetime
import enum
import io
import pickle
import sys
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn
from uuid import UUID

import numpy as np
import torch

_ATOMS: frozenset[type] = frozenset({type(None), bool, int, float, str, bytes})
_MOST_DEPTH = 32
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_FROM_TEXT: dict[type, Callable[[str], Any]] = {
    datetime.datetime: datetime.datetime.fromisoformat,  # before `date`, which it extends
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    PurePath: Path,
    **{kind: kind for kind in (complex, Decimal, Fraction, UUID)},
}
_PARSERS = {kind.__name__: parse for kind, parse in _FROM_TEXT.items()}


def encode(values: list[Any]) -> bytes:
    seen: dict[int, Any] = {}
    return pickle.dumps([describe(value, seen) for value in values], protocol=4)


def decode(encoded: bytes) -> list[Any]:
    built: dict[int, Any] = {}  # so that what was shared is rebuilt once

    def rebuild(described: Any) -> Any:
        if type(described) in _ATOMS:
            return described
        if id(described) not in built:
            built[id(described)] = _rebuilt(described, rebuild)
        return built[id(described)]

    return [rebuild(one) for one in _DataOnly(io.BytesIO(encoded)).load()]


def describe(value: Any, seen: dict[int, Any], depth: int = 0) -> Any:
    """An atom, or a tuple that begins with a tag. A reference to an enclosing object is None.

    `seen` holds what has been described, by id, and keeps it alive so that no id is used twice.
    """
    if type(value) in _ATOMS:
        return value
    if id(value) not in seen:
        if depth > _MOST_DEPTH:
            return None
        seen[id(value)] = (value, None)
        with suppress(Exception):  # an object that cannot be read must not cost the others
            tagged = _tagged(value, lambda part: describe(part, seen, depth + 1))
            seen[id(value)] = (value, tagged)
    return seen[id(value)][1]


def _tagged(value: Any, part: Callable[[Any], Any]) -> Any:
    kind = type(value)
    name = (kind.__module__, kind.__qualname__)
    if isinstance(value, enum.Enum):
        return "enum", name, value.name, part(value.value)
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.hasobject:
            return "objects", value.shape, [part(item) for item in np.ravel(value).tolist()]
        layout = np.lib.format.dtype_to_descr(value.dtype)
        return "array", layout, value.shape, value.tobytes(), isinstance(value, np.generic)
    if isinstance(value, torch.Tensor):
        tensor = value.detach().cpu().to_dense()
        return "tensor", part(
            (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
        )
    if isinstance(value, Mapping):
        return "dict", [(part(key), part(item)) for key, item in value.items()]
    for tag, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            return tag, name, [part(item) for item in items]
    if isinstance(value, datetime.timedelta):
        return "timedelta", value // datetime.timedelta(microseconds=1)
    for parsed in _FROM_TEXT:
        if isinstance(value, parsed):
            return "text", parsed.__name__, str(value)
    for atom in _ATOMS:
        if isinstance(value, atom):
            return atom(value)
    fields = {} if isinstance(value, type | ModuleType) else getattr(value, "__dict__", {})
    if dataclasses.is_dataclass(kind):  # which may have slots
        declared = {one.name: getattr(value, one.name, None) for one in dataclasses.fields(kind)}
        fields = declared | fields
    return "object", name, {str(key): part(item) for key, item in fields.items()}


def _rebuilt(described: Any, part: Callable[[Any], Any]) -> Any:
    match described:
        case ("enum", name, member, value):
            kind, value = _imported(name), part(value)
            if not issubclass(kind, enum.Enum):
                return value
            if issubclass(kind, enum.Flag) and member not in kind.__members__:
                return kind(value)
            return kind.__members__.get(member, value)
        case ("objects", shape, items):
            return np.fromiter(map(part, items), object).reshape(shape)
        case ("array", layout, shape, content, is_scalar):
            dtype = np.lib.format.descr_to_dtype(layout)
            array = np.frombuffer(content, dtype).copy() if content else np.zeros(shape, dtype)
            return array[0] if is_scalar and content else array.reshape(shape)
        case ("tensor", array):
            return torch.from_numpy(part(array))
        case ("dict", pairs):
            return {_as_key(part(key)): part(item) for key, item in pairs}
        case ("tuple", name, items):
            is_named = "_fields" in vars(kind := _imported(name)) and issubclass(kind, tuple)
            return tuple.__new__(kind if is_named else tuple, map(part, items))
        case ("list" | "deque" as tag, _, items):
            return _COLLECTIONS[tag](map(part, items))
        case ("set" | "frozenset" as tag, _, items):
            return _COLLECTIONS[tag](_as_key(part(item)) for item in items)
        case ("timedelta", microseconds):
            return datetime.timedelta(microseconds=microseconds)
        case ("text", tag, text):
            try:
                return _PARSERS[tag](text)
            except ValueError:  # a subclass wrote it in its own way
                return text
        case ("object", name, fields):
            return _instance(_imported(name), {key: part(one) for key, one in fields.items()})
    return described


def _as_key(key: Any) -> Any:
    try:
        hash(key)
    except TypeError:  # a namespace stands in for the key's own class
        return repr(key)
    return key


def _instance(kind: type, fields: dict[str, Any]) -> Any:
    if not dataclasses.is_dataclass(kind) or hasattr(kind, "__del__"):
        return SimpleNamespace(**fields)
    try:
        instance = object.__new__(kind)
        for key, item in fields.items():
            object.__setattr__(instance, key, item)
    except (TypeError, AttributeError):  # the class has changed since
        return SimpleNamespace(**fields)
    return instance


def _imported(name: tuple[str, str]) -> type:
    """The class of that module and name, or else `object`. Nothing is imported to find it."""
    found: Any = sys.modules.get(name[0])
    for attribute in name[1].split("."):
        found = vars(found).get(attribute) if isinstance(found, ModuleType | type) else None
    return found if isinstance(found, type) else object


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise ValueError(f"it names the code {module}.{name}")
