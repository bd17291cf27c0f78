"""The few things that Numba cannot say in Python: vectors, raw calls and the FPU's flags."""

import platform
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

_FEATURES = binding.get_host_cpu_features()
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
#: The float32 numbers in one of this machine's vectors.
WIDTH = 16 if _FEATURES.get("avx512f") else 8 if _FEATURES.get("avx") else 4
_FLUSH_DENORMALS = 0x8040  # which take a hundred times as long as other numbers
_F32, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)


def product_tile(width: int, rows: int, most_vectors: int) -> Any:
    """`out = max(a @ x + bias, floor)` for `rows` rows and a few vectors, all held in registers."""

    def generate(builder: Any, count: Any, *given: Any) -> None:
        a, a_row, a_column, x, out, stride, depth, bias, bias_step, floor = given
        ops = _Vectors(builder, width)

        def of_size(vectors: int) -> None:
            starts = [ops.repeated(bias, ops.index((bias_step, r))) for r in range(rows)]
            sums = [
                [cgutils.alloca_once(builder, ops.kind) for _ in range(vectors)] for _ in starts
            ]
            for start, row in zip(starts, sums):
                for total in row:
                    builder.store(start, total)
            with cgutils.for_range(builder, depth) as loop:
                xs = [
                    ops.load(x, ops.index((loop.index, stride), (v, width))) for v in range(vectors)
                ]
                for r, row in enumerate(sums):
                    weight = ops.repeated(a, ops.index((loop.index, a_column), (a_row, r)))
                    for vector, total in zip(xs, row):
                        ops.add_product(total, weight, vector)
            least = ops.spread(floor)
            for r, row in enumerate(sums):
                for v, total in enumerate(map(builder.load, row)):
                    kept = builder.select(builder.fcmp_ordered("<", total, least), least, total)
                    ops.store(kept, out, ops.index((stride, r), (v, width)))

        for vectors in range(1, most_vectors + 1):
            with builder.if_then(builder.icmp_signed("==", count, _I64(vectors))):
                of_size(vectors)

    @intrinsic
    def tile(_: Any, vectors, a, a_row, a_column, x, out, stride, depth, bias, bias_step, floor):  # type: ignore[no-untyped-def]
        return types.void(*[types.int64] * 10, types.float32), _as_codegen(generate)

    return tile


def dot_tile(width: int, rows: int) -> Any:
    """`out = left @ right.T` for `rows` rows of the one and four of the other."""

    def generate(builder: Any, left: Any, right: Any, length: Any, out: Any, stride: Any) -> None:
        ops = _Vectors(builder, width)
        zero = ir.Constant(ops.kind, None)
        sums = [cgutils.alloca_once_value(builder, zero) for _ in range(4 * rows)]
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
        return types.void(*[types.int64] * 5), _as_codegen(generate)

    return tile


def argument_reader(kinds: tuple[Any, ...]) -> Any:
    """Reads a kernel's arguments from words: a number takes one, an array its address and shape."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = (builder.load(builder.gep(args[0], [_I64(k)])) for k in range(4 * len(kinds) + 4))
        values = []
        for kind in kinds:
            if not isinstance(kind, types.Array):
                values.append(builder.bitcast(next(words), context.get_value_type(kind)))
                continue
            array, size = context.make_array(kind)(context, builder), kind.dtype.bitwidth // 8
            data = builder.inttoptr(next(words), array.data.type)
            shape, strides = [next(words) for _ in range(kind.ndim)], [_I64(size)]
            for side in shape[:0:-1]:
                strides.insert(0, builder.mul(strides[0], side))
            populate_array(array, data, shape, strides, _I64(size), meminfo=None)
            values.append(array._getvalue())  # noqa: SLF001
        return context.make_tuple(builder, signature.return_type, values)

    @intrinsic
    def read(_: Any, words: Any) -> Any:
        return types.Tuple(kinds)(words), codegen

    return read


@intrinsic
def call_at(_: Any, function: Any, words: Any) -> Any:
    """Call the kernel at one address, with the words at another."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_I64, [_I64.as_pointer()])
        target = builder.inttoptr(args[0], kind.as_pointer())
        return builder.call(target, [builder.inttoptr(args[1], _I64.as_pointer())])

    return types.int64(types.int64, types.int64), codegen


@intrinsic
def swap_float_flags(_: Any, flags: Any) -> Any:
    """Set this thread's flags or, given -1, flush denormals. Gives the flags from before."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not _IS_X86:  # where denormals are not slow
            return _I64(0)
        slot = cgutils.alloca_once(builder, _I32)
        pointer = builder.bitcast(slot, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        get, put = (
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{name}mxcsr")
            for name in ("st", "ld")
        )
        builder.call(get, [pointer])
        before, flushes = builder.load(slot), builder.icmp_signed("<", args[0], _I64(0))
        flushing = builder.or_(before, _I32(_FLUSH_DENORMALS))
        builder.store(builder.select(flushes, flushing, builder.trunc(args[0], _I32)), slot)
        builder.call(put, [pointer])
        return builder.zext(before, _I64)

    return types.int64(types.int64), codegen


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Any:
    """For a float32 that holds a whole number from -126 to 127."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.add(builder.fptosi(args[0], _I32), _I32(127))
        return builder.bitcast(builder.shl(biased, _I32(23)), _F32)

    return types.float32(types.float32), codegen


def _as_codegen(generate: Callable[..., None]) -> Callable[..., Any]:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        generate(builder, *args)
        return context.get_dummy_value()

    return codegen


class _Vectors:
    """Writes LLVM's instructions for vectors of float32, at byte addresses plus indices."""

    def __init__(self, builder: Any, width: int) -> None:
        self._builder, self._width, self.kind = builder, width, ir.VectorType(_F32, width)
        signature = ir.FunctionType(self.kind, [self.kind] * 3)
        name = f"llvm.fmuladd.v{width}f32"
        self._multiply_add = cgutils.get_or_insert_function(builder.module, signature, name)

    def index(self, *products: tuple[Any, Any]) -> Any:
        total = _I64(0)
        for pair in products:
            first, second = (_I64(one) if isinstance(one, int) else one for one in pair)
            total = self._builder.add(total, self._builder.mul(first, second))
        return total

    def load(self, address: Any, index: Any) -> Any:
        return self._builder.load(self._at(address, index, self.kind), align=4)

    def store(self, vector: Any, address: Any, index: Any) -> None:
        self._builder.store(vector, self._at(address, index, vector.type), align=4)

    def repeated(self, address: Any, index: Any) -> Any:
        return self.spread(self._builder.load(self._at(address, index, _F32)))

    def spread(self, number: Any) -> Any:
        first = self._builder.insert_element(ir.Constant(self.kind, None), number, _I32(0))
        return self.lanes(first, first, [0] * self._width)

    def lanes(self, first: Any, second: Any, which: Any) -> Any:
        mask = ir.Constant(ir.VectorType(_I32, len(which)), list(which))
        return self._builder.shuffle_vector(first, second, mask)

    def add_product(self, total: Any, first: Any, second: Any) -> None:
        result = self._builder.call(self._multiply_add, [first, second, self._builder.load(total)])
        self._builder.store(result, total)

    def _at(self, address: Any, index: Any, kind: Any) -> Any:
        place = self._builder.gep(self._builder.inttoptr(address, _F32.as_pointer()), [index])
        return self._builder.bitcast(place, kind.as_pointer())
