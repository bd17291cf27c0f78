"""A buffer seen with some of its fields changed. The stored rows stay as they are."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from mylib.data.batch import Batch
from mylib.data.transitions import Reads, Transitions, read_transitions

#: Given the indices of some rows and their stored values, the values to show.
Relabel = Callable[[np.ndarray, Any], Any]


class View:
    """Reads as `buffer` does, but for the fields in `relabel`."""

    def __init__(self, buffer: Any, relabel: Mapping[str, Relabel]) -> None:
        self._buffer, self._relabel = buffer, relabel

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Column(self, name) if name in self._relabel else getattr(self._buffer, name)

    def __len__(self) -> int:
        return len(self._buffer)

    def __getitem__(self, index: Any) -> Batch:
        return self._relabelled(self._buffer[index], index)

    def get(self, index: Any, key: str, *args: Any, **kwargs: Any) -> Any:
        values = self._buffer.get(index, key, *args, **kwargs)
        return self._relabelled(Batch({key: values}), index)[key]

    def sample(self, batch_size: int) -> tuple[Batch, np.ndarray]:
        batch, indices = self._buffer.sample(batch_size)
        return self._relabelled(batch, indices), indices

    def read_fields(self, indices: np.ndarray, keys: Iterable[str]) -> Batch:
        return self._relabelled(self._buffer.read_fields(indices, keys), indices)

    def transitions(self, indices: np.ndarray, reads: Reads) -> Transitions:
        return read_transitions(self, indices, reads)

    def view(self, relabel: Mapping[str, Relabel]) -> "View":
        return View(self, relabel)

    def _relabelled(self, batch: Batch, index: Any) -> Batch:
        for key in self._relabel.keys() & vars(batch).keys():
            batch[key] = self._relabel[key](self._buffer._checked_index(index), batch[key])
        return batch


class _Column:
    def __init__(self, view: View, key: str) -> None:
        self._view, self._key = view, key

    def __getitem__(self, index: Any) -> Any:
        return self._view.get(index, self._key, stack_num=1)
