"""One ring of a store, as a store of its own that shares the rows."""

import copy

import numpy as np

from mylib.data.store.store import Store


def ring_of(store: Store, ring: int) -> Store:
    """It is read-only, and does not relabel."""
    part = store.view(None, {}, uniform=True)
    part.data, part.relabel, part.selection = store.data.of_ring(ring), {}, None
    part.rings, part.tally = part.data.rings, copy.copy(store.tally)
    part.tally.returns, part.tally.lengths = (
        store.tally.returns[[ring]],
        store.tally.lengths[[ring]],
    )
    part.episode_start = np.array([store.episode_start[ring] % store.rings.capacity])
    return part
