"""Reading gzip chunks of frames with zlib-ng, which is several times as fast as HDF5's zlib."""

import math

import h5py
import numpy as np
from zlib_ng import zlib_ng


class Inflater:
    """For a dataset that `suits`, `inflater[a:b]` is `dataset[a:b]` where that is one chunk."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset, self._id, self._shape = dataset, dataset.id, dataset.chunks
        self._corner, self._size = (0,) * (dataset.ndim - 1), math.prod(dataset.chunks)

    @staticmethod
    def suits(dataset: h5py.Dataset, rows: int) -> bool:
        """Whether it holds bytes, in chunks of this many whole rows, with no filter but gzip."""
        return (
            dataset.chunks == (rows, *dataset.shape[1:])
            and dataset.id.get_type() == h5py.h5t.NATIVE_UINT8
            and dataset.compression == "gzip"
            and dataset.id.get_create_plist().get_nfilters() == 1
        )

    def __getitem__(self, rows: slice) -> np.ndarray:
        skipped_filters, packed = self._id.read_direct_chunk((rows.start, *self._corner))
        if skipped_filters:
            return self._dataset[rows]
        stream = zlib_ng.decompressobj()
        try:
            data = stream.decompress(packed, self._size + 1)  # a damaged one could grow any size
        except zlib_ng.error as error:  # type: ignore[misc]  # its stub is wrong
            raise ValueError(f"{self._dataset.name!r} is damaged: {error}") from error
        if not stream.eof or len(data) != self._size:  # the checksum comes at the end
            raise ValueError(f"{self._dataset.name!r} is damaged: a chunk has the wrong length")
        return np.ndarray(self._shape, np.uint8, data)
