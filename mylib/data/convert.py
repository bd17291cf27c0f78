"""Converting arrays, tensors and trees of them."""

from typing import Any

import numpy as np
import torch

from mylib.data import tree
from mylib.data.batch import Batch


def to_numpy(x: Any) -> Any:
    """An array, detached if `x` is a tensor. A dict or a `Batch` gives a new `Batch`."""
    if isinstance(x, np.ndarray):
        return x
    if isinstance(x, torch.Tensor):
        return x if torch.compiler.is_exporting() else tree.as_array(x)  # it has no values yet
    x = Batch(value=x).value
    if isinstance(x, Batch):
        x = Batch(tree.map_leaves(lambda leaf: leaf, x))
        Batch.to_numpy(x)
        return x
    return tree.as_array(x)


def to_torch(x: Any, dtype: torch.dtype | None = None, device: Any = "cpu") -> Any:
    """A tensor, of the same dtype unless told. A dict or a `Batch` gives a new `Batch`.

    Args:
        x: an array, a tensor, a number, or a tree of those.
        dtype: the result's, if it should differ.
    """
    holder = Batch(tree.map_leaves(lambda leaf: leaf, Batch(value=x)))
    holder.to_torch(dtype, device)
    if not isinstance(holder.value, Batch | torch.Tensor):
        raise TypeError(f"this {type(x).__name__} is not numeric, so it cannot become a tensor")
    return holder.value


def to_torch_as(x: Any, y: torch.Tensor) -> Any:
    """`to_torch` with the dtype and device of `y`.

    Args:
        x: what to convert.
    """
    return to_torch(x, y.dtype, y.device)
