"""Checking and clipping gradients, and the optimisers' steps, on torch's own tensors."""

import math

import numpy as np

from mylib.engine.cpu.kernels.calling import HALT, Array, F


def sum_squares(x: Array, out: Array) -> None:
    squares = F(0)
    for i in range(len(x)):
        squares += x[i] * x[i]
    out[0] = squares


def clip_or_halt(gradient: Array, sums: Array, figures: Array, max_norm: float) -> int:
    """Halts unless the `sums` of the gradient's squares, and all the figures so far, are finite."""
    squares = 0.0
    for part in sums:
        squares += part
    for figure in figures:
        if not math.isfinite(figure):
            return HALT
    if not math.isfinite(squares):
        return HALT
    norm = math.sqrt(squares)
    if norm > max_norm:
        for i in range(len(gradient)):
            gradient[i] *= F(max_norm / (norm + 1e-6))
    return 0


def adam(
    weight: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    steps: Array,
    lr: Array,
    betas: Array,
    eps: float,
    decay: float,
    is_decoupled: int,
) -> None:
    """Kingma and Ba 2015, with Adam's or AdamW's weight decay. `steps` counts this one."""
    beta1, beta2 = betas[0], betas[1]
    size = F(lr[0] / (1 - beta1 ** float(steps[0])))
    root = F(1 / math.sqrt(1 - beta2 ** float(steps[0])))
    kept, pulled = (F(1 - lr[0] * decay), F(0)) if is_decoupled else (F(1), F(decay))
    for i in range(len(weight)):
        g = gradient[i] + pulled * weight[i]
        mean[i] = m = mean[i] + F(1 - beta1) * (g - mean[i])
        square[i] = v = F(beta2) * square[i] + F(1 - beta2) * g * g
        weight[i] = kept * weight[i] - size * m / (np.sqrt(v) * root + F(eps))


def rmsprop(
    weight: Array,
    gradient: Array,
    square: Array,
    lr: Array,
    alpha: float,
    eps: float,
    decay: float,
) -> None:
    size = F(lr[0])
    for i in range(len(weight)):
        g = gradient[i] + F(decay) * weight[i]
        square[i] = v = F(alpha) * square[i] + F(1 - alpha) * g * g
        weight[i] -= size * g / (np.sqrt(v) + F(eps))


def skip_unless_due(clock: Array, period: int, calls: int) -> int:
    """`clock` holds the turns made in this round, and those made before it."""
    return calls if (clock[0] + clock[1]) % period else 0


def note_figures(figures: Array, clock: Array, history: Array) -> None:
    for i in range(len(figures)):
        history[clock[0], i] = figures[i]
