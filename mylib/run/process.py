"""What a run sets up in its process: seeds, threads, cuDNN and a clock."""

import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil
import torch

from mylib.core.resources import reuse_freed_memory, usable_cores


@contextmanager
def repeatable(seed: int, threads: int | None) -> Iterator[None]:
    """Seed every global generator, and fix what else could make two runs differ."""
    reuse_freed_memory()
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    cudnn, threads_before = torch.backends.cudnn, torch.get_num_threads()
    cudnn_before = cudnn.deterministic, cudnn.benchmark
    torch.set_num_threads(threads or min(threads_before, usable_cores()))
    # cuDNN otherwise picks algorithms by timing them, and some add in an order that varies.
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = cudnn_before
        torch.set_num_threads(threads_before)


class Clock:
    """A script's first run counts from the start of its process, so its imports count too."""

    _first_in_process = True

    def __init__(self, in_main: bool) -> None:
        self.earlier = 0.0  # the seconds of the processes that this one resumes from
        self._began = time.time()
        if Clock._first_in_process and in_main and hasattr(sys.modules["__main__"], "__file__"):
            self._began = psutil.Process().create_time()
        Clock._first_in_process = False

    def here(self) -> float:
        return time.time() - self._began

    def total(self) -> float:
        return self.earlier + self.here()
