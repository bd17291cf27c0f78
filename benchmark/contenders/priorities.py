"""Prioritised draws, which read alike in mylib and in both versions of Tianshou."""

import os
from importlib import import_module

import numpy as np
import torch
import work
from work import Work

data = import_module(f"{os.environ['PACKAGE']}.data")


def prioritize(rows, reads) -> Work:
    """Draws tiny rows with their importance weights, and gives them new priorities."""
    rng, rings = np.random.default_rng(0), np.arange(work.PRIORITIZED_RINGS)
    buffer = data.PrioritizedVectorReplayBuffer(rows, len(rings), alpha=0.6, beta=0.4)
    zeros, going = np.zeros(len(rings)), np.zeros(len(rings), bool)
    for _ in range(rows // len(rings)):
        step = dict(obs=zeros, act=zeros, rew=zeros, terminated=going, truncated=going, info={})
        buffer.add(data.Batch(step), rings)
    buffer.update_weight(np.arange(rows), rng.lognormal(size=rows))
    errors = torch.from_numpy(rng.lognormal(size=(work.DRAWS, 32)).astype(np.float32))

    def advance():
        for error in errors:
            if reads:
                _, indices = buffer.sample(32)
            else:
                buffer.get_weight(indices := buffer.sample_indices(32))
            buffer.update_weight(indices, error)

    return Work(advance, work.DRAWS)
