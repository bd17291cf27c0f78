"""Python values and key names as text that HDF5 can hold, and from which no code can run."""

import json
from typing import Any
from urllib.parse import unquote

import numpy as np

from mylib.core.arrays import NUMERIC_KINDS, object_array
from mylib.data.batch import Batch, wrap


def escape(key: str) -> str:
    """A key as the name of one entry: HDF5 gives "/" and "." meanings, and refuses "" and NUL."""
    name = key.replace("%", "%25").replace("/", "%2F").replace("\0", "%00")
    return {"": "%", ".": "%2E"}.get(name, name)


def unescape(name: str) -> str:
    return "" if name == "%" else unquote(name)


def is_plain_text(value: Any) -> bool:
    """Whether HDF5 can hold `value` as it is: a string with no NUL and no lone surrogate."""
    return (
        isinstance(value, str)
        and "\0" not in value
        and value.encode(errors="replace").decode() == value
    )


def dumps(value: Any) -> str:
    """JSON in which each object tags a type that JSON lacks. TypeError for any other type."""
    return json.dumps(_tagged(value))


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_untagged)


def _tagged(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in NUMERIC_KINDS + "OUS":
        if isinstance(value, np.generic):
            return _tagged(value.item())
        dtype = value.dtype.name if value.dtype.kind in NUMERIC_KINDS else "object"
        return {"array": _tagged(value.ravel().tolist()), "dtype": dtype, "shape": value.shape}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list):
        return [_tagged(item) for item in value]
    if isinstance(value, dict):
        return {"dict": [[_tagged(key), _tagged(item)] for key, item in value.items()]}
    if isinstance(value, Batch):
        return {"batch": _tagged(vars(value))}
    if type(value) in (tuple, set):  # a named tuple would lose its names
        return {type(value).__name__: _tagged(list(value))}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    raise TypeError(type(value).__name__)


def _untagged(tag: dict[str, Any]) -> Any:
    match tag:
        case {"array": list(items), "dtype": "object", "shape": shape}:
            return object_array(items).reshape(shape)
        case {"array": list(items), "dtype": str(dtype), "shape": shape}:
            if np.dtype(dtype).kind in NUMERIC_KINDS:
                return np.array(items, dtype).reshape(shape)
        case {"dict": pairs}:
            return dict(pairs)
        case {"batch": dict(fields)}:
            return wrap(fields)
        case {"tuple": items}:
            return tuple(items)
        case {"set": items}:
            return set(items)
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"complex": [real, imaginary]}:
            return complex(real, imaginary)
    raise ValueError(f"it has a value of an unknown kind, with the keys {list(tag)}")
