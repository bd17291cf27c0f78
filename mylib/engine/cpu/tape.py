"""A sequence of kernel calls that is recorded once, in Python, and then played by compiled code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mylib.engine.cpu.kernels import calling, elementwise, optimizers
from mylib.engine.cpu.kernels.calling import Array, Kernel
from mylib.engine.cpu.kernels.machine import WIDTH
from mylib.engine.cpu.kernels.products import products

MOST_TURNS = 64  # in one play
_CACHE_LINE = 64


class Tape:
    """For batches of `size` samples. It keeps alive every array whose address it holds.

    Attributes:
        lanes: the columns of each matrix: `size`, padded to a whole number of vectors.
        share: each column's weight in a plain mean.
        clock: the turns made in this play, and those made before it.
    """

    def __init__(self, size: int, width: int = WIDTH, checks_bounds: bool = False) -> None:
        self.size, self.lanes, self.products = size, -(-size // width) * width, products(width)
        self.clock, self.zero = np.zeros(2, np.int64), np.zeros(1, np.float32)
        self.share = self.row()
        self.share[:size] = 1 / size
        self._checks_bounds = checks_bounds
        self._calls: list[tuple[Kernel, list[Any], Callable[[], Exception | None] | None]] = []
        self._spare: list[Array] = []
        self._program: Array | None = None

    def row(self, dtype: Any = np.float32) -> Array:
        return aligned_zeros((self.lanes,), dtype)

    def kept(self, rows: int, dtype: Any = np.float32) -> Array:
        """A matrix whose padding stays 0 unless it is written."""
        return aligned_zeros((rows, self.lanes), dtype)

    def matrix(self, rows: int) -> Array:
        """One that must be written whole, as it may be one that was released."""
        for place, spare in reversed(list(enumerate(self._spare))):
            if len(spare) == rows:
                return self._spare.pop(place)
        return self.kept(rows)

    def release(self, *matrices: Array) -> None:
        """No later call reads these. Using them again keeps the work within the cache."""
        self._spare.extend(matrices)

    def call(
        self, kernel: Kernel, *args: Any, halt: Callable[[], Exception | None] | None = None
    ) -> None:
        """`halt` gives the error to raise if the kernel halts, or None to end the play quietly."""
        if not all(one.flags.c_contiguous for one in args if isinstance(one, np.ndarray)):
            raise ValueError(f"{kernel.__name__} was given an array with gaps")
        self._calls.append((kernel, list(args), halt))

    def copy(self, target: Array, source: Array) -> None:
        self.call(elementwise.follow, target.reshape(-1), source.reshape(-1), 1.0)

    def clear(self, target: Array) -> None:
        self.copy(target, np.zeros_like(target))

    @contextmanager
    def every(self, period: int) -> Iterator[None]:
        """The calls within the block are made in one of this many turns."""
        self.call(optimizers.skip_unless_due, self.clock, period, 0)
        first = len(self._calls)
        yield
        self._calls[first - 1][1][2] = len(self._calls) - first

    def play(self, turns: int = 1) -> bool:
        """Says whether all were made. `clock[0]` then has how many were."""
        if self._program is None:
            self._program, self._play = self._link(), calling.player()
        if (place := self._play(self._program, self.clock, turns)) == len(self._calls):
            return True
        kernel, _, halt = self._calls[place]
        if error := halt() if halt else RuntimeError(f"the kernel {kernel.__name__} failed"):
            raise error
        return False

    def _link(self) -> Array:
        """Each call's code, and the address of its arguments."""
        words: list[Any] = []
        calls = []
        for kernel, args, _ in self._calls:
            code = calling.compiled(kernel, tuple(map(_kind, args)), self._checks_bounds)
            calls.append((code.address, 8 * len(words)))
            for one in args:
                if isinstance(one, np.ndarray):
                    words += [one.ctypes.data, *one.shape]
                else:
                    words.append(np.float64(one).view(np.int64) if isinstance(one, float) else one)
        self._words = np.array(words, np.int64)
        return np.array(calls, np.int64) + np.array([0, self._words.ctypes.data])


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    room = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + size].view(dtype).reshape(shape)


def _kind(argument: Any) -> calling.Kind:
    if not isinstance(argument, np.ndarray):
        return "float64" if isinstance(argument, float) else "int64", -1
    return "uint8" if argument.dtype == bool else argument.dtype.name, argument.ndim
