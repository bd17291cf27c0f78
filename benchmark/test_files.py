"""The size, time and memory of buffers on disk. Run `make bench` on an idle machine with 10 GB."""

import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mylib.data import ReplayBuffer
from mylib.data.files import convert


@pytest.fixture(scope="module")
def files(pong_file, tmp_path_factory):
    """The recording, and ten copies of it joined, by their number of rows."""
    folder = tmp_path_factory.mktemp("files")
    convert([pong_file] * 10, folder / "million.hdf5")
    return {100_000: shutil.copy(pong_file, folder), 1_000_000: folder / "million.hdf5"}


def job(name, file):
    command = [sys.executable, Path(__file__).with_name("file_jobs.py"), name, file]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def test_the_file_beside_tianshous(rounds, pong_file, tmp_path):
    theirs = pytest.importorskip("tianshou.data", reason="needs Tianshou 0.5.1")
    ours = ReplayBuffer.load_hdf5(pong_file)
    buffer = theirs.VectorReplayBuffer(ours.maxsize, ours.buffer_num, **ours.options)
    for index in np.arange(ours.maxsize).reshape(ours.buffer_num, -1).T:
        rows = vars(ours[index])
        fields = {key: rows[key] for key in ("obs", "act", "rew", "terminated", "truncated")}
        buffer.add(theirs.Batch(fields), np.arange(ours.buffer_num))

    def size(library):
        file = tmp_path / "buffer.hdf5"
        (ours if library == "mylib" else buffer).save_hdf5(str(file))
        return {"file_mb": round(file.stat().st_size / 1e6, 1)}

    other, own = rounds(size, ["tianshou", "mylib"])
    assert own["file_mb"] <= other["file_mb"] / 20


def test_loading_and_saving(rounds, files):
    small, large = rounds(lambda rows: job("copy", files[rows]), files)
    for result in (small, large):
        assert result["load_added_mb"] <= 1.1 * result["buffer_mb"]
        assert result["save_added_mb"] <= 0.1 * result["buffer_mb"]
        assert result["file_mb"] <= result["buffer_mb"] / 20
    for figure in ("load_seconds", "save_seconds", "peak_mb"):
        assert large[figure] <= 12 * small[figure]


def test_learning_lazily_from_a_million_rows(rounds, files):
    results = rounds(lambda how: job(how, files[1_000_000]), ["lazy", "memory"] * 3)
    lazy, memory = (
        statistics.median(result["updates_per_second"] for result in results[k::2]) for k in (0, 1)
    )
    assert lazy >= 0.8 * memory
    assert max(result["peak_mb"] for result in results[::2]) < 1500
