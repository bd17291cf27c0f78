"""The bookkeeping for one step of some envs. `Rings` and `Tally` describe their arrays."""

import numpy as np

Array = np.ndarray


def count_step(returns: Array, lengths: Array, ids: Array, rew: Array, first: Array) -> bool:
    """It refuses, and changes nothing, unless all of `ids` exist."""
    for env in ids:
        if not 0 <= env < min(len(returns), len(lengths)):
            return False
    for b in range(len(ids)):
        first[b] = lengths[ids[b]] == 0
        returns[ids[b]] += rew[b]
        lengths[ids[b]] += 1
    return True


def claim_rows(
    rings: Array,
    rew: Array,
    terminated: Array,
    truncated: Array,
    capacity: int,
    grows: bool,
    cursor: Array,
    length: Array,
    beheaded: Array,
    done: Array,
    open_returns: Array,
    open_lengths: Array,
    open_starts: Array,
    index: Array,
    returns: Array,
    lengths: Array,
    starts: Array,
) -> bool:
    """Count a row in each ring, set its `done`, and fill the last four as `ReplayBuffer.add` does.

    It refuses, and changes nothing, unless `rings` ascend, all exist and need not grow.
    """
    # Kernels check no index, and these arrays may have come from a damaged file.
    count = min(len(cursor), len(open_returns), len(open_lengths), len(open_starts))
    previous, count = -1, min(count, len(done) // capacity)
    for ring in rings:
        if not (previous < ring < count and 0 <= cursor[ring] < capacity):
            return False
        if grows and length[ring] == capacity:
            return False
        previous = ring
    for b in range(len(rings)):
        ring = rings[b]
        row = index[b] = ring * capacity + cursor[ring]
        beheaded[ring] = length[ring] == capacity and not done[row]
        length[ring] = min(length[ring] + 1, capacity)
        cursor[ring] = (cursor[ring] + 1) % capacity
        done[row] = terminated[b] or truncated[b]
        open_returns[ring] += rew[b]
        open_lengths[ring] += 1
        returns[b], lengths[b], starts[b] = 0.0, 0, open_starts[ring]
        if done[row]:
            returns[b], lengths[b] = open_returns[ring], open_lengths[ring]
            open_returns[ring], open_lengths[ring] = 0.0, 0
            open_starts[ring] = ring * capacity + cursor[ring]
    return True
