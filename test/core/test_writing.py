import os
import signal
from contextlib import contextmanager

import h5py
import numpy as np
import psutil
import pytest
import torch

from mylib.core import WriteError
from mylib.core.files import atomic_path, require_writable
from mylib.data.files import HDF5Writer


@contextmanager
def room_for(size):
    resource = pytest.importorskip("resource")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def with_python(path):
    path.write_bytes(bytes(400_000))


def with_torch(path):
    torch.save(torch.zeros(100_000), path)


def with_torch_to_a_handle(path):
    with path.open("wb") as file:
        with_torch(file)


def with_h5py(path):
    with h5py.File(path, "w") as file:
        file["zeros"] = np.zeros(100_000)


@pytest.mark.parametrize("write", [with_python, with_torch, with_torch_to_a_handle, with_h5py])
def test_a_full_disk_is_named_and_leaves_the_earlier_file_alone(tmp_path, write):
    (file := tmp_path / "a.bin").write_text("old")
    with pytest.raises(WriteError) as caught, room_for(20_000), atomic_path(file) as partial:
        write(partial)
    assert str(caught.value) == f"Cannot write {file}: File too large. The earlier file is intact."
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(WriteError, match=r"a\.pth: No such file"):
        require_writable(tmp_path / "no/a.pth")
    with pytest.raises(WriteError, match="No such file"), atomic_path(tmp_path / "no/a") as partial:
        with_torch(partial)


def test_only_a_dead_process_loses_its_partial_file(tmp_path):
    dead = next(pid for pid in range(4_000_000, 5_000_000) if not psutil.pid_exists(pid))
    kept = {f".a.{os.getppid()}.partial.txt", f".b.{dead}.partial.txt"}
    for name in (*kept, f".a.{dead}.partial.txt"):
        (tmp_path / name).touch()
    with atomic_path(tmp_path / "a.txt") as partial:
        partial.write_text("new")
    assert {path.name for path in tmp_path.iterdir()} == {"a.txt", *kept}


def test_an_envs_error_while_recording_is_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(ConnectionError), HDF5Writer(tmp_path / "a.h5"):
        raise ConnectionError("the simulator went away")
    assert not list(tmp_path.iterdir())
