"""Buffers that can be sampled but not changed: those read from a file on demand, and subsets."""

from collections.abc import Iterable
from typing import Any, NoReturn, Self

import numpy as np

from mylib.core.errors import UsageError
from mylib.core.plain import from_plain, to_plain
from mylib.core.rng import new_generator
from mylib.data.batch import Batch
from mylib.data.buffer import ReplayBuffer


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
    _file: Any
    _path: str

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A handle cannot cross to another process, so a copy opens the file for itself."""
        return ReplayBuffer.load_hdf5, (self._path, None, True), self.get_state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.set_state(state)


class Subset(ReadOnlyBuffer):
    """Samples only the rows `index` of another buffer, with which it shares its storage."""

    _why = "it is a part of another"

    def __init__(self, whole: ReplayBuffer, index: np.ndarray) -> None:
        vars(self).update(vars(whole))
        self._whole, self._index, self._rng = whole, index, new_generator()
        self._usable = index[np.isin(index, whole.sample_indices(0))]

    def __len__(self) -> int:
        return len(self._index)

    def __reduce__(self) -> tuple[Any, ...]:
        return Subset, (self._whole, self._index), self.get_state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.set_state(state)

    def sample_indices(self, batch_size: int) -> np.ndarray:
        if batch_size == 0:
            return self._usable.copy()
        return self._rng.choice(self._usable, max(batch_size, 0))

    def save_hdf5(self, path: Any, compression: str | None = "gzip") -> None:
        """Save these rows alone, as a plain buffer."""
        from mylib.data.files.writer import HDF5Writer

        with HDF5Writer(path, compression=compression, **self.options) as writer:
            writer.origin = self.origin
            writer.update(self)

    def _stored_rows(self) -> np.ndarray:
        return self._index
