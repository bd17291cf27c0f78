"""Random streams that are private to their owner and still follow from one seed."""

import zlib

import numpy as np


def new_generator() -> np.random.Generator:
    """A generator seeded from NumPy's global one, so that `np.random.seed` fixes it."""
    return np.random.default_rng(np.random.randint(2**32, size=4, dtype=np.uint32))


def derive_seeds(seed: int | None, purpose: str, count: int) -> list[int]:
    """Seeds for `count` envs, unrelated to those of another `purpose` or a neighbouring `seed`."""
    sequence = np.random.SeedSequence(seed, spawn_key=[zlib.crc32(purpose.encode())])
    return (sequence.generate_state(count) >> 1).tolist()  # ALE takes 31 bits
