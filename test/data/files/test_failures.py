"""Saves that fail, and files that must be refused."""

import json
import pickle
import subprocess
import sys
import zlib

import h5py
import numpy as np
import pytest
from toys import assert_same, row, tiny_buffer

from mylib.core import MylibError
from mylib.data import ReplayBuffer
from mylib.data.files import HDF5Writer, load_buffer
from mylib.data.formats import inflate

SAVE_NOISE = """
import os, signal, sys
import numpy as np
from mylib.data import ReplayBuffer
from mylib.data.formats import native

obs = np.random.randint(256, size=(1500, 84, 84), dtype=np.uint8)
flags = np.zeros(len(obs), bool)
buffer = ReplayBuffer.from_data(obs, flags, flags, flags, obs)
if sys.argv[2] == "killed":
    native.Output.finish = lambda *_: os._exit(9)
else:
    import resource
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
buffer.save_hdf5(sys.argv[1], None)
"""


@pytest.fixture
def path(tmp_path):
    tiny_buffer().save_hdf5(tmp_path / "buffer.hdf5")
    return tmp_path / "buffer.hdf5"


def assert_intact(path):
    assert_same(ReplayBuffer.load_hdf5(path)[:], tiny_buffer()[:])


@pytest.mark.thorough
def test_a_killed_save_leaves_the_earlier_file(path):
    assert subprocess.run([sys.executable, "-c", SAVE_NOISE, path, "killed"]).returncode == 9
    assert_intact(path)


def test_a_full_disk_leaves_the_earlier_file_and_nothing_else(path):
    pytest.importorskip("resource")
    command = [sys.executable, "-c", SAVE_NOISE, path, "full"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and f"Cannot write {path}: File too large" in done.stderr
    assert_intact(path)
    assert list(path.parent.iterdir()) == [path]


def test_an_interrupted_recording_leaves_the_earlier_file_and_nothing_else(path):
    with pytest.raises(KeyboardInterrupt), HDF5Writer(path) as writer:
        writer.add(row(0))
        raise KeyboardInterrupt
    assert_intact(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["missing/buffer.hdf5", ".", "buffer.hdf5/inside", "x" * 250])
def test_a_path_that_cannot_be_written_is_refused_at_once(path, name):
    with pytest.raises(ValueError, match="Cannot write"):
        HDF5Writer(path.parent / name)


def in_header(**changes):
    def edit(file):
        header = {**json.loads(file.pop("header")[0]), **changes}
        file["header"] = np.array([json.dumps(header).encode()])

    return edit


def replacing(name, make):
    def edit(file):
        del file[name]
        make(file, name)

    return edit


def virtual(file, name):
    layout = h5py.VirtualLayout((10,), int)
    layout[:] = h5py.VirtualSource("other.hdf5", "x", (10,))
    file.create_virtual_dataset(name, layout)


def linking(link):
    return replacing("rows/obs", lambda file, name: file.__setitem__(name, link))


def declaring(**options):
    return replacing("rows/obs", lambda file, name: file.create_dataset(name, **options))


EDITS = {
    "format version 2; upgrade": lambda file: file.attrs.modify("mylib_buffer_version", 2),
    "not a buffer of mylib's": lambda file: file.attrs.pop("mylib_buffer_version"),
    "nested more than 32 deep": lambda file: file.create_group("rows" + "/a" * 40),
    "nested more than": lambda file: file.__setitem__("rows/loop", file["rows"]),
    "is a link": linking(h5py.ExternalLink("other.hdf5", "x")),
    "is a link, which": linking(h5py.SoftLink("/rows/act")),
    "in another file": replacing("rows/obs", virtual),
    "data in another file": declaring(shape=10, dtype=int, external=[("other.bin", 0, 80)]),
    "does not hold that much": declaring(shape=(10**12, 8), dtype=int, chunks=(1, 8)),
    "not hold that much": declaring(shape=(10, 1000), dtype=int),
    "bytes in one row": declaring(shape=(10, 10**6, 10**6), dtype=int, chunks=(1, 9, 9)),
    "has 3 rows, not 10": declaring(data=[1, 2, 3]),
    "not a column of numbers": declaring(data=np.zeros(10, "i4,i4")),
    "lacks 'rew'": lambda file: file.pop("rows/rew"),
    "points outside": lambda file: file["stream"].__setitem__(0, 7),
    "the limit is 2,147": in_header(capacity=10**15),
    "positions do not agree": in_header(cursor=[9, 9]),
    "frames in a stack": in_header(options={**tiny_buffer().options, "stack_num": 10**9}),
    "too large": in_header(
        action_space={"type": "Box", "dtype": "int8", "shape": [10**6] * 2, "low": 0, "high": 1}
    ),
    "unknown kind": in_header(attributes={"x": '{"pickle": "00"}'}),
    "recursion": in_header(attributes={"x": "[" * 100_000}),
}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("reason", EDITS)
def test_a_wrong_file_is_refused_with_its_path_and_the_reason(path, reason, lazy):
    with h5py.File(path, "r+") as file:
        EDITS[reason](file)
    with pytest.raises(MylibError, match=rf"Cannot load .*buffer\.hdf5: .*{reason}"):
        ReplayBuffer.load_hdf5(path, lazy=lazy)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.hdf5", lambda whole: whole[:-100], "truncated"),
        ("a.hdf5", lambda _: b"", "not an HDF5 file"),
        ("a.hdf5", lambda _: pickle.dumps(tiny_buffer()), "not an HDF5 file"),
        ("a.pkl", lambda _: pickle.dumps(tiny_buffer())[:-9], "not a whole pickle"),
        ("a.pkl", lambda whole: whole, "not a whole pickle"),
        ("a.PKL", lambda _: pickle.dumps([]), "holds a list"),
        ("a.pkl", lambda _: b"ctianshou.data\nReplayBuffer\n.", "Tianshou's pickle"),
        ("a.h5", None, "no such file"),
    ],
)
def test_other_bytes_are_refused(path, name, content, reason):
    if content:
        path.with_name(name).write_bytes(content(path.read_bytes()))
    with pytest.raises(ValueError, match=f"Cannot load .*{name}: .*{reason}"):
        load_buffer(path.with_name(name))


@pytest.mark.parametrize("compression", ["gzip", None])
def test_a_changed_byte_never_gives_other_rows(path, compression):
    (buffer := tiny_buffer()).save_hdf5(path, compression)
    with h5py.File(path) as file:
        starts = [file[name].id.get_chunk_info(0).byte_offset for name in ("rows/obs", "rows/rew")]
    whole = path.read_bytes()
    for position in [start + k for start in starts for k in (2, 9, 20)]:
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 16]) + whole[position + 1 :])
        try:
            twin = ReplayBuffer.load_hdf5(path)
        except MylibError:
            continue
        assert_same(twin[:], buffer[:])


def with_first_chunk(path, pack, skipped_filters=0):
    """Saves frames, and replaces their first chunk with `pack` of its bytes."""
    obs, flags = np.random.randint(256, size=(6, 84, 84), dtype=np.uint8), np.zeros(6, bool)
    ReplayBuffer.from_data(obs, flags, flags, flags, obs).save_hdf5(path)
    with h5py.File(path, "r+") as file:
        frames = file["rows/obs"].id
        frames.write_direct_chunk((0, 0, 0), pack(obs[:4].tobytes()), skipped_filters)
    return obs


@pytest.mark.parametrize(
    "pack",
    [
        lambda data: zlib.compress(data[1:]),
        lambda data: zlib.compress(data + bytes(10**7)),
        lambda data: zlib.compress(data)[:-4],  # without its checksum
        lambda data: zlib.compress(data)[:-4] + b"0000",
    ],
)
def test_a_damaged_chunk_of_frames_is_refused(path, pack):
    with_first_chunk(path, pack)
    with pytest.raises(MylibError, match=r"buffer\.hdf5.*is damaged"):
        ReplayBuffer.load_hdf5(path)


def test_a_chunk_that_hdf5_left_uncompressed_is_read(path):
    obs = with_first_chunk(path, bytes, skipped_filters=1)
    assert np.array_equal(ReplayBuffer.load_hdf5(path).obs, obs)


@pytest.mark.parametrize("pack, skipped_filters", [(zlib.compress, 0), (bytes, 1)])
def test_any_choice_of_frames_equals_the_array(path, pack, skipped_filters):
    obs = with_first_chunk(path, pack, skipped_filters)
    with ReplayBuffer.load_hdf5(path, lazy=True) as buffer:
        for shape in [(), (0,), (1,), (30,), (5, 4)]:
            rows = np.random.default_rng(0).integers(len(obs), size=shape)
            assert np.array_equal(buffer.obs[rows], obs[rows])


@pytest.mark.parametrize("room, reads", [(2**28, 0), (1000, 3)])
def test_sampled_chunks_stay_in_memory_only_if_they_fit(path, room, reads, monkeypatch):
    obs, flags = np.random.randint(256, size=(50, 84, 84), dtype=np.uint8), np.zeros(50, bool)
    ReplayBuffer.from_data(obs, flags, flags, flags, obs).save_hdf5(path)
    monkeypatch.setattr(inflate, "_MOST_KEPT_BYTES", room)
    with ReplayBuffer.load_hdf5(path, lazy=True) as buffer:
        assert np.array_equal(buffer.obs[[49, 0]], obs[[49, 0]])
        calls, read = [], inflate.Inflater.packed_chunk
        monkeypatch.setattr(
            inflate.Inflater, "packed_chunk", lambda *a: calls.append(1) or read(*a)
        )
        assert np.array_equal(buffer.obs[[30, 9, 48]], obs[[30, 9, 48]]) and len(calls) == reads


def test_a_file_cannot_replace_a_buffers_methods(path):
    with h5py.File(path, "r+") as file:
        in_header(attributes={"sample": "1", "row_store": "1", "note": "1"})(file)
    buffer = ReplayBuffer.load_hdf5(path)
    assert buffer.note == 1 and len(buffer.sample(3)[0]) == 3
