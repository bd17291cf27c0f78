"""The second thread of a trainer that overlaps its work."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from mylib.core.resources import usable_cores


@contextmanager
def helper_thread() -> Iterator[ThreadPoolExecutor]:
    """Start a helper, and leave it a core: OpenMP is very slow when its cores are shared."""
    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(1, "mylib-helper") as helper:
            helper.submit(_use_one_thread).result()
            torch.set_num_threads(max(1, min(threads, usable_cores() - 1)))
            yield helper
    finally:
        torch.set_num_threads(threads)


def _use_one_thread() -> None:
    torch.get_num_threads()  # a thread's first call sets it up from the process-wide count
    torch.set_num_threads(1)
