"""The innermost loops of matrix products, whose sums stay in vector registers.

Their arguments are byte addresses, and strides that count float32 numbers.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mylib.engine.cpu.kernels.vectors import Vectors, as_codegen

_I64 = ir.IntType(64)
#: Writes the instructions of a tile, given a `Vectors`, the vectors in a row and the arguments.
_Writer = Callable[..., None]


def product_tile(width: int, rows: int, most_vectors: int) -> Any:
    """`out = max(a @ x + bias, floor)` for `rows` rows and a few vectors."""

    def write(ops: Vectors, vectors: int, *given: Any) -> None:
        a, a_row, a_column, x, out, stride, depth, bias, bias_step, floor = given
        starts = [ops.repeated(bias, ops.index((bias_step, r))) for r in range(rows)]
        sums = ops.sums([[start] * vectors for start in starts])
        ahead, ahead_step = ops.next_tile(a_row, a_column, rows)
        with ops.loop(depth) as k:
            ops.prefetch(a, ops.index((ahead, 1), (k.index, ahead_step)))
            places = [(a, ops.index((k.index, a_column), (a_row, r))) for r in range(rows)]
            ops.add_products(sums, places, ops.row(x, ops.index((k.index, stride)), vectors))
        ops.store_rows(sums, out, stride, ops.spread(floor))

    @intrinsic
    def tile(_: Any, vectors, a, a_row, a_column, x, out, stride, depth, bias, bias_step, floor):  # type: ignore[no-untyped-def]
        signature = types.void(*[types.int64] * 10, types.float32)
        return signature, _for_each_size(write, width, most_vectors)

    return tile


def window_tile(width: int, rows: int) -> Any:
    """`out = relu(windows @ weight + bias)`. A window joins the rows of `x` in `sources`."""

    def write(ops: Vectors, vectors: int, *given: Any) -> None:
        x, inputs, sources, taps, weight, bias, out, outputs = given
        sums = ops.sums([ops.row(bias, _I64(0), vectors)] * rows)
        with ops.loop(taps) as tap:
            picked = [
                ops.integer(sources, ops.index((taps, r), (tap.index, 1))) for r in range(rows)
            ]
            starts = [ops.moved(x, ops.index((row, inputs))) for row in picked]
            first = ops.moved(weight, ops.index((ops.index((tap.index, inputs)), outputs)))
            with ops.loop(inputs) as k:
                line = ops.row(first, ops.index((k.index, outputs)), vectors)
                ops.add_products(sums, [(start, k.index) for start in starts], line)
        ops.store_rows(sums, out, outputs, ops.zero)

    @intrinsic
    def tile(_: Any, vectors, x, inputs, sources, taps, weight, bias, out, outputs):  # type: ignore[no-untyped-def]
        return types.void(*[types.int64] * 9), _for_each_size(write, width, 2)

    return tile


def window_weight_tile(width: int, rows: int) -> Any:
    """`out += windows.T @ grad` over `count` windows, for `rows` inputs of one tap."""

    def write(ops: Vectors, vectors: int, *given: Any) -> None:
        x, inputs, sources, taps, count, grad, out, outputs = given
        sums = ops.sums([ops.row(out, ops.index((outputs, r)), vectors) for r in range(rows)])
        with ops.loop(count) as n:
            picked = ops.integer(sources, ops.index((n.index, taps)))
            start = ops.moved(x, ops.index((picked, inputs)))
            line = ops.row(grad, ops.index((n.index, outputs)), vectors)
            ops.add_products(sums, [(start, _I64(r)) for r in range(rows)], line)
        ops.store_rows(sums, out, outputs)

    @intrinsic
    def tile(_: Any, vectors, x, inputs, sources, taps, count, grad, out, outputs):  # type: ignore[no-untyped-def]
        return types.void(*[types.int64] * 9), _for_each_size(write, width, 2)

    return tile


def window_input_tile(width: int, rows: int) -> Any:
    """Adds `grad @ weight` for one tap to the rows of `below` in `sources`, which may repeat."""

    def write(ops: Vectors, vectors: int, *given: Any) -> None:
        below, inputs, sources, taps, weight, grad, outputs = given
        sums = ops.sums([[ops.zero] * vectors] * rows)
        starts = [ops.moved(grad, ops.index((outputs, r))) for r in range(rows)]
        with ops.loop(outputs) as k:
            line = ops.row(weight, ops.index((k.index, inputs)), vectors)
            ops.add_products(sums, [(start, k.index) for start in starts], line)
        for r, row in enumerate(sums):
            picked = ops.integer(sources, ops.index((taps, r)))
            for v, total in enumerate(row):
                ops.add_to(below, ops.index((picked, inputs), (v, width)), total)

    @intrinsic
    def tile(_: Any, vectors, below, inputs, sources, taps, weight, grad, outputs):  # type: ignore[no-untyped-def]
        return types.void(*[types.int64] * 8), _for_each_size(write, width, 2)

    return tile


def dot_tile(width: int, rows: int) -> Any:
    """`out = left @ right.T` for `rows` rows of the one and four of the other."""

    def generate(builder: Any, left: Any, right: Any, length: Any, out: Any, stride: Any) -> None:
        ops = Vectors(builder, width)
        (sums,) = ops.sums([[ops.zero] * 4 * rows])
        with cgutils.for_range(builder, builder.sdiv(length, _I64(width))) as loop:
            rights = [
                ops.load(right, ops.index((length, c), (loop.index, width))) for c in range(4)
            ]
            for r in range(rows):
                vector = ops.load(left, ops.index((length, r), (loop.index, width)))
                for total, other in zip(sums[4 * r :], rights):
                    ops.add_product(total, vector, other)
        # Adding neighbours again and again leaves each vector's sum in one lane, in order.
        totals = list(map(builder.load, sums))
        for _ in range(width.bit_length() - 1):
            totals = [
                builder.fadd(*(ops.lanes(a, b, range(odd, 2 * width, 2)) for odd in (0, 1)))
                for a, b in zip(totals[::2], totals[1::2])
            ]
        for r in range(rows):
            total, first = totals[4 * r // width], 4 * r % width
            ops.store(ops.lanes(total, total, range(first, first + 4)), out, ops.index((stride, r)))

    @intrinsic
    def tile(_: Any, left: Any, right: Any, length: Any, out: Any, stride: Any) -> Any:
        return types.void(*[types.int64] * 5), as_codegen(generate)

    return tile


def _for_each_size(write: _Writer, width: int, most_vectors: int) -> Callable[..., Any]:
    """The tile's first argument says how many vectors each of its rows has."""

    def generate(builder: Any, count: Any, *given: Any) -> None:
        for vectors in range(1, most_vectors + 1):
            with builder.if_then(builder.icmp_signed("==", count, _I64(vectors))):
                write(Vectors(builder, width), vectors, *given)

    return as_codegen(generate)
