"""Arrays at fixed addresses, into which rows are copied for a tape to read."""

from typing import Any

import numpy as np
from torch import Tensor

from mylib.data import tree
from mylib.engine.cpu.watch import Declined


class Staged:
    """Room for `capacity` rows like those of `fields`, an array or a tree of arrays and tensors."""

    def __init__(self, fields: Any, capacity: int) -> None:
        def room(leaf: Any) -> np.ndarray:
            if not isinstance(leaf, np.ndarray | Tensor) or not leaf.ndim:
                raise Declined("a field of the rows is not an array")
            return np.zeros((capacity, *leaf.shape[1:]), tree.as_array(leaf).dtype)

        self.columns = tree.map_leaves(room, fields)

    def take(self, fields: Any) -> bool:
        """Says whether they were of the same form, and so were copied."""
        return _copied(self.columns, fields)


def _copied(room: Any, given: Any) -> bool:
    if isinstance(room, dict):
        parts = tree.children(given)
        is_alike = parts is not None and parts.keys() == room.keys()
        return is_alike and all(_copied(part, given[key]) for key, part in room.items())
    given = tree.as_array(given) if isinstance(given, Tensor) else given
    if type(given) is not np.ndarray or given.dtype != room.dtype or not given.ndim:
        return False
    if given.shape[1:] != room.shape[1:] or len(given) > len(room):
        return False
    room[: len(given)] = given
    return True
