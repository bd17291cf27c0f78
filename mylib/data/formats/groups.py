"""Tianshou's `to_hdf5` and `from_hdf5`: nested values in an HDF5 group, here as data only."""

from typing import Any

import h5py
import numpy as np
import torch

from mylib.core.arrays import NUMERIC_KINDS
from mylib.core.errors import UsageError
from mylib.data import tree
from mylib.data.batch import Batch
from mylib.data.formats import guards, text

_TYPE = "__data_type__"


def to_hdf5(x: Any, y: h5py.Group, compression: str | None = None) -> None:
    """Write a dict or a `Batch` into the group `y`. What is not an array or a number is JSON."""
    if (children := tree.children(x)) is None:
        raise UsageError(f"to_hdf5 takes a dict with text as keys, or a Batch, not {x!r:.60}")
    if isinstance(x, Batch):
        y.attrs[_TYPE] = "Batch"
    for key, value in children.items():
        name, is_tensor = text.escape(key), isinstance(value, torch.Tensor)
        if tree.children(value) is not None:
            to_hdf5(value, y.create_group(name), compression)
        elif type(value) in (int, float):
            y.attrs[name] = value
        elif is_tensor or (isinstance(value, np.ndarray) and value.dtype.kind in NUMERIC_KINDS):
            array = tree.as_array(value)
            y.create_dataset(name, data=array, compression=compression if array.ndim else None)
            y[name].attrs[_TYPE] = "Tensor" if is_tensor else "ndarray"
        else:
            try:
                y.create_dataset(name, data=text.dumps(value)).attrs[_TYPE] = "json"
            except TypeError as kind:
                raise UsageError(
                    f"{key} holds a {kind}, which a file cannot hold as data"
                ) from None


def from_hdf5(x: h5py.Group | h5py.Dataset, device: Any = None) -> Any:
    """Undo `to_hdf5`. What Tianshou pickled is refused, as reading it could run any code."""
    guards.require_at_most(x.name.count("/"), guards.MAX_DEPTH, "levels of groups")
    kind = x.attrs.get(_TYPE)
    if isinstance(x, h5py.Group):
        found = {name: value for name, value in x.attrs.items() if name != _TYPE}
        found |= {name: from_hdf5(guards.member(x, name), device) for name in x}
        named = {text.unescape(name): value for name, value in found.items()}
        return Batch(named) if kind == "Batch" else named
    if kind not in ("ndarray", "Tensor", "json"):
        raise UsageError(f"{x.name} is a pickle. Have Tianshou load it, and save it as arrays")
    if kind == "json":
        return text.loads(x.asstr()[()])
    return torch.tensor(x[()], device=device) if kind == "Tensor" else np.asarray(x[()])
