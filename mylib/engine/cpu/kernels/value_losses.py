"""The targets and losses of value learning. `mylib.losses` has their plain formulas.

A loss takes each sample's `share` [B] of the mean, and writes its own gradient and its priorities.
"""

import math

import numpy as np

from mylib.engine.cpu.kernels.calling import Array, F
from mylib.engine.cpu.kernels.elementwise import exp


def expected_values(output: Array, atoms: Array, q: Array) -> None:
    """output [A, N, B] -> q [A, B], the sum of its N numbers times `atoms`."""
    for action in range(len(q)):
        for lane in range(q.shape[1]):
            q[action, lane] = 0
        for n in range(len(atoms)):
            for lane in range(q.shape[1]):
                q[action, lane] += atoms[n] * output[action, n, lane]


def greedy(q: Array, mask: Array, act: Array) -> None:
    """The first of the best legal actions. As in torch, NaN counts as the best."""
    for lane in range(len(act)):
        best, highest = 0, F(-np.inf)
        for action in range(len(q)):
            value = q[action, lane]
            if mask[action, lane] != 0 and highest == highest and not value <= highest:
                best, highest = action, value
        act[lane] = best


def at_actions(output: Array, act: Array, taken: Array) -> None:
    """output [A, N, B] -> taken [N, B]."""
    for n in range(len(taken)):
        for lane in range(len(act)):
            taken[n, lane] = output[act[lane], n, lane]


def at_actions_backward(of_taken: Array, act: Array, grad: Array) -> None:
    for action in range(len(grad)):
        for n in range(len(of_taken)):
            for lane in range(len(act)):
                grad[action, n, lane] = of_taken[n, lane] if act[lane] == action else F(0)


def widen_gaps(q: Array, mask: Array, act: Array, size: int, share: float, reward: Array) -> None:
    """Advantage learning: take from `reward` a share of how far q [A, B] is below its best."""
    for b in range(size):
        best = F(-np.inf)
        for action in range(len(q)):
            best = max(best, q[action, b]) if mask[action, b] != 0 else best
        reward[b] -= F(share) * (best - q[act[b], b])


def bootstrap(value: Array, terms: Array) -> None:
    """value [N, B] becomes the target. A terminal state may well be valued at infinity or NaN."""
    for n in range(len(value)):
        for lane in range(value.shape[1]):
            following = terms[1, lane] * value[n, lane] if terms[1, lane] > 0 else F(0)
            value[n, lane] = terms[0, lane] + following


def td_error(
    q: Array, target: Array, share: Array, huber: int, grad: Array, priority: Array, loss: Array
) -> None:
    """All are [B]. The squared error, or Huber's loss. It adds the errors to `priority`."""
    total = F(0)
    for lane in range(len(q)):
        error = q[lane] - target[lane]
        slope = (F(-1) if error < -1 else F(1) if error > 1 else error) if huber else error + error
        total += share[lane] * (slope * (error - F(0.5) * slope) if huber else error * error)
        grad[lane] = share[lane] * slope
        priority[lane] += error
    loss[0] = total


def quantile_loss(
    quantiles: Array,
    fractions: Array,
    grad: Array,
    costs: Array,
    sizes: Array,
    target: Array,
    share: Array,
    huber: int,
    count: int,
) -> None:
    """For some of `count` quantiles [N, B]: each one's loss, and its distance, summed over targets.

    Both are divided by `count`, as the quantiles are averaged.
    """
    for n in range(len(quantiles)):
        fraction, lanes = fractions[n], quantiles.shape[1]
        for lane in range(lanes):
            grad[n, lane] = costs[n, lane] = sizes[n, lane] = 0
        for m in range(len(target)):
            for lane in range(lanes):
                gap = target[m, lane] - quantiles[n, lane]
                sign = F(1) if gap >= 0 else F(-1)
                slope = gap if huber and abs(gap) < 1 else sign
                size = slope * (gap - F(0.5) * slope) if huber else abs(gap)
                weight = fraction if gap >= 0 else F(1) - fraction
                costs[n, lane] += weight * size
                grad[n, lane] -= weight * slope
                sizes[n, lane] += size
        for lane in range(lanes):
            grad[n, lane] *= share[lane] / F(count)
            costs[n, lane] *= share[lane] / F(count)
            sizes[n, lane] /= F(count)


def total_quantile_loss(costs: Array, sizes: Array, priority: Array, loss: Array) -> None:
    total = F(0)
    for n in range(len(costs)):
        for lane in range(len(priority)):
            total += costs[n, lane]
            priority[lane] += sizes[n, lane]
    loss[0] = total


def error_in_mean(quantiles: Array, target: Array, priority: Array) -> None:
    for lane in range(len(priority)):
        priority[lane] = 0
    for n in range(len(quantiles)):
        for lane in range(len(priority)):
            priority[lane] += (target[n, lane] - quantiles[n, lane]) / F(len(quantiles))


def project(
    probs: Array, terms: Array, support: Array, size: int, out: Array, excess: Array
) -> None:
    """Move the atoms of probs [N, B] by a return, and share each between its two neighbours.

    `excess` gets how far the means lie beyond the support, on average.
    """
    last, low, high = len(support) - 1, support[0], support[len(support) - 1]
    for n in range(last + 1):
        for lane in range(out.shape[1]):
            out[n, lane] = 0
    excess[0] = 0
    for b in range(size):
        mean = F(0)
        for n in range(last + 1):
            atom = terms[0, b] + terms[1, b] * support[n]
            place = (atom - low) * (F(last) / (high - low))
            place = F(last) if place > last else place if place > 0 else F(0)
            below = min(int(place), last - 1)
            upper = probs[n, b] * (place - F(below)) + F(0) * atom  # which keeps an infinity seen
            out[below, b] += probs[n, b] - upper
            out[below + 1, b] += upper
            mean += probs[n, b] * atom
        excess[0] += max(mean - high, low - mean, 0) / size


def cross_entropy(
    probs: Array, target: Array, share: Array, size: int, grad: Array, priority: Array, loss: Array
) -> None:
    """probs and target are [N, B]."""
    loss[0] = 0
    for n in range(len(probs)):
        for lane in range(probs.shape[1]):
            grad[n, lane] = -share[lane] * target[n, lane] / (probs[n, lane] + F(1e-8))
        for b in range(size):
            priority[b] -= target[n, b] * math.log(probs[n, b] + F(1e-8))
    for b in range(size):
        loss[0] += share[b] * priority[b]


def conservative_gap(
    q: Array, mask: Array, act: Array, size: int, weight: float, grad: Array, figures: Array
) -> None:
    """Adds `weight` times CQL's term on q [A, B], the quantiles' means, to grad [A, N, B].

    `figures` holds the total, the loss so far, and then this term.
    """
    (count, atoms, _), gap = grad.shape, 0.0
    for b in range(size):
        most, total = F(-np.inf), F(0)
        for action in range(count):
            most = max(most, q[action, b]) if mask[action, b] != 0 else most
        for action in range(count):
            total += exp(q[action, b] - most) if mask[action, b] != 0 else F(0)
        taken = q[act[b], b] if mask[act[b], b] != 0 else np.finfo(np.float32).min
        gap += (most + math.log(total) - taken) / size
        for action in range(count):
            if mask[action, b] != 0:
                slope = exp(q[action, b] - most) / total - F(action == act[b])
                for n in range(atoms):
                    grad[action, n, b] += F(weight / size / atoms) * slope
    figures[0], figures[2] = figures[1] + weight * gap, gap
