"""Functions of each number by itself. An activation works in place, and notes its slope."""

import math

import numpy as np

from mylib.engine.cpu.kernels.calling import Array, F, exact
from mylib.engine.cpu.kernels.machine import power_of_two

_LOG_2_HIGH, _LOG_2_LOW = F(0.693359375), F(math.log(2) - 0.693359375)  # the first is exact


@exact
def _split_exp(x: F) -> tuple[F, F]:
    """`scale` and `rest`, with exp(x) = scale * (1 + rest). Unlike libm's, it can use vectors."""
    x = F(-87) if x < F(-87) else F(87) if x > F(87) else x
    whole = np.rint(x * F(1 / math.log(2)))
    r = x - whole * _LOG_2_HIGH - whole * _LOG_2_LOW
    tail = F(1 / 24) + r * (F(1 / 120) + r * (F(1 / 720) + r * F(1 / 5040)))
    rest = r + r * r * (F(1 / 2) + r * (F(1 / 6) + r * tail))
    return power_of_two(whole if whole == whole else F(0)), rest


@exact
def exp(x: F) -> F:
    scale, rest = _split_exp(x)
    return F(0) if x < F(-87) else F(np.inf) if x > F(87) else scale + scale * rest


@exact
def expm1(x: F) -> F:
    scale, rest = _split_exp(x)
    return (scale - F(1)) + scale * rest


@exact
def tanh_of(x: F) -> F:
    """Near 1 it is found from what it lacks, as SAC's log density magnifies the last digit."""
    grown = expm1(F(2) * abs(x))
    part = F(1) / (grown + F(2))
    return F(math.copysign(grown * part if grown < F(2) else F(1) - F(2) * part, x))


def tanh(x: Array, slope: Array, scale: float) -> None:
    """`scale * tanh(x)`."""
    for i in range(len(x)):
        grown = expm1(x[i] + x[i])
        y = grown / (grown + F(2))  # quicker than `tanh_of`, and at most two roundings off
        x[i], slope[i] = F(scale) * y, F(scale) * (F(1) - y * y)


def sigmoid(x: Array, slope: Array) -> None:
    for i in range(len(x)):
        x[i] = y = F(1) / (F(1) + exp(-x[i]))
        slope[i] = y * (F(1) - y)


def leaky_relu(x: Array, slope: Array, below: float) -> None:
    for i in range(len(x)):
        slope[i] = factor = F(1) if x[i] > 0 else F(below)
        x[i] *= factor


def elu(x: Array, slope: Array, alpha: float) -> None:
    for i in range(len(x)):
        below = F(alpha) * expm1(x[i])
        slope[i] = F(1) if x[i] > 0 else below + F(alpha)
        x[i] = x[i] if x[i] > 0 else below


def silu(x: Array, slope: Array) -> None:
    for i in range(len(x)):
        gate = F(1) / (F(1) + exp(-x[i]))
        slope[i] = gate * (F(1) + x[i] * (F(1) - gate))
        x[i] *= gate


def mish(x: Array, slope: Array) -> None:
    for i in range(len(x)):
        grown = exp(F(20) if x[i] > F(20) else x[i])
        square = grown * (grown + F(2))
        gate = square / (square + F(2))  # tanh(log(1 + exp(x)))
        slope[i] = gate + x[i] * (F(1) - gate * gate) * grown / (F(1) + grown)
        x[i] *= gate


def gelu(x: Array, slope: Array) -> None:
    """The normal tail is formula 26.2.17 of Abramowitz and Stegun, which is good to 1e-7."""
    for i in range(len(x)):
        density = exp(F(-0.5) * x[i] * x[i]) * F(1 / math.sqrt(2 * math.pi))
        t = F(1) / (F(1) + F(0.2316419) * abs(x[i]))
        inner = F(1.781477937) + t * (F(-1.821255978) + t * F(1.330274429))
        tail = density * t * (F(0.319381530) + t * (F(-0.356563782) + t * inner))
        below = F(1) - tail if x[i] > 0 else tail
        slope[i] = below + x[i] * density
        x[i] *= below


def clamp(x: Array, slope: Array, low: float, high: float) -> None:
    for i in range(len(x)):
        slope[i] = F(0) if x[i] < F(low) or x[i] > F(high) else F(1)
        x[i] = F(low) if x[i] < F(low) else F(high) if x[i] > F(high) else x[i]


def relu_backward(grad: Array, output: Array) -> None:
    for i in range(len(grad)):
        grad[i] = grad[i] if output[i] > 0 else F(0)


def multiply(x: Array, by: Array) -> None:
    for i in range(len(x)):
        x[i] *= by[i]


def add(x: Array, other: Array) -> None:
    for i in range(len(x)):
        x[i] += other[i]


def clear(x: Array) -> None:
    for i in range(len(x)):
        x[i] = 0


def follow(x: Array, source: Array, share: float) -> None:
    """Move `x` this share of the way to `source`. A share of 1 copies, whatever `x` held."""
    for i in range(len(x)):
        x[i] = source[i] if share == 1 else x[i] + F(share) * (source[i] - x[i])
