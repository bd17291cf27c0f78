"""One job on a buffer's file, in a process of its own so that its peak memory can be told.

python benchmark/file_jobs.py JOB FILE prints the job's figures as JSON.
"""

import json
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch

from mylib.core.resources import reuse_freed_memory
from mylib.data import ReplayBuffer
from mylib.data.files import load_buffer
from mylib.data.store import columns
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
    own = buffer.maxsize * columns.row_bytes(buffer.row_store.columns)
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
    optim = torch.optim.AdamW(net.parameters(), eps=1e-4, weight_decay=0.3)
    options = dict(min_q_weight=0.5, is_double=False, average_updates=300)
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


def sizes(path: Path) -> dict:
    """The same rows as each library saves them by default."""
    from tianshou.data import Batch, VectorReplayBuffer

    ours, copy = ReplayBuffer.load_hdf5(path), path.with_suffix(".copy")
    theirs = VectorReplayBuffer(ours.maxsize, ours.buffer_num, **ours.options)
    for index in np.arange(ours.maxsize).reshape(ours.buffer_num, -1).T:
        rows = vars(ours[index])
        fields = {key: rows[key] for key in ("obs", "act", "rew", "terminated", "truncated")}
        theirs.add(Batch(fields), np.arange(ours.buffer_num))
    figures = {}
    for name, buffer in (("tianshou", theirs), ("mylib", ours)):
        buffer.save_hdf5(str(copy))
        figures[f"{name}_mb"] = round(copy.stat().st_size / 1e6, 1)
        copy.unlink()
    return figures


JOBS = {
    "copy": load_and_save,
    "sizes": sizes,
    "lazy": partial(learn, lazy=True),
    "memory": partial(learn, lazy=False),
}

if __name__ == "__main__":
    print(json.dumps(JOBS[sys.argv[1]](Path(sys.argv[2]))))
