"""Trees of arrays: walking them, and joining many into one without changing a value.

A node is a dict with string keys, or a `Batch`. Anything else is a leaf. An empty node reserves
its key, and counts as absent when trees are joined.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from mylib.core.arrays import NUMERIC_KINDS, common_dtype, object_array

Path = tuple[str, ...]

_NUMBERS = (int, float, complex, np.number, np.bool_)


class Node:
    """An object whose attributes are its children."""


def children(value: Any) -> dict[str, Any] | None:
    """The children of a node, or None for a leaf."""
    if isinstance(value, Node):
        return vars(value)
    if not isinstance(value, dict):
        return None
    for key in value:
        if not isinstance(key, str):
            return None
    return value


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same tree as nested dicts, with `function` applied to each leaf."""
    if (node := children(tree)) is None:
        return function(tree)
    return {key: map_leaves(function, child) for key, child in node.items()}


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if (node := children(tree)) is None:
        yield path, tree
    else:
        for key, child in node.items():
            yield from leaves(child, (*path, key))


def take(tree: Any, index: Any) -> Any:
    """`index` applied to each leaf."""
    if isinstance(tree, np.ndarray):
        lists_rows = isinstance(index, np.ndarray) and index.dtype.kind == "i"
        return tree.take(index, 0) if lists_rows and tree.flags.c_contiguous else tree[index]
    if (node := children(tree)) is None:
        return tree[index]
    return {key: take(child, index) for key, child in node.items()}


def take_rows(tree: Any, rows: np.ndarray) -> Any:
    """`take` for row numbers, in contiguous arrays or plain dicts of them. It checks less."""
    if type(tree) is not dict:
        return tree.take(rows, 0)
    return {key: take_rows(child, rows) for key, child in tree.items()}


def stack(values: Sequence[Any], axis: int = 0, warn: bool = False) -> Any:
    """Join values along a new axis. One that is absent gets zeros, or None among objects.

    Values that fit no dense array together, by shape or by type, become an object array.
    """
    kinds = set(map(type, values))
    if len(kinds) == 1 and isinstance(values[0], _NUMBERS):
        dense = np.array(values)
        if dense.dtype.kind != "f" or kinds != {int}:  # huge ints of both signs would be rounded
            return dense
    parts = [_as_node_or_array(value) for value in values]
    present = [part for part in parts if not _is_absent(part)]
    nodes = [part for part in present if isinstance(part, dict)]
    if axis != 0 and present and len(present) < len(parts):
        raise ValueError(f"only some batches have a key, which cannot be padded on axis {axis}")
    if len(nodes) == len(present):
        keys = dict.fromkeys(key for node in nodes for key in node)
        return {key: stack([part.get(key, {}) for part in parts], axis, warn) for key in keys}
    if nodes or any(part.shape != present[0].shape for part in present):
        if warn:
            warnings.warn("Stacking values of unequal shapes gives an object array.", stacklevel=2)
        return object_array([None if _is_absent(p) else v for p, v in zip(parts, values)])
    parts = [blank_like(present[0]) if _is_absent(part) else part for part in parts]
    if all(isinstance(part, torch.Tensor) for part in parts):
        return torch.stack(parts, axis)
    arrays = _in_common_dtype(parts)
    return np.array(arrays) if axis == 0 and arrays[0].dtype != object else np.stack(arrays, axis)


def concatenate(parts: Sequence[Any], lengths: Sequence[int]) -> Any:
    """Join trees along their first axis. A key that one lacks is padded to its length."""
    present = [part for part in parts if children(part) != {} and part is not None]
    nodes = [node for part in present if (node := children(part)) is not None]
    if len(nodes) == len(present):
        keys = dict.fromkeys(key for node in nodes for key in node)
        return {
            key: concatenate([(children(part) or {}).get(key) for part in parts], lengths)
            for key in keys
        }
    if nodes:
        raise ValueError("cannot concatenate a key that is nested in only some of the batches")
    parts = [
        blank_like(present[0], length) if part is None or children(part) == {} else part
        for part, length in zip(parts, lengths)
    ]
    if all(isinstance(part, torch.Tensor) for part in parts):
        return torch.cat(parts)
    return np.concatenate(_in_common_dtype(parts))


def repeat(rows: Any, count: int) -> Any:
    """Each row `count` times over."""
    return rows[np.arange(len(rows)).repeat(count)]


def blank_like(leaf: Any, rows: int | None = None) -> Any:
    """Zeros, or None for objects, shaped like `leaf` but with `rows` rows if that is given."""
    shape = tuple(leaf.shape) if rows is None else (rows, *leaf.shape[1:])
    if isinstance(leaf, torch.Tensor):
        return leaf.new_zeros(shape)
    return np.empty(shape, object) if leaf.dtype == object else np.zeros(shape, leaf.dtype)


def as_array(leaf: Any) -> np.ndarray:
    """A leaf as an array of numbers or of objects. Fixed-width text would be cut when stored."""
    if isinstance(leaf, torch.Tensor):
        return (leaf.float() if leaf.dtype is torch.bfloat16 else leaf).numpy(force=True)
    if isinstance(leaf, np.ndarray) or _is_number(leaf):
        array = np.asarray(leaf)
        return array if array.dtype.kind in NUMERIC_KINDS + "O" else array.astype(object)
    return object_array([leaf]).reshape(())


def _is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS)


def _is_absent(part: Any) -> bool:
    return isinstance(part, dict) and not part


def _as_node_or_array(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, list | tuple):
        return stack(value) if len(value) else np.empty(0)
    node = children(value)
    return as_array(value) if node is None else node


def _in_common_dtype(parts: Sequence[Any]) -> list[np.ndarray]:
    arrays = [as_array(part) for part in parts]
    dtype = common_dtype(arrays)
    return [array.astype(dtype, copy=False) for array in arrays]


def row_shapes(rows: Any) -> dict[Path, tuple[int, ...]]:
    """The shape of one row of each leaf."""
    return {path: tuple(leaf.shape[1:]) for path, leaf in leaves(rows)}
