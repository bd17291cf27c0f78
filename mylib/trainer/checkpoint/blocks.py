"""A buffer's large arrays, kept beside the checkpoints so that each save writes only what changed.

An array is cut into blocks of rows. A save appends the blocks that differ from the last save's to
a new file, `rows-NUMBER.bin`, and its checkpoint lists where every block is. Changes are found by
checksum, so it does not matter who made them, and the buffer does no bookkeeping.
"""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import torch
from zlib_ng import zlib_ng

from mylib.core import objects
from mylib.core.errors import UsageError, require_keys
from mylib.core.files import atomic_path
from mylib.core.resources import require_memory
from mylib.data.buffer.checkpointing import LargeArray

BLOCK_BYTES = 2**18

_OBJECTS_PER_BLOCK = 256
_PROBE_BYTES = 2**13
# The columns of a table, which has a row for each block. File 0 means that the block is unused.
_FILE, _OFFSET, _LENGTH, _IS_COMPRESSED, _CHECKSUM = range(5)


@dataclass
class Listing:
    """Where the blocks of one array are."""

    shape: tuple[int, ...]
    dtype: np.dtype
    rows_per_block: int
    table: np.ndarray
    objects: np.ndarray | None = None  # the saved ones, kept alive so that addresses compare

    def to_plain(self) -> dict[str, Any]:
        layout = {"shape": self.shape, "dtype": self.dtype.str, "rows": self.rows_per_block}
        return layout | {"table": torch.from_numpy(self.table)}

    @classmethod
    def from_plain(cls, saved: dict[str, Any]) -> Self:
        require_keys(saved, ("shape", "dtype", "rows", "table"), "the checkpoint's list of blocks")
        table = np.array(saved["table"].numpy())
        return cls(saved["shape"], np.dtype(saved["dtype"]), saved["rows"], table)

    def parts(self) -> Iterator[tuple[slice, np.ndarray]]:
        for number, entry in enumerate(self.table):
            yield slice(number * self.rows_per_block, (number + 1) * self.rows_per_block), entry


class BlockStore:
    """`listings` describes the arrays of the last checkpoint that was written or read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.listings: dict[str, Listing] = {}

    def write(self, number: int, arrays: dict[str, LargeArray]) -> dict[str, Listing]:
        """Make the result `listings` once a checkpoint that refers to it is on the disk."""
        if not arrays:
            return {}
        reusable = self._files_worth_keeping()
        with atomic_path(self._path(number)) as partial, partial.open("wb") as file:
            return {
                name: _append(file, number, array, self.listings.get(name), reusable)
                for name, array in arrays.items()
            }

    def read(self, saved: dict[str, dict[str, Any]]) -> dict[str, np.ndarray]:
        self.listings = {name: Listing.from_plain(one) for name, one in saved.items()}
        return {name: self._read_array(listing) for name, listing in self.listings.items()}

    def prune(self, wanted: set[int]) -> None:
        for file in {*self._folder.glob("rows-[0-9]*.bin")} - set(map(self._path, wanted)):
            file.unlink(missing_ok=True)

    def _read_array(self, listing: Listing) -> np.ndarray:
        size = int(np.prod(listing.shape, dtype=float)) * listing.dtype.itemsize
        require_memory(size, "The checkpoint's buffer")
        array = (np.empty if listing.dtype.hasobject else np.zeros)(listing.shape, listing.dtype)
        with ExitStack() as opened:
            file: BinaryIO = io.BytesIO()
            number = 0
            for rows, entry in sorted(listing.parts(), key=lambda part: part[1][_FILE]):
                try:
                    if entry[_FILE] != number:
                        opened.close()
                        number = int(entry[_FILE])
                        file = opened.enter_context(self._path(number).open("rb"))
                    if number:
                        _read_block(file, entry, array[rows])
                except (OSError, ValueError, zlib_ng.error) as error:  # type: ignore[misc]
                    raise UsageError(
                        f"{self._path(number)}, which holds saved rows, is missing or damaged. Put "
                        "it back, or move the last checkpoint away to resume from the one before."
                    ) from error
        listing.objects = array.copy() if listing.dtype.hasobject else None
        return array

    def _files_worth_keeping(self) -> set[int]:
        """A few unchanging blocks must not keep a large file alive: they are written again."""
        used: Counter[int] = Counter()
        for listing in self.listings.values():
            for number, length in listing.table[:, [_FILE, _LENGTH]].tolist():
                used[number] += length
        present = [number for number in used if self._path(number).exists()]
        return {one for one in present if 4 * used[one] >= self._path(one).stat().st_size}

    def _path(self, number: int) -> Path:
        return self._folder / f"rows-{number:06}.bin"


def files_used(saved: dict[str, dict[str, Any]]) -> set[int]:
    return {number for one in saved.values() for number in one["table"][:, _FILE].tolist()}


def _append(
    file: BinaryIO, number: int, large: LargeArray, last: Listing | None, reusable: set[int]
) -> Listing:
    array, holds_objects = large.values, large.values.dtype.hasobject
    items = _OBJECTS_PER_BLOCK if holds_objects else BLOCK_BYTES // array.itemsize
    rows_per_block = max(1, items // array[:1].size)
    is_used = np.logical_or.reduceat(large.held, np.arange(0, len(array), rows_per_block))
    table = np.zeros((len(is_used), _CHECKSUM + 1), np.int64)
    kept = array.copy() if holds_objects else None
    listing = Listing(array.shape, array.dtype, rows_per_block, table, kept)
    layout = (array.shape, array.dtype, rows_per_block)
    if last and (last.shape, last.dtype, last.rows_per_block) != layout:
        last = None
    for index, (rows, entry) in enumerate(listing.parts()):
        if not is_used[index]:
            continue
        if last and last.table[index, _FILE] in reusable and _is_saved(array, rows, last, index):
            entry[:] = last.table[index]
            continue
        block = array[rows]
        content = objects.encode(block.ravel().tolist()) if holds_objects else _bytes_of(block)
        is_compressed = _compresses_well(content)
        stored = zlib_ng.compress(content, 1) if is_compressed else content
        entry[:] = number, file.tell(), len(stored), is_compressed, zlib_ng.crc32(content)
        file.write(stored)
    return listing


def _is_saved(array: np.ndarray, rows: slice, last: Listing, index: int) -> bool:
    if last.objects is not None:  # the bytes of an array of objects are their addresses
        return array[rows].tobytes() == last.objects[rows].tobytes()
    return zlib_ng.crc32(_bytes_of(array[rows])) == last.table[index, _CHECKSUM]


def _compresses_well(content: bytes | memoryview) -> bool:
    """Compressing noise, such as most floats, takes far longer than writing it."""
    probe = content[:_PROBE_BYTES]
    return 2 * len(zlib_ng.compress(probe, 1)) < len(probe) and (
        len(zlib_ng.compress(content[-_PROBE_BYTES:], 1)) < len(probe) // 2
    )


def _read_block(file: BinaryIO, entry: np.ndarray, block: np.ndarray) -> None:
    file.seek(entry[_OFFSET])
    content = file.read(entry[_LENGTH])
    content = zlib_ng.decompress(content) if entry[_IS_COMPRESSED] else content
    if zlib_ng.crc32(content) != entry[_CHECKSUM]:
        raise ValueError("a checksum is wrong")
    if block.dtype.hasobject:
        block[:] = np.fromiter(objects.decode(content), object).reshape(block.shape)
    else:
        block[:] = np.frombuffer(content, block.dtype).reshape(block.shape)


def _bytes_of(block: np.ndarray) -> memoryview:
    return block.ravel().view(np.uint8).data
