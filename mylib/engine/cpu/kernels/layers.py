"""Layers that mix a sample's features without a matrix, forward and backward."""

import numpy as np

from mylib.engine.cpu.kernels.calling import Array, F
from mylib.engine.cpu.kernels.elementwise import exp


def layer_norm(x: Array, weight: Array, bias: Array, eps: float, scales: Array, out: Array) -> None:
    """Leaves `x` [N, B] standardised, and one over each deviation in `scales` [B]."""
    count, lanes = x.shape
    mean = out[0]  # which is free until the last loop
    for lane in range(lanes):
        mean[lane] = scales[lane] = 0
    for n in range(count):
        for lane in range(lanes):
            mean[lane] += x[n, lane]
    for n in range(count):
        for lane in range(lanes):
            x[n, lane] -= mean[lane] / F(count)
            scales[lane] += x[n, lane] * x[n, lane]
    for lane in range(lanes):
        scales[lane] = F(1) / np.sqrt(scales[lane] / F(count) + F(eps))
    for n in range(count):
        for lane in range(lanes):
            x[n, lane] *= scales[lane]
            out[n, lane] = x[n, lane] * weight[n] + bias[n]


def layer_norm_backward(
    grad: Array,
    x: Array,
    scales: Array,
    weight: Array,
    of_weight: Array,
    of_bias: Array,
    sums: Array,
) -> None:
    """`x` and `scales` are as `layer_norm` left them, and `sums` [2, B] is room to work in."""
    count, lanes = x.shape
    for lane in range(lanes):
        sums[0, lane] = sums[1, lane] = 0
    for n in range(count):
        by_weight = by_bias = F(0)
        for lane in range(lanes):
            by_weight += grad[n, lane] * x[n, lane]
            by_bias += grad[n, lane]
        of_weight[n], of_bias[n] = by_weight, by_bias
        for lane in range(lanes):
            grad[n, lane] *= weight[n]
            sums[0, lane] += grad[n, lane]
            sums[1, lane] += grad[n, lane] * x[n, lane]
    for n in range(count):
        for lane in range(lanes):
            shared = (sums[0, lane] + x[n, lane] * sums[1, lane]) / F(count)
            grad[n, lane] = (grad[n, lane] - shared) * scales[lane]


def softmax(x: Array, spare: Array) -> None:
    """Over the middle axis of [G, N, B], in place. `spare` [2, B] is room to work in."""
    groups, count, lanes = x.shape
    most, total = spare[0], spare[1]
    for group in range(groups):
        for lane in range(lanes):
            most[lane], total[lane] = x[group, 0, lane], 0
        for n in range(1, count):
            for lane in range(lanes):
                most[lane] = x[group, n, lane] if x[group, n, lane] > most[lane] else most[lane]
        for n in range(count):
            for lane in range(lanes):
                x[group, n, lane] = grown = exp(x[group, n, lane] - most[lane])
                total[lane] += grown
        for n in range(count):
            for lane in range(lanes):
                x[group, n, lane] /= total[lane]


def softmax_backward(grad: Array, probs: Array, total: Array) -> None:
    groups, count, lanes = probs.shape
    for group in range(groups):
        for lane in range(lanes):
            total[lane] = 0
        for n in range(count):
            for lane in range(lanes):
                total[lane] += grad[group, n, lane] * probs[group, n, lane]
        for n in range(count):
            for lane in range(lanes):
                grad[group, n, lane] = (grad[group, n, lane] - total[lane]) * probs[group, n, lane]


def dueling(advantage: Array, value: Array) -> None:
    """advantage [A, I] becomes Q, given value [I], which is spoiled."""
    count, length = advantage.shape
    for action in range(count):
        for i in range(length):
            value[i] -= advantage[action, i] / F(count)
    for action in range(count):
        for i in range(length):
            advantage[action, i] += value[i]


def dueling_backward(grad: Array, of_value: Array) -> None:
    count, length = grad.shape
    for i in range(length):
        of_value[i] = 0
    for action in range(count):
        for i in range(length):
            of_value[i] += grad[action, i]
    for action in range(count):
        for i in range(length):
            grad[action, i] -= of_value[i] / F(count)


def spread(values: Array, out: Array) -> None:
    """The same values [N] for every sample."""
    for n in range(len(out)):
        for lane in range(out.shape[1]):
            out[n, lane] = values[n]


def spread_backward(grad: Array, of_values: Array) -> None:
    for n in range(len(grad)):
        total = F(0)
        for lane in range(grad.shape[1]):
            total += grad[n, lane]
        of_values[n] = total
