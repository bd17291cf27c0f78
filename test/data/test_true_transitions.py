"""Nothing that is sampled joins two moments which did not follow each other."""

import copy
import pickle
import shutil

import h5py
import numpy as np
import pytest
import torch
from toys import ROOT, assert_same, row

from mylib.core import UsageError
from mylib.data import (
    Batch,
    Origin,
    PrioritizedReplayBuffer,
    PrioritizedVectorReplayBuffer,
    ReplayBuffer,
    VectorReplayBuffer,
    hold_out,
)
from mylib.data.files import HDF5Writer, convert, load_buffer
from mylib.policy import BasePolicy

pytestmark = pytest.mark.filterwarnings("ignore::mylib.data.files.AssumptionWarning")


def three_step_returns(buffer, rows):
    """Undiscounted, with a state's value equal to its observation."""

    def value(_, last):
        return torch.tensor(buffer[last].obs_next, dtype=torch.float32)

    batch = BasePolicy.compute_nstep_return(buffer[rows], buffer, np.array(rows), value, 1.0, 3)
    return batch.returns.flatten().tolist()


@pytest.mark.parametrize("last_before_break", [1, 255, 256])  # rows are read 256 at a time
@pytest.mark.parametrize("form", [np.asarray, lambda x: Batch(place=x), torch.as_tensor])
def test_from_data_ends_an_episode_at_a_break(last_before_break, form):
    obs, never = np.arange(300.0) + 1000 * (np.arange(300) > last_before_break), np.zeros(300, bool)
    for endings in ([never], [never] * 3):
        buffer = ReplayBuffer.from_data(form(obs), never, never, *endings, form(obs + 1))
        assert np.flatnonzero(buffer.truncated).tolist() == [last_before_break]
        assert not buffer.terminated.any()


@pytest.mark.parametrize("stacks_itself", [False, True])
@pytest.mark.parametrize("ignore_obs_next", [False, True])
def test_add_ends_an_episode_at_a_break(ignore_obs_next, stacks_itself):
    def seen(t):
        return np.array([t, t]) if stacks_itself else t

    buffer = ReplayBuffer(9, 2, ignore_obs_next, save_only_last_obs=stacks_itself)
    for t in (0, 1):
        buffer.add(row(seen(t), rew=1, obs_next=seen(t + 1)))
    with pytest.raises(ValueError, match="act"):
        buffer.add(row(seen(50), act=[1, 2], obs_next=seen(51)))
    assert not buffer.done.any()
    added = buffer.add(row(seen(50), rew=7, terminated=True, obs_next=seen(51)))
    assert np.ravel(added).tolist() == [2, 7, 1, 2]
    assert buffer[:].obs.tolist() == [[0, 0], [0, 1], [50, 50]]
    assert buffer[:].truncated.tolist() == [False, True, False]


FRAMES, CELLS, LAST = np.arange(12.0).reshape(4, 3), np.arange(4) + 3, np.arange(4) == 3


@pytest.mark.parametrize(
    ("obs", "after_rew", "reason"),
    [
        (FRAMES, (LAST, ~LAST), "differ in shape"),
        (CELLS, (LAST, ~LAST), "obs_next holds flags"),
        (CELLS, (LAST * 1.0, LAST * 0.0), "obs_next holds flags"),
        (FRAMES, (FRAMES, LAST), "done must be one flag"),
        (CELLS, (CELLS + 1, LAST, LAST, LAST), "terminated must be one flag"),
        (FRAMES, (LAST, LAST, LAST & False, FRAMES), "terminated but not done"),
    ],
)
def test_from_data_refuses_arguments_in_another_order(obs, after_rew, reason):
    with pytest.raises(UsageError, match=f"{reason}.* takes obs, act, rew, terminated"):
        ReplayBuffer.from_data(obs, np.zeros(4), np.zeros(4), *after_rew)


def test_a_break_in_tianshous_file_ends_the_episode(tmp_path):
    path = shutil.copy(ROOT / "test/files/tianshou/0.5.1-plain.hdf5", tmp_path)
    with h5py.File(path, "r+") as file:
        file["_meta/obs"][4] = [0, 77]  # as after a reset in mid-episode
    assert load_buffer(path).next([0, 3, 4]).tolist() == [1, 3, 5]


@pytest.fixture
def without_next_observations(tmp_path):
    """Two episodes that time out, at the observations 10 to 12 and 20 to 22."""
    with h5py.File(path := tmp_path / "flat.h5", "w") as file:
        file.update(observations=[10.0, 11, 12, 20, 21, 22], actions=[0] * 6, rewards=[1] * 6)
        file.update(terminals=[0] * 6, timeouts=[0, 0, 1] * 2)
    return path


@pytest.mark.parametrize("route", ["loaded", "lazy", "joined", "pickled", "split", "appended"])
def test_a_row_with_no_known_successor_is_not_learned_from(without_next_observations, route):
    path = without_next_observations
    if route == "joined":
        convert([path, path], path)
    buffer = load_buffer(path, lazy=route == "lazy")
    if route == "pickled":
        buffer = pickle.loads(pickle.dumps(buffer))
    if route == "split":
        buffer = hold_out(buffer, 0.5)[0]
    if route == "appended":
        source, buffer = buffer, PrioritizedReplayBuffer(9, 0.5, 0.5)
        buffer.update(source)
    rows = buffer.sample(100)[0]
    assert set(rows.obs_next - rows.obs) == {1}
    assert three_step_returns(buffer, [0, 1]) == [2 + 12, 1 + 12]


@pytest.mark.parametrize(
    "buffer",
    [
        ReplayBuffer(4, ignore_obs_next=True),
        VectorReplayBuffer(4, 1, stack_num=2),
        PrioritizedReplayBuffer(4, 0.5, 0.5),
        PrioritizedVectorReplayBuffer(4, 1, 0.5, 0.5),
    ],
    ids=lambda buffer: type(buffer).__name__,
)
def test_a_shallow_copy_has_rows_of_its_own(buffer):
    for t in range(4):
        buffer.add(Batch.stack([row(t, obs_next=t + 1)]), [0])
    before, twin = buffer[:], copy.copy(buffer)
    twin.add(Batch.stack([row(4, rew=9, obs_next=5)]), [0])
    assert_same(buffer[:], before)
    assert type(twin) is type(buffer) and twin[:].rew[-1] == 9


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_lazy_buffer_reads_the_same_rows(without_next_observations, duplicate):
    with load_buffer(without_next_observations, lazy=True) as buffer:
        buffer.origin = Origin("Maze-v0")
        with duplicate(buffer) as twin:
            assert twin[:].obs.tolist() == buffer[:].obs.tolist() and twin.origin.task == "Maze-v0"
    convert([without_next_observations] * 2, without_next_observations)
    with pytest.raises(UsageError, match="has changed"):
        duplicate(buffer)


def test_a_split_refuses_to_sample_rows_that_were_overwritten(without_next_observations):
    whole = load_buffer(without_next_observations)
    part = copy.copy(hold_out(whole, 0.5)[0])
    assert part[:].obs.tolist() == [10, 11, 12]
    whole.add(row(30.0))
    with pytest.raises(UsageError, match="call hold_out again"):
        part.sample(1)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (ReplayBuffer, [4]),
        (VectorReplayBuffer, [4, 2]),
        (PrioritizedReplayBuffer, [4, 1, 1]),
        (PrioritizedVectorReplayBuffer, [4, 2, 1, 1]),
        (HDF5Writer, ["never.h5"]),
    ],
)
def test_a_misspelt_option_is_named(kind, arguments):
    with pytest.raises(TypeError, match="ignore_next_obs"):
        kind(*arguments, ignore_next_obs=True)


def test_a_loader_refuses_what_it_cannot_honour(tmp_path):
    with pytest.raises(UsageError, match="lazily"):
        load_buffer(ROOT / "test/files/buffer-format-1.pkl", lazy=True)
    with pytest.raises(UsageError, match="cannot be a PrioritizedReplayBuffer"):
        PrioritizedReplayBuffer.load_hdf5(ROOT / "test/files/prioritized-format-1.hdf5", lazy=True)
    (buffer := ReplayBuffer(1)).add(row(torch.ones(2)))
    buffer.save_hdf5(tmp_path / "a.h5")
    with pytest.raises(UsageError, match="leave out device='cuda'"):
        ReplayBuffer.load_hdf5(tmp_path / "a.h5", device="cuda")
