"""Convolutions with ReLU over feature maps whose cells are rows of a matrix. See `Band`.

Channels come in multiples of 16. A weight is packed as [taps × inputs, outputs].
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from mylib.engine.cpu.kernels.calling import Array, F, Kernel
from mylib.engine.cpu.kernels.machine import one_at_a_time
from mylib.engine.cpu.kernels.tiles import window_input_tile, window_tile, window_weight_tile

SPARE_ROWS = 8  # after a map's last, into which a tile may run
_ROWS_IN_CACHE = 48
_U = np.uint64  # an index that Numba need not check for a sign


class Convolving(NamedTuple):
    forward: Kernel
    weight_gradient: Kernel
    input_gradient: Kernel


@cache
def convolving(width: int) -> Convolving:
    """For vectors of `width` numbers."""
    rows, wide = 4 if width == 8 else SPARE_ROWS, 2 * width
    tile, weight_tile = window_tile(width, rows), window_weight_tile(width, rows)
    input_tile = window_input_tile(width, rows)

    def forward(
        x: Array, sources: Array, span: Array, weight: Array, bias: Array, out: Array
    ) -> None:
        inputs, taps, outputs = x.shape[1], sources.shape[1], out.shape[1]
        for row in range(span[0], span[1], rows):
            picks, line = sources.ctypes.data + 4 * row * taps, out.ctypes.data + 4 * row * outputs
            for o in range(0, outputs, wide):
                vectors, to = min(2, (outputs - o) // width), line + 4 * o
                w, b = weight.ctypes.data + 4 * o, bias.ctypes.data + 4 * o
                tile(vectors, x.ctypes.data, inputs, picks, taps, w, b, to, outputs)

    def weight_gradient(x: Array, sources: Array, span: Array, grad: Array, out: Array) -> None:
        """It adds to `out`."""
        inputs, taps, outputs = x.shape[1], sources.shape[1], grad.shape[1]
        for row in range(span[0], span[1], _ROWS_IN_CACHE):
            count = min(_ROWS_IN_CACHE, span[1] - row)
            for tap in range(taps):
                picks = sources.ctypes.data + 4 * (row * taps + tap)
                for i in range(0, inputs, rows):
                    for o in range(0, outputs, wide):
                        vectors, given = min(2, (outputs - o) // width), x.ctypes.data + 4 * i
                        g = grad.ctypes.data + 4 * (row * outputs + o)
                        to = out.ctypes.data + 4 * ((tap * inputs + i) * outputs + o)
                        weight_tile(vectors, given, inputs, picks, taps, count, g, to, outputs)

    def input_gradient(
        below: Array, sources: Array, span: Array, weight: Array, grad: Array
    ) -> None:
        """It adds to `below`. Here `weight` is [taps, outputs, inputs]."""
        inputs, taps, outputs = below.shape[1], sources.shape[1], grad.shape[1]
        for first in range(span[0], span[1], _ROWS_IN_CACHE):
            for tap in range(taps):
                for row in range(first, min(first + _ROWS_IN_CACHE, span[1]), rows):
                    picks = sources.ctypes.data + 4 * (row * taps + tap)
                    g = grad.ctypes.data + 4 * row * outputs
                    for i in range(0, inputs, wide):
                        vectors, to = min(2, (inputs - i) // width), below.ctypes.data + 4 * i
                        w = weight.ctypes.data + 4 * (tap * outputs * inputs + i)
                        input_tile(vectors, to, inputs, picks, taps, w, g, outputs)

    kernels = Convolving(forward, weight_gradient, input_gradient)
    for kernel in kernels:
        kernel.__name__ = f"convolution_{kernel.__name__}{width}"
    return kernels


def list_windows(
    below: Array, windows: Array, rows: Array, places: Array, span: Array, sources: Array
) -> None:
    """Give a row of `sources` to each window that sees anything but scenery, and list its rows.

    `below` [S, P] and `places` [S, Q] are the maps. `windows` [Q, taps] has the scenery's rows, and
    `rows` [1 + P] is room.
    """
    (size, cells), taps, row = places.shape, windows.shape[1], span[0]
    last_shared = -1 if row == 1 else below.shape[1]
    for b in range(size):
        rows[0] = 0
        for cell in range(below.shape[1]):
            rows[_U(1 + cell)] = below[b, cell]
        for cell in range(cells):
            highest = 0
            for tap in range(taps):
                highest = max(highest, rows[np.uint32(windows[cell, tap])])
                one_at_a_time()
            if highest <= last_shared:
                places[b, cell] = 1 + cell
                continue
            for tap in range(taps):
                sources[_U(row), tap] = rows[np.uint32(windows[cell, tap])]
                one_at_a_time()
            places[b, cell], row = row, row + 1
    span[1] = row


def through_relu(out: Array, span: Array, grad: Array, of_bias: Array) -> None:
    """Keep `grad` where `out` is positive, and add it to `of_bias`."""
    for row in range(span[0], span[1]):
        for o in range(len(of_bias)):
            grad[_U(row), o] = kept = grad[_U(row), o] if out[_U(row), o] > 0 else F(0)
            of_bias[o] += kept


def clear_rows(span: Array, grad: Array) -> None:
    """Those in use, and the spare ones after them."""
    flat = grad.reshape(-1)
    for i in range((span[1] + SPARE_ROWS) * grad.shape[1]):
        flat[i] = 0


def flatten(
    vectors: Array, places: Array, cell_step: int, channel_step: int, first: int, out: Array
) -> None:
    """Into the columns of out [K, B] from `first` on."""
    for cell in range(places.shape[1]):
        for b in range(len(places)):
            row, lane = _U(places[b, cell]), _U(first + b)
            for c in range(vectors.shape[1]):
                out[_U(cell * cell_step + c * channel_step), lane] = vectors[row, c]
                one_at_a_time()


def flatten_backward(
    below: Array, places: Array, cell_step: int, channel_step: int, first: int, grad: Array
) -> None:
    """It adds to `below`."""
    for cell in range(places.shape[1]):
        for b in range(len(places)):
            row, lane = _U(places[b, cell]), _U(first + b)
            for c in range(below.shape[1]):
                below[row, c] += grad[_U(cell * cell_step + c * channel_step), lane]
                one_at_a_time()


def rearrange(source: Array, index: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = source[_U(index[i])]
        one_at_a_time()


def mix_frames(weight: Array, gains: Array) -> None:
    """Fold the gains on the frames' mean, and on what is left of each, into weight [c, n].

    It is its own transpose, and so takes a gradient back too.
    """
    for i in range(weight.shape[1]):
        mean = F(0)
        for k in range(len(weight)):
            mean += weight[k, i] / F(len(weight))
        for k in range(len(weight)):
            weight[k, i] = gains[1] * weight[k, i] + (gains[0] - gains[1]) * mean
