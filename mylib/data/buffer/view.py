"""A buffer seen in part, without its priorities, or with some fields changed as they are read."""

from collections.abc import Callable
from functools import cache
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mylib.data import tree
from mylib.data.batch import wrap
from mylib.data.formats.writer import HDF5Writer
from mylib.data.store.store import Store

_DRAWING = ("sample", "sample_indices")


class View:
    """Mixed into the class of the buffer `viewed`, whose methods then work on another store.

    The two share their other attributes.
    """

    def __init__(self, viewed: Any, store: Store, arguments: dict[str, Any]) -> None:
        self.viewed, self.row_store, self._arguments = viewed, store, arguments
        self.__dict__ = vars(viewed)
        if arguments["rows"] is not None:
            self.__dict__ = {key: item for key, item in vars(viewed).items() if key not in _DRAWING}

    def save_hdf5(self, path: str | Path, compression: str | None = "gzip") -> None:
        """Save what this view shows, as a plain buffer."""
        with HDF5Writer(path, compression=compression, **self.row_store.options) as writer:
            writer.origin = self.row_store.origin
            writer.update(self)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"rng": self.row_store.rng.bit_generator.state, "origin": self.row_store.origin}
        return methodcaller("view", **self._arguments), (self.viewed,), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.row_store.rng.bit_generator.state = state["rng"]
        self.row_store.origin = state.get("origin", self.row_store.origin)

    def __copy__(self) -> "View":
        twin = self.viewed.view(**self._arguments)
        twin.__setstate__(self.__reduce__()[2])
        return twin


@cache
def view_class(kind: type, *methods: Callable[..., Any]) -> type:
    """`View` over `kind`. Any `methods` replace its `sample` and `sample_indices`."""
    own = dict(zip(_DRAWING, methods))
    if issubclass(kind, View):
        return type(kind.__name__, (kind,), own)
    slots = ("viewed", "row_store", "_arguments")  # which stay out of the shared attributes
    return type(f"{kind.__name__}View", (View, kind), {**own, "__slots__": slots})


class RelabelledColumn(NDArrayOperatorsMixin):
    """Stands for a raw column. Indexing it relabels those rows, and any other use all of them."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key

    def __len__(self) -> int:
        return self._store.data.size

    def __getitem__(self, index: Any) -> Any:
        lists_rows = isinstance(index, int | list | np.integer | np.ndarray)
        rows = np.asarray(index) if lists_rows else None
        if rows is not None and rows.dtype.kind == "i" and self._store.rings.holds(rows).all():
            return self._store.field(rows, self._key)
        return self._whole()[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self._whole(), dtype)

    def _whole(self) -> Any:
        rows = np.flatnonzero(self._store.rings.holds(np.arange(len(self))))

        def spread(leaf: Any) -> Any:
            column = tree.blank_like(leaf, len(self))
            column[rows] = leaf
            return column

        return wrap(tree.map_leaves(spread, self._store.field(rows, self._key)))
