"""The three matrix products of a linear layer."""

from functools import cache
from typing import NamedTuple

import numpy as np

from mylib.engine.cpu.kernels.calling import Array, F, Kernel
from mylib.engine.cpu.kernels.machine import dot_tile, product_tile

_TALL = 6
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
        weight: Array, transposed: int, x: Array, bias: Array, floor: float, out: Array
    ) -> None:
        """out [M, B] = max(weight [M, K] @ x [K, B] + bias, floor). `bias` has M numbers or one."""
        (count, lanes), depth = out.shape, len(x)
        a_row, a_column = (1, count) if transposed else (depth, 1)
        bias_step, height = int(len(bias) > 1), _TALL if count >= _TALL else 1
        for lane in range(0, lanes, wide * width):
            vectors, given = min(wide, (lanes - lane) // width), x.ctypes.data + 4 * lane
            for first in range(0, count, height):
                m = min(first, count - height)  # the last tile overlaps the one before it
                a, b = weight.ctypes.data + 4 * m * a_row, bias.ctypes.data + 4 * m * bias_step
                to, least = out.ctypes.data + 4 * (m * lanes + lane), F(floor)
                if height == 1:
                    row_tile(vectors, a, 0, a_column, given, to, lanes, depth, b, 0, least)
                else:
                    tall_tile(
                        vectors, a, a_row, a_column, given, to, lanes, depth, b, bias_step, least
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
