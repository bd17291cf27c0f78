"""`Batch`: named arrays that are indexed together."""

import copy as copying
import operator
import pprint
import textwrap
from collections.abc import Callable, ItemsView, Iterator, KeysView, Sequence, ValuesView
from numbers import Number
from typing import Any, Self

import numpy as np
import torch

from mylib.data import tree

_set = object.__setattr__


class Batch(tree.Node):
    """A tree with string keys whose leaves share their first axes.

    `batch.obs` is `batch["obs"]`, and any other index applies to every leaf. Dicts become nested
    batches, numbers and lists become arrays, and a list of dicts is stacked. Arrays, tensors and
    other objects are held by reference unless `copy` is true.

    Args:
        batch_dict: a dict, a batch, or a list of those to stack. Keywords add further keys.

    Examples:
        >>> batch = Batch(obs={"speed": [1.0, 2.0]}, rew=[0, 1])
        >>> batch[1:].obs.speed
        array([2.])
    """

    # A key such as "items" hides the method of that name, so the code below uses `vars`.

    def __init__(self, batch_dict: Any = None, copy: bool = False, **kwargs: Any) -> None:
        if batch_dict is None and not kwargs:
            return
        if copy:
            batch_dict, kwargs = copying.deepcopy((batch_dict, kwargs))
        if batch_dict is not None:
            if isinstance(batch_dict, list | tuple | np.ndarray):
                batch_dict = tree.stack(list(batch_dict), warn=True)
            if (node := tree.children(batch_dict)) is None:
                raise TypeError("a Batch is made from a dict with string keys, or a list of them")
            kwargs = {**node, **kwargs}
        fields = self.__dict__
        for key, value in kwargs.items():  # torch 2.11 cannot compile its `update`
            fields[key] = _parse(value)

    def __getattr__(self, key: str) -> Any:
        raise AttributeError(f"Batch has no key {key!r}; it has {list(vars(self))}")

    def __setattr__(self, key: str, value: Any) -> None:
        vars(self)[key] = _parse(value)

    def __contains__(self, key: str) -> bool:
        return key in vars(self)

    def keys(self) -> KeysView[str]:
        return vars(self).keys()

    def values(self) -> ValuesView[Any]:
        return vars(self).values()

    def items(self) -> ItemsView[str, Any]:
        return vars(self).items()

    def get(self, key: str, default: Any = None) -> Any:
        return vars(self).get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        return vars(self).pop(key, *default)

    def update(self, batch: Any = None, **kwargs: Any) -> None:
        vars(self).update(vars(Batch(batch, **kwargs)))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return vars(self)[index]
        if not vars(self):
            raise IndexError("an empty Batch has no rows")
        return _mapped(lambda leaf: None if leaf is None else leaf[index], self)

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, str):
            vars(self)[index] = _parse(value)
            return
        value = _parse(value)
        if not isinstance(value, Batch):
            raise ValueError("rows of a Batch can be assigned only a Batch or a dict")
        own, given = dict(tree.leaves(self)), dict(tree.leaves(value))
        if unknown := [".".join(path) for path in given if path not in own]:
            raise ValueError(f"assigning rows cannot add the keys {unknown}")
        for path, leaf in own.items():
            if leaf is not None:
                new = given.get(path, _blank_value(leaf))
                wants_tensor = isinstance(leaf, torch.Tensor) and isinstance(new, np.ndarray)
                leaf[index] = torch.as_tensor(new).to(leaf) if wants_tensor else new

    def __iter__(self) -> Iterator["Batch"]:
        for row in range(0 if Batch.is_empty(self, recurse=True) else len(self)):
            yield self[row]

    def __len__(self) -> int:
        arrays = [leaf for _, leaf in tree.leaves(self) if leaf is not None]
        if not arrays or not all(getattr(leaf, "ndim", 0) for leaf in arrays):
            raise TypeError("a Batch that is empty or holds a scalar has no len()")
        return min(map(len, arrays))

    def __bool__(self) -> bool:
        return bool(vars(self))

    @property
    def shape(self) -> list[int]:
        """The smallest size along each axis that all leaves have."""
        shapes = [getattr(leaf, "shape", ()) for _, leaf in tree.leaves(self) if leaf is not None]
        return [min(sizes) for sizes in zip(*shapes)]

    def is_empty(self, recurse: bool = False) -> bool:
        """Whether there are no keys or, with `recurse`, no leaves."""
        return next(tree.leaves(self), None) is None if recurse else not vars(self)

    @staticmethod
    def cat(batches: Sequence[Any]) -> "Batch":
        """Join along the first axis. A key that only some have is padded with 0 or None."""
        parts = _non_empty(batches)
        try:
            lengths = [0 if Batch.is_empty(part, recurse=True) else len(part) for part in parts]
        except TypeError as error:
            raise ValueError("scalars cannot be concatenated; use Batch.stack") from error
        return Batch(tree.concatenate(parts, lengths))

    @staticmethod
    def stack(batches: Sequence[Any], axis: int = 0) -> "Batch":
        """Join along a new axis. On axis 0, a key that only some have is padded with 0 or None."""
        return Batch(tree.stack(_non_empty(batches), axis, warn=True))

    def cat_(self, batches: Any) -> None:
        others = [batches] if isinstance(batches, Batch | dict) else batches
        vars(self).update(vars(Batch.cat([self, *others])))

    def stack_(self, batches: Sequence[Any], axis: int = 0) -> None:
        vars(self).update(vars(Batch.stack([self, *batches], axis)))

    def split(self, size: int, shuffle: bool = True, merge_last: bool = False) -> Iterator["Batch"]:
        """Yield chunks of `size` rows. `merge_last` joins a short tail to the chunk before it."""
        if size < 1:
            raise ValueError(f"size must be at least 1, got {size}")
        length = len(self)
        order = np.random.permutation(length) if shuffle else np.arange(length)
        starts = list(range(0, length, size))
        if merge_last and length % size and len(starts) > 1:
            starts.pop()
        for start, end in zip(starts, [*starts[1:], length]):
            yield self[order[start:end]]

    def to_numpy(self) -> None:
        """Turn tensors into arrays, in place."""
        _apply(lambda leaf: tree.as_array(leaf) if isinstance(leaf, torch.Tensor) else leaf, self)

    def to_torch(self, dtype: torch.dtype | None = None, device: Any = "cpu") -> None:
        """Turn numeric leaves into tensors, in place."""

        def convert(leaf: Any) -> Any:
            numeric = isinstance(leaf, np.ndarray | np.number | np.bool_) and leaf.dtype != object
            if numeric and (not leaf.flags.writeable or min(leaf.strides, default=0) < 0):
                leaf = np.array(leaf)  # torch can share neither kind
            if numeric or isinstance(leaf, torch.Tensor):
                return torch.as_tensor(leaf, dtype=dtype, device=device)
            return leaf

        _apply(convert, self)

    def empty_(self, index: Any = None) -> Self:
        """Set the rows `index`, by default all, to 0 or None, in place."""

        def blank(leaf: Any) -> Any:
            if not isinstance(leaf, np.ndarray | torch.Tensor):
                return (
                    type(leaf)(0) if isinstance(leaf, int | float | np.number | np.bool_) else None
                )
            leaf[... if index is None else index] = _blank_value(leaf)
            return leaf

        _apply(blank, self)
        return self

    @staticmethod
    def empty(batch: "Batch", index: Any = None) -> "Batch":
        """A copy with the rows `index` set to 0 or None."""
        return Batch.empty_(copying.deepcopy(batch), index)

    def __add__(self, other: Any) -> "Batch":
        return _combined(operator.add, self, other)

    def __mul__(self, number: Any) -> "Batch":
        return _combined(operator.mul, self, number)

    def __truediv__(self, number: Any) -> "Batch":
        return _combined(operator.truediv, self, number)

    def __iadd__(self, other: Any) -> Self:
        vars(self).update(vars(_combined(operator.iadd, self, other)))
        return self

    def __imul__(self, number: Any) -> Self:
        vars(self).update(vars(_combined(operator.imul, self, number)))
        return self

    def __itruediv__(self, number: Any) -> Self:
        vars(self).update(vars(_combined(operator.itruediv, self, number)))
        return self

    def __repr__(self) -> str:
        lines = [
            textwrap.indent(f"{key}: {pprint.pformat(value)},", "    ")
            for key, value in vars(self).items()
        ]
        return "\n".join(["Batch(", *lines, ")"]) if lines else "Batch()"


def wrap(value: Any) -> Any:
    """Nested dicts of finished leaves as a `Batch`, with nothing converted. A leaf stays a leaf."""
    if not isinstance(value, dict):
        return value
    batch = object.__new__(Batch)  # under any other name, torch 2.11 cannot compile this
    fields = batch.__dict__
    for key, child in value.items():
        fields[key] = wrap(child) if isinstance(child, dict) else child
    return batch


def adopt(fields: dict[str, Any]) -> Batch:
    """A `Batch` that takes over this very dict, whose values are finished leaves or batches."""
    batch = object.__new__(Batch)
    _set(batch, "__dict__", fields)
    return batch


def _parse(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        kind = value.dtype.kind
        if kind == "O" and value.ndim == 1 and len(value) and _all_nodes(value):
            return wrap(tree.stack(list(value)))
        return value.astype(object) if kind in "US" else value
    if value is None or isinstance(value, (Batch, torch.Tensor)):
        return value
    if isinstance(value, Number | np.bool_):
        return np.asarray(value)
    if isinstance(value, list | tuple):
        return wrap(tree.stack(value)) if len(value) else np.empty(0)
    return value if tree.children(value) is None else Batch(value)


def _all_nodes(values: Any) -> bool:
    return all(tree.children(value) is not None for value in values)


def _non_empty(batches: Sequence[Any]) -> list[Batch]:
    if not _all_nodes(batches):
        raise ValueError("only batches and dicts can be joined")
    return [part if isinstance(part, Batch) else Batch(part) for part in batches if part]


def _blank_value(leaf: Any) -> Any:
    return None if leaf.dtype == object else 0


def _mapped(function: Callable[[Any], Any], batch: Batch) -> Batch:
    result = Batch.__new__(Batch)
    for key, value in vars(batch).items():
        vars(result)[key] = (
            _mapped(function, value) if isinstance(value, Batch) else function(value)
        )
    return result


def _apply(function: Callable[[Any], Any], batch: Batch) -> None:
    for key, value in vars(batch).items():
        if isinstance(value, Batch):
            _apply(function, value)
        else:
            vars(batch)[key] = function(value)


def _combined(function: Callable[[Any, Any], Any], batch: Batch, other: Any) -> Batch:
    if isinstance(other, Number):
        return _mapped(lambda leaf: function(leaf, other), batch)
    if not isinstance(other, Batch) or function not in (operator.add, operator.iadd):
        raise TypeError(f"a Batch cannot be combined with a {type(other).__name__} in this way")
    if vars(batch).keys() != vars(other).keys():
        raise KeyError(f"cannot add batches with keys {list(vars(batch))} and {list(vars(other))}")
    return wrap({key: function(value, other[key]) for key, value in vars(batch).items()})
