"""One contender's process: python serve.py MODULE JOB [ARGUMENT].

It sets the job up, then answers each line on its input with one round's figures, as JSON.
$FIXED_THREADS is set for a library that is not on torch, and fixes its threads on starting.
"""

import importlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

import psutil
from work import Work

SECONDS = 2.0  # for each setting in a round


def rate(work: Work) -> float:
    began, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < SECONDS:
        work.advance()
        calls += 1
    return calls * work.units / elapsed


def round_on_torch(work: Work, thread_counts: list[int]) -> list[dict]:
    import torch

    figures = []
    for fused in (False, True) if work.optims else (False,):
        for optim in work.optims:
            for group in optim.param_groups:
                group["fused"] = fused or None
        for threads in thread_counts:
            torch.set_num_threads(threads)
            figures.append({"fused": fused, "threads": threads, "rate": rate(work)})
    return figures


def round_as_started(work: Work) -> list[dict]:
    return [{"fused": False, "threads": int(os.environ["FIXED_THREADS"]), "rate": rate(work)}]


def choose_round() -> Callable[[Work], list[dict]]:
    if "FIXED_THREADS" in os.environ:
        return round_as_started
    import torch

    return partial(round_on_torch, thread_counts=sorted({1, torch.get_num_threads()}))


def watch_memory(sizes: list[int]) -> None:
    process = psutil.Process()
    while True:
        sizes[0] = max(sizes[0], process.memory_info().rss)
        time.sleep(0.2)


def main(module: str, job: str, *arguments: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print
    threading.Thread(target=watch_memory, args=(peak := [0],), daemon=True).start()
    one_round = choose_round()
    work = getattr(importlib.import_module(module), job)(*map(int, arguments))
    work.advance()  # compiles, allocates and fills caches
    for _ in sys.stdin:
        figures = one_round(work)
        print(json.dumps([{**one, "peak_mb": peak[0] / 1e6} for one in figures]), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
