"""Recording more transitions than memory holds."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Protocol, Self

import numpy as np

from mylib.core.errors import UsageError
from mylib.core.files import writing
from mylib.core.rng import new_generator
from mylib.data.batch import Batch
from mylib.data.formats import native
from mylib.data.formats.column import block_rows
from mylib.data.origin import Origin
from mylib.data.store import bulk
from mylib.data.store.rings import Rings
from mylib.data.store.rows import as_rows
from mylib.data.store.store import Added, Store

_MAX_BLOCK_ROWS = 2**14  # for all envs together
_LEAST_BLOCK_ROWS = 1024


class Buffer(Protocol):
    row_store: Store


class HDF5Writer:
    """Stands in for a buffer in a `Collector`, and appends every row to a file.

    The file replaces `path` on `close`, or at the end of a `with` block that raised nothing. It
    loads as a buffer that is just large enough.

    Args:
        compression: as for `ReplayBuffer.save_hdf5`.
        buffer_num: the number of envs.
        options: those of `ReplayBuffer`, such as `stack_num`.
    """

    def __init__(
        self,
        path: str | Path,
        buffer_num: int = 1,
        compression: str | None = "gzip",
        **options: Any,
    ) -> None:
        self.origin = Origin()
        self._path = path
        # Rows wait here, where they are checked and compacted as in any buffer.
        self.row_store = Store(new_generator(), buffer_num, buffer_num, **options)
        self.buffer_num, self.options = self.row_store.rings.count, self.row_store.options
        self._added, self._written = np.zeros((2, buffer_num), int)
        self._exit = ExitStack()
        self._output: native.Output | None = self._exit.enter_context(
            native.create(path, compression)
        )

    def __len__(self) -> int:
        return int(self._added.sum())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: Any, traceback: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        else:
            self._output = None
            # The block's own error goes on as it is: an env's OSError is no failure to write.
            with suppress(UsageError), self._exit:
                raise UsageError("the recording was abandoned")

    def add(self, batch: Any, buffer_ids: Any = None) -> Added:
        """As `ReplayBuffer.add`, but an index counts the rows of its own env."""
        is_single = buffer_ids is None and self.buffer_num == 1
        rings = np.arange(self.buffer_num) if buffer_ids is None else np.ravel(buffer_ids)
        self._make_room(batch, None if is_single else len(rings))
        _, returns, lengths, _ = self.row_store.add(batch, None if is_single else rings)
        index = self._added[rings]
        self._added[rings] += 1
        so_far = lengths + self.row_store.tally.lengths[rings]  # one of the two is 0
        return index, returns, lengths, index + 1 - so_far

    def update(self, buffer: Buffer) -> None:
        """Append the rows of a buffer, as `ReplayBuffer.update` does."""
        self.extend(bulk.chunks_of_store(buffer.row_store, self.options))

    def close_episodes(self, buffer_ids: np.ndarray) -> None:
        self.row_store.truncate(buffer_ids)

    def reset(self, keep_statistics: bool = False) -> None:
        if len(self):
            raise UsageError("a writer cannot take back its rows: use the collector's reset_env")

    def close(self) -> None:
        """Write what is left, and put the file in its place."""
        output, self._output = self._output, None
        if output is None:
            return
        with self._exit:
            for ring in range(self.buffer_num):
                self._flush(output, ring, self._added[ring] - self._written[ring])
            rings = Rings(self.buffer_num, max(1, self._added.max()))
            rings.cursor = self._added % rings.capacity
            starts = rings.first_row + (self._added - self.row_store.tally.lengths) % rings.capacity
            self.row_store.origin = self.origin
            output.finish(self.row_store, rings, starts, is_vector=False, attributes={})

    def extend(self, chunks: Iterable[Batch]) -> None:
        """Append batches of consecutive rows, as a new episode."""
        if self.buffer_num > 1:
            raise UsageError("rows can be appended only to a writer with buffer_num=1")
        self.row_store.truncate(np.zeros(1, int))
        for chunk in chunks:
            taken, count = 0, len(chunk.rew)
            while taken < count:
                block = self._make_room(chunk, count)
                added = len(self.row_store.append(chunk[taken : taken + block]))
                taken, self._added[0] = taken + added, self._added[0] + added

    def _make_room(self, batch: Any, count: int | None) -> int:
        """Write out enough that each ring can take one more block of rows. Returns its size."""
        if self._output is None:
            raise UsageError(f"the writer of {self._path} has been closed")
        if not len(self):
            rows, _ = as_rows(batch, count)
            block = min(
                block_rows(rows), max(_LEAST_BLOCK_ROWS, _MAX_BLOCK_ROWS // self.buffer_num)
            )
            size = 2 * block * self.buffer_num
            self.row_store = Store(new_generator(), self.buffer_num, size, **self.options)
        block = self.row_store.rings.capacity // 2
        # The newest row always stays: it may yet be truncated, or have its `obs_next` repeated.
        with writing(self._path):
            for ring in np.flatnonzero(self._added - self._written > block).tolist():
                self._flush(self._output, ring, block)
        return block

    def _flush(self, output: native.Output, ring: int, count: int) -> None:
        rings = self.row_store.rings
        if count:
            positions = (self._written[ring] + np.arange(count)) % rings.capacity
            output.append(self.row_store, rings.first_row[ring] + positions)
            self._written[ring] += count
