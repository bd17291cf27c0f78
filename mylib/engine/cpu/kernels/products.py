"""The three matrix products of a linear layer."""

from functools import cache
from typing import NamedTuple

import numpy as np

from mylib.engine.cpu.kernels.calling import Array, F, Kernel
from mylib.engine.cpu.kernels.machine import one_at_a_time
from mylib.engine.cpu.kernels.tiles import dot_tile, product_tile

_TALL, _MOST_STRIPED = 6, 512
_FLOATS_IN_CACHE = 6144  # half of the smallest first-level cache that is usual


class Products(NamedTuple):
    product: Kernel
    weight_gradient: Kernel


@cache
def products(width: int) -> Products:
    """For vectors of `width` numbers."""
    has_32_registers = width != 8
    wide, rows = (4, 4) if has_32_registers else (2, 2)
    tall_tile, row_tile = product_tile(width, _TALL, wide), product_tile(width, 1, wide)
    dots = dot_tile(width, rows)

    def product(
        weight: Array, a_row: int, a_column: int, x: Array, bias: Array, floor: float, out: Array
    ) -> None:
        """out [M, B] = max(a [M, K] @ x [K, B] + bias, floor). `bias` has M numbers or one.

        `a` starts where the flat `weight` does, and has the strides `a_row` and `a_column`.
        """
        (count, lanes), depth = out.shape, len(x)
        bias_step, height = int(len(bias) > 1), _TALL if count >= _TALL else 1
        block = (
            height if lanes > _MOST_STRIPED and depth <= 64 else count
        )  # long rows are written in order
        for top in range(0, count, block):
            for lane in range(0, lanes, wide * width):
                vectors, given = min(wide, (lanes - lane) // width), x.ctypes.data + 4 * lane
                for first in range(top, min(top + block, count), height):
                    m = min(first, count - height)  # the last tile overlaps the one before it
                    a, b = weight.ctypes.data + 4 * m * a_row, bias.ctypes.data + 4 * m * bias_step
                    to, least = out.ctypes.data + 4 * (m * lanes + lane), F(floor)
                    if height == 1:
                        row_tile(vectors, a, 0, a_column, given, to, lanes, depth, b, 0, least)
                    else:
                        tall_tile(
                            vectors,
                            a,
                            a_row,
                            a_column,
                            given,
                            to,
                            lanes,
                            depth,
                            b,
                            bias_step,
                            least,
                        )

    def weight_gradient(grad: Array, x: Array, of_weight: Array, of_bias: Array) -> None:
        """of_weight [M, K] = grad [M, B] @ x.T, and of_bias [M] is each row's sum."""
        (count, lanes), depth = grad.shape, len(x)
        for m in range(count):
            total = F(0)
            for lane in range(lanes):
                total += grad[m, lane]
            of_bias[m] = total
        if count < rows or depth < 4:
            for m, k in np.ndindex(count, depth):
                total = F(0)
                for lane in range(lanes):
                    total += grad[m, lane] * x[k, lane]
                of_weight[m, k] = total
            return
        block = max(4, _FLOATS_IN_CACHE // lanes // 4 * 4)
        for start in range(0, depth, block):
            for first in range(0, count, rows):
                m = min(first, count - rows)
                for column in range(start, min(start + block, depth), 4):
                    k = min(column, depth - 4)
                    left, right = grad.ctypes.data + 4 * m * lanes, x.ctypes.data + 4 * k * lanes
                    dots(left, right, lanes, of_weight.ctypes.data + 4 * (m * depth + k), depth)

    product.__name__, weight_gradient.__name__ = f"product{width}", f"weight_gradient{width}"
    return Products(product, weight_gradient)


def transpose(x: Array, out: Array) -> None:
    """x [K, B] -> out [B, K], for a K that is a multiple of 16."""
    for first in range(0, len(x), 16):
        for lane in range(x.shape[1]):
            for k in range(first, first + 16):
                out[lane, np.uint64(k)] = x[np.uint64(k), lane]
                one_at_a_time()
