"""One job on a buffer's file, in a process of its own so that its peak memory can be told.

python benchmark/file_jobs.py JOB FILE prints the job's figures as JSON.
"""

import json
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

from mylib.core.resources import reuse_freed_memory
from mylib.data import ReplayBuffer, columns
from mylib.data.files import load_buffer
from mylib.net.atari import CompactQRDQN
from mylib.policy import DiscreteCQLPolicy
from mylib.trainer import offline_trainer

UPDATES = 400


@contextmanager
def measured(figures, name):
    process, stop = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not stop.wait(0.02):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    yield
    figures[f"{name}_seconds"] = round(time.perf_counter() - began, 2)
    stop.set()
    sizes.append(process.memory_info().rss)
    figures[f"{name}_added_mb"] = round((max(sizes) - sizes[0]) / 1e6)
    figures["peak_mb"] = round(max(sizes) / 1e6)


def load_and_save(path: Path) -> dict:
    figures: dict = {}
    with measured(figures, "load"):
        buffer = ReplayBuffer.load_hdf5(path)
    copy = path.with_suffix(".copy")
    with measured(figures, "save"):
        buffer.save_hdf5(copy)
    copy.unlink()
    own = buffer.maxsize * columns.row_bytes(buffer._store.columns)
    return {
        **figures,
        "buffer_mb": round(own / 1e6),
        "file_mb": round(path.stat().st_size / 1e6, 1),
    }


def learn(path: Path, lazy: bool) -> dict:
    """Updates as atari_cql.py makes them."""
    figures: dict = {}
    reuse_freed_memory()
    with measured(figures, "open"):
        buffer = load_buffer(path, lazy)
    net = CompactQRDQN(4, 84, 84, 6)
    net.set_background(buffer.sample(64)[0].obs)
    optim = torch.optim.Adam(net.parameters(), fused=True)
    options = dict(min_q_weight=1.6, is_double=False, average_updates=300)
    policy = DiscreteCQLPolicy(net, optim, 0.99, 32, 8, 100, **options)
    for name, count in (("warm_up", 20), ("learn", UPDATES)):
        with measured(figures, name):
            offline_trainer(
                policy, buffer, None, 1, count, 1, 64, show_progress=False, overlap=True
            )
    return {
        "open_seconds": figures["open_seconds"],
        "updates_per_second": round(UPDATES / figures["learn_seconds"], 1),
        "peak_mb": figures["peak_mb"],
    }


if __name__ == "__main__":
    job, file = sys.argv[1], Path(sys.argv[2])
    print(json.dumps(load_and_save(file) if job == "copy" else learn(file, lazy=job == "lazy")))
