"""What the actor-critics for continuous actions add to the critics' TD errors."""

import math

import numpy as np

from mylib.engine.cpu.kernels.calling import Array, F
from mylib.engine.cpu.kernels.elementwise import exp, tanh_of

_TINY = np.finfo(np.float32).eps
_LOG_TWO_PI = F(math.log(2 * math.pi))


def squash(mu: Array, log_sigma: Array, noise: Array, act: Array, log_prob: Array) -> None:
    """act [D, B] = tanh(mu + sigma * noise), and its log density [B]."""
    for lane in range(len(log_prob)):
        log_prob[lane] = 0
    for d in range(len(mu)):
        for lane in range(len(log_prob)):
            act[d, lane] = tanh_of(mu[d, lane] + exp(log_sigma[d, lane]) * noise[d, lane])
        for lane in range(len(log_prob)):
            log_normal = F(-0.5) * (noise[d, lane] ** 2 + _LOG_TWO_PI) - log_sigma[d, lane]
            log_prob[lane] += log_normal - math.log(max(F(0), F(1) - act[d, lane] ** 2) + _TINY)


def squash_backward(
    grad: Array,
    act: Array,
    log_sigma: Array,
    noise: Array,
    alpha: Array,
    share: Array,
    of_log_sigma: Array,
) -> None:
    """`grad`, the action's, becomes mu's. It adds that of `alpha * log_prob`."""
    for d in range(len(act)):
        for lane in range(len(share)):
            pull, slope = alpha[0] * share[lane], max(F(0), F(1) - act[d, lane] ** 2)
            inner = (grad[d, lane] + pull * F(2) * act[d, lane] / (slope + _TINY)) * slope
            grad[d, lane] = inner
            of_log_sigma[d, lane] = inner * exp(log_sigma[d, lane]) * noise[d, lane] - pull


def blur(act: Array, noise: Array, deviation: float, bound: float) -> None:
    for i in range(len(act)):
        act[i] += max(F(-bound), min(F(bound), noise[i] * F(deviation)))


def soft_minimum(first: Array, second: Array, alpha: Array, log_prob: Array, out: Array) -> None:
    """The lower of two values [B], less `alpha * log_prob`."""
    for lane in range(len(out)):
        least = second[lane] if second[lane] < first[lane] else first[lane] + F(0) * second[lane]
        out[lane] = least - alpha[0] * log_prob[lane]


def climb(value: Array, own: Array, other: Array, share: Array, grad: Array, loss: Array) -> None:
    """The loss is minus the mean of `value`. `grad` is for the critic that gave `own`.

    The lower of `own` and `other` takes it. Equal ones share it, unless they are one array.
    """
    tie = F(1) if own.ctypes.data == other.ctypes.data else F(0.5)
    total = F(0)
    for lane in range(len(share)):
        total -= share[lane] * value[lane]
        part = F(1) if own[lane] < other[lane] else tie if own[lane] == other[lane] else F(0)
        grad[lane] = -share[lane] * part
    loss[0] = total


def temperature_loss(
    log_alpha: Array, log_prob: Array, share: Array, target_entropy: float, grad: Array, loss: Array
) -> None:
    shortfall = F(target_entropy)
    for lane in range(len(share)):
        shortfall += share[lane] * log_prob[lane]
    grad[0], loss[0] = -shortfall, -log_alpha[0] * shortfall


def temperature(log_alpha: Array, alpha: Array, figure: Array) -> None:
    figure[0] = alpha[0] = math.exp(log_alpha[0])
