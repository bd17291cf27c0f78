"""Vector instructions on patches of 4 × 4 bytes. A line of a patch is one 32-bit word."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mylib.engine.cpu.kernels.vectors import Vectors, as_codegen

RUN = 16  # patches that are compared at once
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_WORDS, _FLAGS = ir.VectorType(_I32, RUN), ir.VectorType(ir.IntType(1), RUN)


@intrinsic
def differing(_: Any, first: Any, second: Any, stride: Any, among: Any) -> Any:
    """Of a run of patches at two addresses, those `among` that differ. Each is a bit.

    Lines are `stride` bytes apart. No other patch is read.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second, stride, among = args
        zero = total = ir.Constant(_WORDS, None)
        wanted = builder.bitcast(builder.trunc(among, ir.IntType(RUN)), _FLAGS)
        kind = ir.FunctionType(_WORDS, [_WORDS.as_pointer(), _I32, _FLAGS, _WORDS])
        load = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.masked.load.v{RUN}i32.p0"
        )
        for line in range(4):
            starts = (builder.add(one, builder.mul(stride, _I64(line))) for one in (first, second))
            pointers = (builder.inttoptr(one, _WORDS.as_pointer()) for one in starts)
            words = (builder.call(load, [one, _I32(1), wanted, zero]) for one in pointers)
            total = builder.or_(total, builder.xor(*words))
        flags = builder.icmp_unsigned("!=", total, zero)
        return builder.zext(builder.bitcast(flags, ir.IntType(RUN)), _I64)

    return types.int64(*[types.int64] * 4), codegen


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), codegen


@intrinsic
def patch_as_floats(_: Any, pixels: Any, stride: Any, behind: Any, scale: Any, out: Any) -> Any:
    """`out = (pixels - behind) * scale` for 4 × 4 bytes, whose lines are `stride` bytes apart."""

    def generate(builder: Any, pixels: Any, stride: Any, behind: Any, scale: Any, out: Any) -> None:
        ops, lines = Vectors(builder, 16), ir.Constant(ir.VectorType(_I32, 4), None)
        for line in range(4):
            address = builder.add(pixels, builder.mul(stride, _I64(line)))
            word = builder.load(builder.inttoptr(address, _I32.as_pointer()), align=1)
            lines = builder.insert_element(lines, word, _I32(line))
        grey = builder.uitofp(builder.bitcast(lines, ir.VectorType(ir.IntType(8), 16)), ops.kind)
        seen = builder.fsub(grey, ops.load(behind, _I64(0)))
        ops.store(builder.fmul(seen, ops.spread(scale)), out, _I64(0))

    return types.void(*[types.int64] * 3, types.float32, types.int64), as_codegen(generate)
