"""Writing LLVM's vector instructions, which Numba has no way to ask for."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

_F32, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)


def as_codegen(generate: Callable[..., None]) -> Callable[..., Any]:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        generate(builder, *args)
        return context.get_dummy_value()

    return codegen


class Vectors:
    """Writes LLVM's instructions for vectors of float32, at byte addresses plus indices."""

    def __init__(self, builder: Any, width: int) -> None:
        self._builder, self._width, self.kind = builder, width, ir.VectorType(_F32, width)
        signature = ir.FunctionType(self.kind, [self.kind] * 3)
        name = f"llvm.fmuladd.v{width}f32"
        self._multiply_add = cgutils.get_or_insert_function(builder.module, signature, name)
        self.zero = ir.Constant(self.kind, None)

    def loop(self, count: Any) -> Any:
        return cgutils.for_range(self._builder, count)

    def sums(self, starts: list[list[Any]]) -> list[list[Any]]:
        return [[cgutils.alloca_once_value(self._builder, one) for one in row] for row in starts]

    def add_products(self, sums: list[list[Any]], places: list[Any], line: list[Any]) -> None:
        """To each row of `sums`, the vectors of `line` times the number at that row's place."""
        for row, place in zip(sums, places):
            number = self.repeated(*place)
            for total, vector in zip(row, line):
                self.add_product(total, number, vector)

    def store_rows(self, sums: list[list[Any]], out: Any, stride: Any, least: Any = None) -> None:
        builder = self._builder
        for r, row in enumerate(sums):
            for v, total in enumerate(map(builder.load, row)):
                if least is not None:
                    total = builder.select(builder.fcmp_ordered("<", total, least), least, total)
                self.store(total, out, self.index((stride, r), (v, self._width)))

    def add_to(self, address: Any, index: Any, total: Any) -> None:
        builder = self._builder
        self.store(builder.fadd(self.load(address, index), builder.load(total)), address, index)

    def row(self, address: Any, index: Any, vectors: int) -> list[Any]:
        return [
            self.load(address, self.index((index, 1), (v, self._width))) for v in range(vectors)
        ]

    def next_tile(self, a_row: Any, a_column: Any, rows: int) -> tuple[Any, Any]:
        """Where a later tile's numbers start, and the step that passes them all in one loop."""
        builder = self._builder
        is_flat = builder.icmp_signed("==", a_column, _I64(1))
        start = builder.select(is_flat, self.index((a_row, rows)), _I64(32))
        return start, builder.select(is_flat, _I64(rows), a_column)

    def prefetch(self, address: Any, index: Any) -> None:
        """Into the second-level cache. No address can make it fail."""
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        fetch = cgutils.get_or_insert_function(self._builder.module, kind, "llvm.prefetch.p0")
        self._builder.call(fetch, [self._at(address, index, ir.IntType(8)), *map(_I32, (0, 2, 1))])

    def integer(self, address: Any, index: Any) -> Any:
        """From an array of int32."""
        return self._builder.sext(self._builder.load(self._at(address, index, _I32)), _I64)

    def moved(self, address: Any, index: Any) -> Any:
        return self.index((address, 1), (index, 4))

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
        first = self._builder.insert_element(self.zero, number, _I32(0))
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
