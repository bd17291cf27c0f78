"""Buffers that can be sampled but not changed: those read from a file on demand, and subsets."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from mylib.core.errors import UsageError
from mylib.core.plain import from_plain, to_plain
from mylib.core.rng import new_generator
from mylib.data.batch import Batch
from mylib.data.buffer.replay import ReplayBuffer, is_reserved
from mylib.data.store import sampling


class ReadOnlyBuffer(ReplayBuffer):
    """Its rows belong to something else, so its state is only its generator."""

    _why: str

    def add(self, batch: Any, buffer_ids: Any = None) -> NoReturn:
        self._refuse()

    def reset(self, keep_statistics: bool = False) -> NoReturn:
        self._refuse()

    def get_state(self) -> dict[str, Any]:
        return {"rng": to_plain(self._rng.bit_generator.state)}

    def set_state(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = from_plain(state["rng"])

    def _extend(self, chunks: Iterable[Batch]) -> NoReturn:
        self._refuse()

    def _truncate(self, rings: np.ndarray) -> NoReturn:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise UsageError(f"this buffer is read-only: {self._why}")


class FileBuffer(ReadOnlyBuffer):
    """What `load_hdf5(lazy=True)` gives. It keeps its file open until closed or deleted."""

    _why = "it was loaded with lazy=True"

    def hold(self, file: Any, path: Path) -> None:
        """Take over the open `file` that the columns read."""
        self._file, self._path, self._stamp = file, str(path), _stamp_of(path)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A handle cannot cross to another process, so a copy opens the file for itself."""
        act = self._store.columns.get("act")
        own = {
            **self.get_state(),
            "act": act[self._stored_rows()] if isinstance(act, np.ndarray) else None,
            "attributes": {
                key: value
                for key, value in vars(self).items()
                if key == "origin" or not is_reserved(type(self), key)
            },
        }
        return _reopen, (self._path, self._stamp), own

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.set_state(state)
        vars(self).update(state.get("attributes", {}))
        if state.get("act") is not None:  # they may have been scaled since they were read
            self.replace_actions(state["act"])


def _stamp_of(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _reopen(path: str, stamp: tuple[int, int]) -> ReplayBuffer:
    if Path(path).is_file() and _stamp_of(Path(path)) != stamp:
        raise UsageError(f"{path} has changed since this lazy buffer was loaded. Load it again.")
    return ReplayBuffer.load_hdf5(path, lazy=True)


class Subset(ReadOnlyBuffer):
    """Samples only the rows `index` of another buffer, with which it shares its storage."""

    _why = "it is a part of another"

    def __init__(self, whole: ReplayBuffer, index: np.ndarray) -> None:
        vars(self).update(vars(whole))
        self._whole, self._index, self._rng = whole, index, new_generator()
        self._usable = index[np.isin(index, whole.sample_indices(0))]
        self._cursor, self._length = (
            self._store.rings.cursor.copy(),
            self._store.rings.length.copy(),
        )

    def __len__(self) -> int:
        return len(self._index)

    def __reduce__(self) -> tuple[Any, ...]:
        return Subset, (self._whole, self._index), self.get_state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.set_state(state)

    def __copy__(self) -> Self:
        twin = type(self)(self._whole, self._index)
        twin.set_state(self.get_state())
        return twin

    def sample_indices(self, batch_size: int) -> np.ndarray:
        rings = self._store.rings
        if (rings.cursor != self._cursor).any() or (rings.length != self._length).any():
            raise UsageError("the buffer has changed since it was split: call hold_out again")
        if batch_size > 0:
            return sampling.with_known_next(self._store, batch_size, self._draw)
        return self._usable.copy() if batch_size == 0 else np.empty(0, int)

    def save_hdf5(self, path: Any, compression: str | None = "gzip") -> None:
        """Save these rows alone, as a plain buffer."""
        from mylib.data.files.writer import HDF5Writer

        with HDF5Writer(path, compression=compression, **self.options) as writer:
            writer.origin = self.origin
            writer.update(self)

    def _draw(self, count: int) -> np.ndarray:
        return self._rng.choice(self._usable, count)

    def _stored_rows(self) -> np.ndarray:
        return self._index
