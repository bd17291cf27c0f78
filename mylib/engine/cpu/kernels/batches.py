"""Drawing rows, and reading them into matrices. Every index from a user's data is checked here."""

import math

from mylib.engine.cpu.kernels.calling import HALT, Array, F


def nth_rows(
    ordinals: Array, clock: Array, cursor: Array, length: Array, capacity: int, rows: Array
) -> int:
    """The stored rows with this turn's ordinals, counted oldest first and ring after ring."""
    usual = max(1, length[0])
    is_even = True
    for ring in range(len(length)):
        if not (0 <= length[ring] <= capacity and 0 <= cursor[ring] < capacity):
            return HALT
        is_even &= length[ring] == usual
    for b in range(len(rows)):
        ordinal = ordinals[clock[0], b]
        ring, ordinal = (ordinal // usual, ordinal % usual) if is_even else (0, ordinal)
        while ordinal >= length[ring]:
            ring, ordinal = ring + 1, ordinal - length[ring]
        position = cursor[ring] - length[ring] + ordinal
        rows[b] = ring * capacity + (position + capacity if position < 0 else position)
    return 0


def look_ahead(
    rows: Array,
    cursor: Array,
    capacity: int,
    rew: Array,
    done: Array,
    terminated: Array,
    n_step: int,
    gamma: float,
    last: Array,
    terms: Array,
) -> None:
    """`terms` [3, B] gets each return's reward, its discount, and whether the task goes on."""
    for b in range(len(rows)):
        row, ring = rows[b], rows[b] // capacity
        start, reward, discount = ring * capacity, rew[rows[b]], gamma
        for _ in range(n_step - 1):
            following = start if row + 1 == start + capacity else row + 1
            if done[row] or following == start + cursor[ring]:
                break
            row, reward, discount = following, reward + discount * rew[following], discount * gamma
        goes_on = 0 if terminated[row] else 1
        last[b], terms[0, b], terms[1, b], terms[2, b] = row, reward, discount * goes_on, goes_on


def this_turns(table: Array, clock: Array, out: Array) -> None:
    for b in range(len(out)):
        out[b] = table[clock[0], b]


def gather(column: Array, rows: Array, out: Array) -> None:
    """column [R, K] -> out [K, B]."""
    for b in range(len(rows)):
        for k in range(len(out)):
            out[k, b] = column[rows[b], k]


def gather_scores(
    column: Array, rows: Array, mean: Array, var: Array, eps: float, clip: float, out: Array
) -> None:
    """The same, standardised in float64 and clipped."""
    for k in range(len(out)):
        scale = 1 / math.sqrt(var[k] + eps)
        for b in range(len(rows)):
            score = (column[rows[b], k] - mean[k]) * scale
            out[k, b] = -clip if score < -clip else clip if score > clip else score


def gather_classes(column: Array, rows: Array, start: Array, counts: Array, out: Array) -> int:
    """column [R, K] -> classes [K, B], counted from 0. Halts at one that is out of range."""
    for b in range(len(rows)):
        for k in range(len(out)):
            if not start[k] <= column[rows[b], k] < start[k] + counts[k]:
                return HALT
            out[k, b] = int(column[rows[b], k]) - start[k]
            if out[k, b] >= counts[k]:  # a negative fraction is rounded up
                return HALT
    return 0


def one_hot(classes: Array, counts: Array, size: int, out: Array) -> None:
    for n in range(len(out)):
        for lane in range(out.shape[1]):
            out[n, lane] = 0
    first = 0
    for k in range(len(classes)):
        for b in range(size):
            out[first + classes[k, b], b] = 1
        first += counts[k]


def standardize(x: Array, mean: Array, std: Array, size: int) -> None:
    for k in range(len(x)):
        for b in range(size):
            x[k, b] = (x[k, b] - mean[k]) / std[k]


def halt_if_none_legal(mask: Array, matters: Array) -> int:
    """mask [A, B] must allow an action wherever `matters` [B] is not 0."""
    for b in range(len(matters)):
        is_legal = matters[b] == 0
        for action in range(len(mask)):
            is_legal |= mask[action, b] != 0
        if not is_legal:
            return HALT
    return 0


def transposed_noise(noise: Array, clock: Array, which: int, out: Array) -> None:
    """noise [turns, draws, B, D] -> out [D, B]."""
    for b in range(noise.shape[2]):
        for d in range(len(out)):
            out[d, b] = F(noise[clock[0], which, b, d])


def shares_of(weights: Array, out: Array) -> None:
    """Each sample's part in a mean by importance `weights`."""
    for b in range(len(weights)):
        out[b] = weights[b] / len(weights)
