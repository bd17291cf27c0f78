"""A sequence of kernel calls that is recorded once, in Python, and then played by compiled code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mylib.engine.cpu import threads
from mylib.engine.cpu.kernels import calling, elementwise, optimizers, playing
from mylib.engine.cpu.kernels.calling import Array, Kernel
from mylib.engine.cpu.kernels.convolutions import convolving
from mylib.engine.cpu.kernels.machine import WIDTH
from mylib.engine.cpu.kernels.products import products

MOST_TURNS = 64  # in one play
_CACHE_LINE = 64
MOST_PARTS = 8
_LEAST_ELEMENTS = 2**15  # in a part, or it is not worth another thread's while
_Part = TypeVar("_Part")


class _Call(NamedTuple):
    kernel: Kernel | None  # or None for the head of a strand
    args: list[Any]
    halt: Callable[[], Exception | None] | None = None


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
        self.convolving = convolving(width)
        self._calls: list[_Call] = []
        self._most_strands, self._board = 1, threads.new_board()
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
        self._calls.append(_Call(kernel, list(args), halt))

    def copy(self, target: Array, source: Array) -> None:
        self.call(elementwise.follow, target.reshape(-1), source.reshape(-1), 1.0)

    def clear(self, target: Array) -> None:
        self.call(elementwise.clear, target.reshape(-1))

    def together(self, parts: Sequence[_Part]) -> Iterator[_Part]:
        """The calls recorded for one of `parts` may run beside those for any other.

        They must not halt, nor take or release a matrix.
        """
        if len(parts) == 1:
            yield parts[0]
            return
        self._most_strands = max(self._most_strands, len(parts))
        for number, part in enumerate(parts):
            self._calls.append(head := _Call(None, []))
            first = len(self._calls)
            yield part
            head.args.extend([len(self._calls) - first, len(parts) - number])

    def in_parts(
        self, count: int, least: float = _LEAST_ELEMENTS, step: int = 16
    ) -> Iterator[slice]:
        """`together`, for equal parts of `range(count)` that start at multiples of `step`.

        They do not depend on the threads, so that no result does.
        """
        parts = 1
        while parts < MOST_PARTS and count >= 2 * parts * max(least, 2 * step):
            parts *= 2
        starts = [round(count * k / parts / step) * step for k in range(parts)]
        return self.together([slice(*ends) for ends in pairwise([*starts, count])])

    @contextmanager
    def every(self, period: int) -> Iterator[None]:
        """The calls within the block are made in one of this many turns."""
        self.call(optimizers.skip_unless_due, self.clock, period, 0)
        first = len(self._calls)
        yield
        self._calls[first - 1].args[2] = len(self._calls) - first

    def play(self, turns: int = 1) -> bool:
        """Says whether all were made. `clock[0]` then has how many were."""
        if self._program is None:
            self._program, self._play = self._link(), playing.player()
        try:
            if self._most_strands > 1:
                threads.call_assistants(self._program, self._board, self._most_strands)
            place = self._play(self._program, self._board, self.clock, turns)
        finally:
            self._board[playing.PLAY] += 1
        if place == len(self._calls):
            return True
        kernel, _, halt = self._calls[place]
        assert kernel is not None
        if error := halt() if halt else RuntimeError(f"the kernel {kernel.__name__} failed"):
            raise error
        return False

    def _link(self) -> Array:
        """The program, as `playing` describes it."""
        words: list[Any] = []
        calls = []
        for kernel, args, _ in self._calls:
            if kernel is None:
                calls.append((0, *args))
                continue
            code = calling.compiled(kernel, tuple(map(_kind, args)), self._checks_bounds)
            calls.append((code.address, 8 * len(words), 0))
            for one in args:
                if isinstance(one, np.ndarray):
                    words += [one.ctypes.data, *one.shape]
                else:
                    words.append(np.float64(one).view(np.int64) if isinstance(one, float) else one)
        self._words = np.array(words, np.int64)
        program = np.array(calls, np.int64)
        program[program[:, 0] != 0, 1] += self._words.ctypes.data
        return program


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    room = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + size].view(dtype).reshape(shape)


def in_memory(array: Array) -> Array:
    """A flat view of an array without gaps, whatever the order of its axes."""
    return array.ravel("K")


def _kind(argument: Any) -> calling.Kind:
    if not isinstance(argument, np.ndarray):
        return "float64" if isinstance(argument, float) else "int64", -1
    return "uint8" if argument.dtype == bool else argument.dtype.name, argument.ndim
