"""Plain data: what `torch.load(weights_only=True)` accepts, and what `get_state` returns.

NumPy arrays are not plain, so they travel as tensors or lists under a tag.
"""

from typing import Any

import numpy as np
import torch

from mylib.core import objects

_TAG, _OBJECT_TAG = "__numpy__", "__object__"
_PLAIN_TYPES = (type(None), bool, int, float, complex, str, bytes)


def to_plain(value: Any, where: str = "state") -> Any:
    """Convert nested containers and arrays. Numeric arrays share their memory with the result."""
    if type(value) in _PLAIN_TYPES or isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.generic):
        return to_plain(value.item(), where)
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biufc":
            return {_TAG: torch.from_numpy(np.require(value, requirements=["C", "W"]))}
        return {_TAG: [to_plain(item, where) for item in value.flat], "shape": value.shape}
    if isinstance(value, dict):
        return {to_plain(k, where): to_plain(v, f"{where}.{k}") for k, v in value.items()}
    if isinstance(value, list | tuple):
        items = [to_plain(item, where) for item in value]
        return items if isinstance(value, list) else tuple(items)
    raise TypeError(f"{where} holds a {type(value).__name__}, which cannot be saved as plain data")


def to_plain_leniently(value: Any) -> Any:
    """Like `to_plain`, for what an env hands out. Other objects travel as `objects` describes."""
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: to_plain_leniently(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(to_plain_leniently, value))
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    if is_numeric or type(value) in _PLAIN_TYPES or isinstance(value, torch.Tensor):
        return to_plain(value)
    return {_OBJECT_TAG: torch.frombuffer(bytearray(objects.encode([value])), dtype=torch.uint8)}


def from_plain(value: Any) -> Any:
    """Undo either of the above. Arrays are copies, so the receiver owns them."""
    if isinstance(value, dict):
        if _OBJECT_TAG in value:
            return objects.decode(value[_OBJECT_TAG].numpy().tobytes())[0]
        if _TAG not in value:
            return {key: from_plain(item) for key, item in value.items()}
        if isinstance(value[_TAG], torch.Tensor):
            return value[_TAG].cpu().numpy().copy()
        return np.fromiter(map(from_plain, value[_TAG]), object).reshape(value["shape"])
    if isinstance(value, list | tuple):
        return type(value)(map(from_plain, value))
    return value
