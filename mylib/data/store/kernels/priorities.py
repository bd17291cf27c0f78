"""The sum tree and the priorities. `SumTree` and `Priorities` describe their arrays."""

import numpy as np

Array = np.ndarray
WIDTH = 32  # the children of a node
HIGHEST, LOWEST, ALPHA, BETA = range(4)
LEAST = float(np.finfo(np.float32).eps)  # added to a priority, so that no row is shut out
MOST = float(np.finfo(np.float32).max)
REFUSED = -1


def set_weights(sums: Array, starts: Array, index: Array, weights: Array) -> None:
    for b in range(len(index)):
        sums[index[b]] = weights[b]
    for b in range(len(index)):
        node = index[b]
        for level in range(len(starts) - 1):
            node //= WIDTH
            children, total = sums[starts[level] + node * WIDTH :], 0.0
            for child in range(WIDTH):
                total += children[child]
            sums[starts[level + 1] + node] = total


def draw(sums: Array, starts: Array, shares: Array, room: Array, index: Array) -> int:
    """`shares` [levels, B] are random, and are used up. It refuses if every weight is 0."""
    top, total = len(starts) - 1, 0.0
    roots = sums[starts[top] :]
    for root in range(len(room)):
        room[root] = total = total + roots[root]
    if not total > 0:
        return REFUSED
    for b in range(len(index)):
        low, span, mark = 0, len(room), shares[top, b] * total
        while span > 1:
            half = span >> 1
            low, span = low + half * (room[low + half - 1] <= mark), span - half
        index[b] = low
    for level in range(top - 1, -1, -1):
        marks = shares[top - 1 - level]
        for b in range(len(index)):  # a short loop, in which the draws wait for memory together
            children, total = sums[starts[level] + index[b] * WIDTH :], 0.0
            for child in range(WIDTH):
                total += children[child]
            marks[b] *= total
        for b in range(len(index)):
            children = sums[starts[level] + index[b] * WIDTH :]
            total, mark, chosen = 0.0, marks[b], 0
            for child in range(WIDTH - 1):
                total += children[child]
                chosen += total <= mark
            while chosen and not children[chosen] > 0:  # rounding may lead past the last weight
                chosen -= 1
            index[b] = index[b] * WIDTH + chosen
    return 0


def weigh(masses: Array, numbers: Array, index: Array, normalizes: int, weights: Array) -> int:
    """It refuses unless all are stored rows."""
    most = 0.0
    for b in range(len(index)):
        if not (0 <= index[b] < len(masses) and masses[index[b]] > 0):
            return REFUSED
    for b in range(len(index)):
        weights[b] = (masses[index[b]] / numbers[LOWEST]) ** -numbers[BETA]
        most = max(most, weights[b])
    for b in range(len(index) * normalizes):
        weights[b] /= most
    return 0


def assign(masses: Array, numbers: Array, index: Array, errors: Array, new: Array) -> int:
    """`new` gets their masses too. It refuses unless all are stored rows with finite errors."""
    for b in range(len(index)):
        if not (0 <= index[b] < len(masses) and masses[index[b]] > 0 and abs(errors[b]) <= MOST):
            return REFUSED
    for b in range(len(index)):
        priority = abs(np.float64(errors[b])) + LEAST
        numbers[HIGHEST] = max(numbers[HIGHEST], priority)
        numbers[LOWEST] = min(numbers[LOWEST], priority)
        masses[index[b]] = new[b] = priority ** numbers[ALPHA]
    return 0
