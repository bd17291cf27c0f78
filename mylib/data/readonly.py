"""Buffers that read their rows from a file on demand."""

from typing import Any, Self

import numpy as np

from mylib.core.errors import UsageError
from mylib.data.buffer.replay import ReplayBuffer, own_attributes
from mylib.data.store.store import OpenFile


class FileBuffer(ReplayBuffer, loads="lazy"):
    """What `load_hdf5(lazy=True)` gives. It keeps its file open until closed or deleted."""

    @property
    def _source(self) -> OpenFile:
        assert self.row_store.source
        return self.row_store.source

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A handle cannot cross to another process, so a copy opens the file for itself."""
        attributes = {**own_attributes(self), "origin": self.origin}
        state = {**self.get_state(), "stamp": self._source.stamp, "attributes": attributes}
        return ReplayBuffer.load_hdf5, (self._source.path, None, True), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        path, stamp = self._source.path, self._source.stamp
        if state.get("stamp", stamp) != stamp:
            self.close()
            raise UsageError(
                f"{path} has changed since this lazy buffer was loaded. Load it again."
            )
        self.set_state(state)
        for name, value in state.get("attributes", {}).items():
            setattr(self, name, value)


def Subset(whole: ReplayBuffer, rows: np.ndarray) -> ReplayBuffer:
    """The first release's pickles of held-out parts call this."""
    return whole.view(rows)
