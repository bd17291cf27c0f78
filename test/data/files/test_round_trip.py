"""What survives a save and a load. test_against_a_list.py covers positions and stacks."""

import json
import pickle
import tracemalloc

import gymnasium as gym
import h5py
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import COMPACT, ROOT, Fixed, assert_same, row, tiny_buffer

from mylib.core import MemoryLimitError
from mylib.data import Batch, Collector, Origin, ReplayBuffer, VectorReplayBuffer
from mylib.data.files import HDF5Writer, load_buffer
from mylib.env import DummyVectorEnv


@pytest.fixture
def path(tmp_path):
    return tmp_path / "buffer.hdf5"


def reloaded(buffer, path, **options):
    buffer.save_hdf5(path)
    return ReplayBuffer.load_hdf5(path, **options)


def frames(count):
    buffer = ReplayBuffer(count, ignore_obs_next=True)
    for t in range(count):
        buffer.add(row(np.full((84, 84), t % 256, np.uint8), terminated=t % 500 == 499))
    return buffer


@pytest.mark.parametrize("compression", ["gzip", "lzf", None, "the file of format 1"])
def test_a_loaded_buffer_samples_and_grows_as_the_saved_one_would(path, compression):
    buffer = tiny_buffer()
    if compression == "the file of format 1":
        path = ROOT / "test/files/buffer-format-1.hdf5"
    else:
        buffer.save_hdf5(path, compression)
    np.random.seed(1)  # as `tiny_buffer` does
    twin = ReplayBuffer.load_hdf5(path)
    assert type(twin) is VectorReplayBuffer and twin.options == buffer.options
    assert_same(twin.sample(20)[0], buffer.sample(20)[0])
    last = row(np.ones((2, 3), int), [1, 1], [True] * 2, [False] * 2, [0, 0])
    np.testing.assert_equal(twin.add(last), buffer.add(last))
    assert_same(twin[:], buffer[:])


def test_plain_h5py_reads_it(path):
    tiny_buffer().save_hdf5(path)
    with h5py.File(path) as file:
        assert file.attrs["mylib_buffer_version"] == 1
        assert json.loads(file["header"][0])["options"]["stack_num"] == 3
        assert file["rows/obs"].compression == "gzip"
        assert file["rows/obs"][:][file["stream"][:] == 1].tolist() == [54, 55, 56, 57, 58]


VALUES = [
    *("text", "é\0 and \ud800", None, 2**70, 1.5, True, b"\0\xff", 1j),
    *((1, "a"), {3}, {1: [None]}, np.arange(3), np.eye(2, dtype=np.float16)),
]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
def test_values_of_any_plain_type_come_back(path, lazy, streamed, monkeypatch):
    monkeypatch.setattr("mylib.data.formats.writer._MAX_BLOCK_ROWS", 2)
    buffer = ReplayBuffer(len(VALUES))
    with HDF5Writer(path) as writer:
        for t, value in enumerate(VALUES):
            obs = {"a/b": t if t < 8 else t + 0.5, "": f"mot {t}", ".": {"%2F": np.ones(9) * t}}
            info = {"value": np.array([None], object).reshape(()), **({"late": t} if t > 6 else {})}
            info["value"][()] = value
            for target in (buffer, writer):
                target.add(row(obs, info=info))
    twin = (
        ReplayBuffer.load_hdf5(path, lazy=lazy) if streamed else reloaded(buffer, path, lazy=lazy)
    )
    assert_same(twin[:], buffer[:])
    assert list(map(type, twin[:].info.value)) == list(map(type, buffer[:].info.value))


@pytest.mark.parametrize(
    "values",
    [
        [1] * 5 + [0.5],
        [2**62 + 1] * 5 + [0.5],
        [1] * 5 + ["a"],
        [1] * 5 + [[1, 2]],
        ["a"] * 5 + [None],
    ],
)
def test_a_streamed_column_widens_after_rows_were_written(path, values, monkeypatch):
    monkeypatch.setattr("mylib.data.formats.writer._MAX_BLOCK_ROWS", 1)
    with HDF5Writer(path) as writer:
        for value in values:
            writer.add(row(0, info={"x": value}))
    assert [np.asarray(x).tolist() for x in ReplayBuffer.load_hdf5(path).info.x] == values


def test_an_object_is_dropped_from_info_with_a_warning_and_refused_elsewhere(path):
    buffer = ReplayBuffer(1)
    buffer.add(row(0, info={"handle": object()}))
    with pytest.warns(UserWarning, match="info.handle holds a object"):
        assert reloaded(buffer, path)[0].info.handle is None
    buffer.add(row(object()))
    with pytest.raises(ValueError, match="obs holds a object"):
        buffer.save_hdf5(path)
    assert ReplayBuffer.load_hdf5(path)[0].obs == 0


def test_tensors_attributes_and_subclasses_survive(path):
    class Mine(ReplayBuffer):
        pass

    buffer = Mine(3)
    buffer.note = {"by": ("me", 1)}
    buffer.add(row(0, policy={"hidden": torch.ones(2)}))
    buffer.save_hdf5(path)
    twin = Mine.load_hdf5(path)
    assert type(twin) is Mine and twin.note == buffer.note
    assert torch.equal(twin[0].policy.hidden, torch.ones(2))


def test_an_empty_buffer_survives(path):
    twin = reloaded(VectorReplayBuffer(6, 2, **COMPACT), path)
    assert (len(twin), twin.maxsize, twin.buffer_num, twin.stack_num) == (0, 6, 2, 3)


def test_the_file_records_where_a_collectors_rows_came_from(path):
    envs = DummyVectorEnv([lambda: gym.make("FrozenLake-v1", is_slippery=False)])
    Collector(Fixed(), envs, buffer := ReplayBuffer(4)).collect(n_step=2)
    origin = reloaded(buffer, path).origin
    assert origin == buffer.origin
    assert (origin.task, origin.action_space) == ("FrozenLake-v1", spaces.Discrete(4))
    assert origin.preprocessing["env_kwargs"]["is_slippery"] is False


def test_nested_spaces_survive(path):
    buffer = ReplayBuffer(1)
    parts = (spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3]), spaces.Text(4))
    box = spaces.Box(np.float32([0, -np.inf]), np.float32([1, 2]))
    buffer.origin = Origin(None, spaces.Dict(box=box, rest=spaces.Tuple(parts)))
    assert reloaded(buffer, path).origin == buffer.origin


def test_a_lazy_buffer_is_read_only_and_its_fields_are_views(path):
    buffer = frames(10)
    with reloaded(buffer, path, lazy=True) as lazy:
        for index in (3, -1, [7, 2, 2], np.s_[2:9:3], np.s_[4, :2], np.arange(10) % 2 == 0):
            np.testing.assert_array_equal(lazy.obs[index], buffer.obs[index])
        changes = (lazy.reset, lambda: lazy.add(row(0)), lambda: lazy.update(buffer))
        for change in (*changes, lambda: lazy.obs.__setitem__(0, 1), lambda: lazy.rew.fill(1)):
            with pytest.raises(ValueError, match="read-only"):
                change()
        with pickle.loads(pickle.dumps(lazy)) as twin:
            assert_same(twin.sample(5)[0], lazy.sample(5)[0])


def test_a_lazy_buffer_can_be_saved_over_its_own_file(path):
    with reloaded(tiny_buffer(), path, lazy=True) as lazy:
        lazy.save_hdf5(path)
    assert_same(ReplayBuffer.load_hdf5(path)[:], tiny_buffer()[:])


def test_what_would_not_fit_is_refused_or_read_lazily(path, monkeypatch):
    frames(3000).save_hdf5(path)
    assert isinstance(load_buffer(path).obs, np.ndarray)
    for module in ("core.resources", "data.formats.opening"):
        monkeypatch.setattr(f"mylib.{module}.usable_memory", lambda: 20_000_000)
    with pytest.raises(MemoryLimitError, match=r"buffer.hdf5.*0\.02 GB.*lazy=True"):
        ReplayBuffer.load_hdf5(path)
    with load_buffer(path) as lazy:
        assert lazy[2999].obs[0, 0] == 2999 % 256


def test_saving_and_loading_make_no_second_copy(path, monkeypatch):
    monkeypatch.setattr("mylib.data.formats.column._BLOCK_BYTES", 2**18)
    buffer = frames(2000)
    tracemalloc.start()
    try:
        buffer.save_hdf5(path)
        saving = tracemalloc.get_traced_memory()[1]
        ReplayBuffer.load_hdf5(path)
        loading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert saving < 0.1 * buffer.obs.nbytes and loading < 1.1 * buffer.obs.nbytes


def test_a_writer_answers_add_as_a_buffer_does(path):
    buffer = ReplayBuffer(9)
    with HDF5Writer(path) as writer:
        for t in range(5):
            step = row(t, rew=t, terminated=t == 2)
            np.testing.assert_equal(writer.add(step), buffer.add(step))
    with pytest.raises(ValueError, match="closed"):
        writer.add(Batch(step))
