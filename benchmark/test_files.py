"""The size, time and memory of buffers on disk. Run `make bench` on an idle machine with 10 GB."""

import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import peers
import pytest

from mylib.data.files import convert

TIANSHOU = "tianshou-0.5.1"


@pytest.fixture(scope="module")
def files(pong_file, tmp_path_factory):
    """The recording, and ten copies of it joined, by their number of rows."""
    folder = tmp_path_factory.mktemp("files")
    convert([pong_file] * 10, folder / "million.hdf5")
    return {100_000: shutil.copy(pong_file, folder), 1_000_000: folder / "million.hdf5"}


def job(name, file, peer=None):
    python = peers.PYTHON if peer else sys.executable
    command = [python, Path(__file__).with_name("file_jobs.py"), name, file]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=peers.environment(peer))
    return json.loads(done.stdout)


@pytest.mark.skipif(not peers.is_installed(TIANSHOU), reason="`make bench` installs Tianshou")
def test_the_file_beside_tianshous(rounds, files):
    (sizes,) = rounds(lambda rows: job("sizes", files[rows], TIANSHOU), [100_000])
    assert sizes["mylib_mb"] <= sizes["tianshou_mb"] / 20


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
