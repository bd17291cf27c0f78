"""Plain data: what `torch.load(weights_only=True)` accepts, and what `get_state` returns.

NumPy arrays are not plain, so they travel as tensors or lists under a tag.
"""

from typing import Any

import numpy as np
import torch

_TAG = "__numpy__"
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


def from_plain(value: Any) -> Any:
    """Undo `to_plain`. Arrays are copies, so the receiver owns them."""
    if isinstance(value, dict):
        if _TAG not in value:
            return {key: from_plain(item) for key, item in value.items()}
        if isinstance(value[_TAG], torch.Tensor):
            return value[_TAG].cpu().numpy().copy()
        return np.fromiter(map(from_plain, value[_TAG]), object).reshape(value["shape"])
    if isinstance(value, list | tuple):
        return type(value)(map(from_plain, value))
    return value
