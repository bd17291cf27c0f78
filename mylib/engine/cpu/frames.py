"""From stacks of frames, wherever they are kept, to the patches that a first convolution takes.

Most of a screen is scenery that all the stacks of a batch share. It is found anew for each batch,
and goes through the convolutions once. Each stack then costs only what differs from it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mylib.data.store.compact import RingColumns
from mylib.engine.cpu.kernels import convolutions, frames
from mylib.engine.cpu.kernels.calling import Array
from mylib.engine.cpu.tape import Tape, aligned_zeros
from mylib.engine.cpu.watch import Declined
from mylib.net.layers.foreground import PATCH

_MOST_IN_A_BAND, _FEWEST_BANDS = 16, 4


@dataclass(frozen=True, eq=False)
class Background:
    pixels: Array  # [h, w]


class Frames(NamedTuple):
    """A network's input of `(frames - background) * scale`."""

    scale: float = 1.0
    background: Background | None = None
    shape: tuple[int, ...] | None = None  # if an encoder insists on one


class InRings(NamedTuple):
    """In place of a column of observations, a buffer's rows that keep each frame once."""

    data: RingColumns
    is_next: bool


class Band(NamedTuple):
    """A feature map of the samples from `first` on, which is one thread's work at a time.

    Row 0 of `vectors` is zeros, for padding. The next H × W are the scenery's, and those from
    `span[0]` to `span[1]` are the band's own. The scenery is itself a band, of one sample.
    """

    first: int
    places: Array  # [S, H, W], each cell's row
    span: Array
    vectors: Array  # [rows, channels]

    @classmethod
    def empty(cls, first: int, shape: tuple[int, ...], channels: int, is_scenery: bool) -> "Band":
        size, height, width = shape
        start = 1 + (0 if is_scenery else height * width)
        rows = start + size * height * width + convolutions.SPARE_ROWS
        places, span = np.zeros(shape, np.int32), np.array([start, start])
        return cls(first, places, span, aligned_zeros((rows, channels)))

    def shared(self, rows: Array) -> Array:
        """The scenery's part of `vectors` or of their gradient, flat."""
        return rows[1 : 1 + self.places[0].size].ravel()


class Patches(NamedTuple):
    """A map with a cell for each 4 × 4 pixels, whose channels are those of each frame in turn."""

    scenery: Band
    bands: list[Band]


def patches(tape: Tape, wanted: Frames, column: Any, rows: Array, count: Array) -> Patches:
    """Of the `rows` of `column`, of which only the first `count[0]` matter."""
    shape, addresses = (_in_rings if isinstance(column, InRings) else _whole)(tape, column, rows)
    depth, height, width = shape
    behind = (
        np.zeros(shape[1:], np.float32) if wanted.background is None else wanted.background.pixels
    )
    if (
        height % PATCH
        or width % PATCH
        or behind.shape != shape[1:]
        or wanted.shape not in (None, shape)
    ):
        raise Declined(f"there are no kernels for frames of the shape {shape}")
    grid, words = (height // PATCH, width // PATCH), height * width // PATCH
    order = np.arange(behind.size, dtype=np.int32).reshape(grid[0], PATCH, grid[1], PATCH)
    background, still = aligned_zeros((behind.size,)), aligned_zeros((words,), np.uint32)
    tape.call(convolutions.rearrange, behind.ravel(), order.swapaxes(1, 2).ravel(), background)
    tape.call(frames.vote, addresses, count, still, np.zeros(words, np.int32))

    def cut(addresses: Array, first: int, size: int, is_scenery: bool = False) -> Band:
        band = Band.empty(first, (size, *grid), depth * PATCH * PATCH, is_scenery)
        given = (addresses, first, count, still, background)
        tape.call(frames.cut_patches, *given, wanted.scale, band.places, band.span, band.vectors)
        return band

    scenery = cut(np.full((1, depth), still.ctypes.data), 0, 1, is_scenery=True)
    size = min(_MOST_IN_A_BAND, -(-tape.size // _FEWEST_BANDS))
    firsts = tape.together(range(0, tape.size, size))
    return Patches(scenery, [cut(addresses, one, min(size, tape.size - one)) for one in firsts])


def _whole(tape: Tape, column: Any, rows: Array) -> tuple[tuple[int, ...], Array]:
    count, depth = (column := _bytes(column, 4)).shape[:2]
    addresses = np.zeros((tape.size, depth), np.int64)
    stacks = column.reshape(count, depth, -1)
    tape.call(frames.locate_stacks, stacks, rows, addresses, halt=_missing)
    return column.shape[1:], addresses


def _in_rings(tape: Tape, column: InRings, rows: Array) -> tuple[tuple[int, ...], Array]:
    data, depth = column.data, column.data.stack_num
    frame = (stored := _bytes(data.columns["obs"], 3)).shape[1:]
    pixels, sides = stored[0].size, []
    for name, shape in (("obs_next", frame), ("lead_in", (depth - 1, *frame))):
        slots, pool = data.side_columns[name].arrays()
        pool = np.zeros((1, *shape), np.uint8) if pool is None else _bytes(pool, len(shape) + 1)
        if pool.shape[1:] != shape:
            raise Declined("the buffer's frames differ in shape")
        sides += [slots, pool.reshape(-1, pixels)]
    addresses = np.zeros((tape.size, depth), np.int64)
    rings = (stored.reshape(-1, pixels), data.done, data.rings.cursor, data.rings.length)
    kernel, is_next = frames.locate_in_rings, int(column.is_next)
    tape.call(kernel, *rings, *sides, rows, is_next, addresses, halt=_missing)
    return (depth, *frame), addresses


def _bytes(column: Any, axes: int) -> Array:
    is_plain = type(column) is np.ndarray and column.flags.c_contiguous and column.size
    if not (is_plain and column.dtype == np.uint8 and column.ndim == axes):
        raise Declined("the observations are not stacks of frames of bytes")
    return column


def _missing() -> Exception:
    return IndexError("a row's frames are not where its buffer says that they are")
