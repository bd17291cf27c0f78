"""Recording a linear layer's matrix products, each in the way that suits its size."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from mylib.engine.cpu.kernels import layers, products
from mylib.engine.cpu.kernels.calling import Array
from mylib.engine.cpu.tape import Tape, aligned_zeros

_LEAST_PRODUCTS = 2**20  # in a part, or it is not worth another thread's while
_COST_OF_WRITING = 32  # a number, in products; it is most of a layer that has few inputs
_ROWS_STEP = 6  # those of a tile
_MOST_SHORT, _LEAST_TALL = 64, 96


def multiply(
    tape: Tape, a: Array, x: Array, out: Array, bias: Array | None = None, floor: float = -np.inf
) -> None:
    """out = max(a @ x + bias, floor), for a contiguous `a` or the transpose of one."""
    row, column = (stride // a.itemsize for stride in a.strides)
    row_cost = (len(x) + _COST_OF_WRITING) * x.shape[1]
    for part in tape.in_parts(len(out), _LEAST_PRODUCTS / row_cost, _ROWS_STEP):
        start = as_strided(a[part], (1,), (a.itemsize,))
        own = tape.zero if bias is None else bias[part]
        tape.call(tape.products.product, start, row, column, x, own, floor, out[part])


def weight_gradient(tape: Tape, grad: Array, x: Array, of_weight: Array, of_bias: Array) -> None:
    """of_weight = grad @ x.T, and of_bias is the sum of each row of `grad`."""
    if tape.lanes <= _MOST_SHORT and len(grad) >= _LEAST_TALL and len(x) % 16 == 0:
        # Short dot products spend most of their time adding up the lanes of their vectors.
        tape.call(products.transpose, x, by_sample := aligned_zeros(x.shape[::-1]))
        tape.call(layers.spread_backward, grad, of_bias)
        return multiply(tape, grad, by_sample, of_weight)
    for part in tape.in_parts(len(grad), _LEAST_PRODUCTS / x.size, 4):
        tape.call(tape.products.weight_gradient, grad[part], x, of_weight[part], of_bias[part])
