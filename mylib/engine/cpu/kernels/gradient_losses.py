"""The losses of A2C and PPO. A distribution adds to `log_prob` [B] and `entropy` [B]."""

import math

import numpy as np

from mylib.engine.cpu.kernels.calling import HALT, Array, F
from mylib.engine.cpu.kernels.elementwise import exp

_NEVER = np.finfo(F).min  # a masked action's logit, as in `mylib.net.masks`
_LOG_ROOT_TWO_PI = F(math.log(2 * math.pi) / 2)


def categorical(logits: Array, mask: Array, act: Array, log_prob: Array, entropy: Array) -> None:
    """logits [A, B] become log probabilities."""
    for lane in range(len(act)):
        most, total = _NEVER, F(0)
        for action in range(len(logits)):
            logits[action, lane] = logits[action, lane] if mask[action, lane] != 0 else _NEVER
            most = max(most, logits[action, lane])
        for action in range(len(logits)):
            total += exp(logits[action, lane] - most)
        log_total = F(math.log(total))
        for action in range(len(logits)):
            logits[action, lane] -= most
            logits[action, lane] -= log_total
            entropy[lane] -= exp(logits[action, lane]) * logits[action, lane]
        log_prob[lane] += logits[act[lane], lane]


def categorical_backward(
    log_probs: Array, act: Array, pull: Array, share: Array, entropy_weight: float, grad: Array
) -> None:
    """`pull` [B] is the loss's slope in `log_prob`."""
    for lane in range(len(act)):
        entropy = F(0)
        for action in range(len(grad)):
            grad[action, lane] = prob = exp(log_probs[action, lane])
            entropy -= prob * log_probs[action, lane]
        for action in range(len(grad)):
            log_prob = log_probs[action, lane] if grad[action, lane] > 0 else F(0)
            spread = F(entropy_weight) * share[lane] * (log_prob + entropy)
            grad[action, lane] *= spread - pull[lane]
        grad[act[lane], lane] += F(0) if log_probs[act[lane], lane] == _NEVER else pull[lane]


def gaussian(mu: Array, log_sigma: Array, act: Array, log_prob: Array, entropy: Array) -> None:
    """All three are [D, B]. `mu` becomes each action's distance from it, in deviations."""
    for d in range(len(mu)):
        for lane in range(len(log_prob)):
            mu[d, lane] = score = (act[d, lane] - mu[d, lane]) * exp(-log_sigma[d, lane])
            log_prob[lane] -= F(0.5) * score * score + log_sigma[d, lane] + _LOG_ROOT_TWO_PI
            entropy[lane] += log_sigma[d, lane] + F(0.5) + _LOG_ROOT_TWO_PI


def gaussian_backward(
    scores: Array,
    log_sigma: Array,
    pull: Array,
    share: Array,
    entropy_weight: float,
    of_mu: Array,
    of_log_sigma: Array,
) -> None:
    for d in range(len(scores)):
        for lane in range(len(pull)):
            score = scores[d, lane] if share[lane] > 0 else F(0)
            of_mu[d, lane] = pull[lane] * score * exp(-log_sigma[d, lane])
            widening = pull[lane] * (score * score - F(1))
            of_log_sigma[d, lane] = widening - F(entropy_weight) * share[lane]


def standardize_advantages(advantage: Array, size: int, eps: float) -> None:
    mean = squares = F(0)
    for b in range(size):
        mean += advantage[b]
    for b in range(size):
        advantage[b] -= mean / F(size)
        squares += advantage[b] ** 2
    for b in range(size):
        advantage[b] /= F(math.sqrt(squares / (size - 1)) + eps)


def plain_surrogate(log_prob: Array, advantage: Array, size: int, pull: Array, loss: Array) -> None:
    loss[0] = 0
    for b in range(size):
        pull[b] = -advantage[b] / F(size)
        loss[0] += pull[b] * log_prob[b]


def clipped_surrogate(
    log_prob: Array,
    old: Array,
    advantage: Array,
    size: int,
    eps: float,
    dual_clip: float,
    pull: Array,
    loss: Array,
    drift: Array,
) -> None:
    """`drift` gets the divergence from the old policy, and the share of ratios that are clipped."""
    total = divergence = clipped = F(0)
    for b in range(size):
        ratio = exp(log_prob[b] - old[b])
        free = ratio * advantage[b]
        held = max(F(1 - eps), min(F(1 + eps), ratio)) * advantage[b]
        gain = held if held < free else free
        if dual_clip and advantage[b] < 0 and gain < F(dual_clip) * advantage[b]:
            gain = F(dual_clip) * advantage[b]
        pull[b] = -free / F(size) if gain == free else F(0)
        total -= gain
        divergence += ratio - F(1) - (log_prob[b] - old[b])
        clipped += F(abs(ratio - F(1)) > F(eps))
    loss[0], drift[0], drift[1] = total / size, divergence / size, clipped / size


def value_error(
    values: Array,
    returns: Array,
    old: Array,
    eps: float,
    share: Array,
    weight: float,
    grad: Array,
    loss: Array,
) -> None:
    """All are [heads, B]. The larger error of the values, and of those within `eps` of `old`."""
    total = F(0)
    for head in range(len(values)):
        for lane in range(len(share)):
            error, moved = (
                values[head, lane] - returns[head, lane],
                values[head, lane] - old[head, lane],
            )
            near = old[head, lane] + math.copysign(F(eps), moved) - returns[head, lane]
            is_held = abs(moved) > F(eps) and abs(near) > abs(error)
            total += share[lane] * (near * near if is_held else error * error)
            grad[head, lane] = F(0) if is_held else F(2 * weight) * share[lane] * error
    loss[0] = total


def total_loss(
    entropy: Array, share: Array, value_weight: float, entropy_weight: float, figures: Array
) -> None:
    """`figures` holds the total, the actor's loss, the critic's and the entropy."""
    mean = F(0)
    for lane in range(len(share)):
        mean += share[lane] * entropy[lane]
    figures[0], figures[3] = figures[1] + value_weight * figures[2] - entropy_weight * mean, mean


def halt_if_drifted(drift: Array, limit: float, clock: Array) -> int:
    """An update's first step is always taken."""
    return HALT if clock[0] + clock[1] > 0 and drift[0] > limit else 0
