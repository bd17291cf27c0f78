"""Reading gzip chunks of frames with zlib-ng, which is several times as fast as HDF5's zlib."""

import math

import h5py
import numpy as np
from zlib_ng import zlib_ng

from mylib.core.resources import usable_memory

_LEAST_ROW_BYTES = 256  # rows are copied one at a time
_MOST_KEPT_BYTES = 2**28  # of compressed chunks: about two million frames of Pong
_BYTES_TO_KEEP_A_CHUNK = 200  # Python's objects


class Inflater:
    """Reads chosen rows of a dataset that `suits`."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset, self._id, self._shape = dataset, dataset.id, dataset.chunks
        self._corner, self._size = (0,) * (dataset.ndim - 1), math.prod(dataset.chunks)
        self._latest = -1, memoryview(b"")  # a large chunk may be read a few rows at a time
        self._kept: dict[int, tuple[int, bytes]] | None = None

    @staticmethod
    def suits(dataset: h5py.Dataset, rows: int) -> bool:
        """Whether it holds long rows of bytes, this many to a chunk, with no filter but gzip."""
        return (
            dataset.chunks == (rows, *dataset.shape[1:])
            and math.prod(dataset.shape[1:]) >= _LEAST_ROW_BYTES
            and dataset.id.get_type() == h5py.h5t.NATIVE_UINT8
            and dataset.compression == "gzip"
            and dataset.id.get_create_plist().get_nfilters() == 1
        )

    def copy_rows(self, rows: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        """`out[places] = dataset[rows]`. Rows in order cost one read of each of their chunks."""
        width = self._size // self._shape[0]
        # NumPy would let go of the GIL for each copy, and then wait for a learning thread to do so.
        target, (held, chunk) = out.reshape(-1).data, self._latest
        numbers, within = np.divmod(rows, self._shape[0])
        if self._kept is None and len(rows) and numbers[-1] - numbers[0] > len(rows):
            self._kept = self._all_chunks_if_small()  # scattered rows mean sampling
        starts = zip(numbers.tolist(), (within * width).tolist(), (places * width).tolist())
        for number, source, place in starts:
            if number != held:
                held, chunk = number, memoryview(self._chunk(number * self._shape[0]))
            target[place : place + width] = chunk[source : source + width]
        self._latest = held, chunk

    def _all_chunks_if_small(self) -> dict[int, tuple[int, bytes]]:
        """Having HDF5 find a chunk takes about as long as inflating it."""
        firsts = range(0, len(self._dataset), self._shape[0])
        size = self._id.get_storage_size() + _BYTES_TO_KEEP_A_CHUNK * len(firsts)
        if size > min(_MOST_KEPT_BYTES, usable_memory() // 4):
            return {}
        return {first: self.packed_chunk(first) for first in firsts}

    def packed_chunk(self, first: int) -> tuple[int, bytes]:
        """The filters skipped for the chunk that starts at row `first`, and its bytes on disk."""
        return self._id.read_direct_chunk((first, *self._corner))

    def _chunk(self, first: int) -> bytes:
        skipped_filters, packed = self._kept[first] if self._kept else self.packed_chunk(first)
        if skipped_filters:
            return self._dataset[first : first + self._shape[0]].tobytes()
        stream = zlib_ng.decompressobj()
        try:
            data = stream.decompress(packed, self._size + 1)  # a damaged one could grow any size
        except zlib_ng.error as error:  # type: ignore[misc]  # its stub is wrong
            raise ValueError(f"{self._dataset.name!r} is damaged: {error}") from error
        if not stream.eof or len(data) != self._size:  # the checksum comes at the end
            raise ValueError(f"{self._dataset.name!r} is damaged: a chunk has the wrong length")
        return data
