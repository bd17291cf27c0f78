"""What Numba cannot say in Python: raw calls and addresses, atomics and the FPU's flags."""

import platform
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


@intrinsic
def words_at(_: Any, address: Any) -> Any:
    """A pointer to 32-bit words, which can be indexed."""
    kind = types.CPointer(types.uint32)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(kind))

    return kind(types.int64), codegen


@intrinsic
def shared_value(_: Any, address: Any) -> Any:
    """The int64 there, after which all that its writer wrote before it can be seen."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], _I64.as_pointer()), "seq_cst", 8)

    return types.int64(types.int64), codegen


@intrinsic
def swap_if(_: Any, address: Any, expected: Any, new: Any) -> Any:
    """In one step, replace the int64 there if it is as expected. Says whether it was."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], _I64.as_pointer())
        return builder.extract_value(builder.cmpxchg(pointer, args[1], args[2], "seq_cst"), 1)

    return types.boolean(*[types.int64] * 3), codegen


@intrinsic
def count_down(_: Any, address: Any) -> Any:
    """In one step, take 1 from the int64 there."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], _I64.as_pointer())
        return builder.atomic_rmw("sub", pointer, _I64(1), "seq_cst")

    return types.int64(types.int64), codegen


@intrinsic
def one_at_a_time(_: Any) -> Any:
    """Keeps the loop around it scalar. A vector's gathers and scatters are several times slower."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        return context.get_dummy_value()

    return types.void(), codegen
