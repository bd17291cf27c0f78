"""The most steps a second that this machine could give the reference job."""

import time

import numpy as np
import torch

from mylib.env import make_atari_env
from mylib.env.adapt import backend_of

GFLOP_PER_ROUND, ENVS, SIDE = 3.2, 10, 2048


def measure() -> dict[str, float]:
    """The limit, with the best matrix product and the best emulator step that it comes from."""
    matrix = torch.randn(SIDE, SIDE)
    gflops = 2 * SIDE**3 / 1e9 / _fastest(lambda: matrix @ matrix, 10)
    envs, ids = make_atari_env("PongNoFrameskip-v4", 0, ENVS, 1)[1], np.arange(ENVS)
    envs.reset()
    step = _fastest(lambda: [backend_of(envs).advance(ids % 6, ids, {}) for _ in range(50)], 5) / 50
    limit = ENVS / (GFLOP_PER_ROUND / gflops + step)
    return {"gflop/s": gflops, "emulator steps/s": ENVS / step, "steps/s": limit}


def _fastest(work, repeats: int) -> float:
    def seconds() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return min(seconds() for _ in range(repeats))
