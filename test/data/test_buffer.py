import pickle
import threading

import h5py
import numpy as np
import pytest
import torch
from toys import COMPACT, ROOT, assert_same, row, through_a_file, tiny_buffer

from mylib.core import MemoryLimitError
from mylib.data import Batch, ReplayBuffer, VectorReplayBuffer


def filled(size, count, ends=(), **options):
    """Row t observes t and is paid 1. Its next observation is t + 1, or -t at an end."""
    buffer = ReplayBuffer(size, **options)
    for t in range(count):
        buffer.add(row(t, 1, t in ends, obs_next=-t if t in ends else t + 1))
    return buffer


def test_add_reports_each_episode_as_it_ends():
    buffer = ReplayBuffer(3)
    reports = [buffer.add(row(t, rew=t, terminated=t in (1, 4))) for t in range(5)]
    index, returns, lengths, starts = np.concatenate(reports, axis=1).tolist()
    assert (index, starts) == ([0, 1, 2, 0, 1], [0, 0, 2, 2, 2])
    assert (returns, lengths) == ([0, 1, 0, 0, 9], [0, 2, 0, 0, 3])


def test_rings_own_consecutive_rows():
    buffer = VectorReplayBuffer(10, 3)
    buffer.add(row([1, 2], [0, 0], [False, True], [False] * 2, [0, 0]), buffer_ids=[2, 0])
    assert (buffer.maxsize, len(buffer)) == (12, 2)
    assert buffer.obs.tolist() == [2, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0]
    assert buffer.last_index.tolist() == [0, 4, 8] and buffer.unfinished_index().tolist() == [8]
    assert buffer[:].obs.tolist() == buffer[:5].obs.tolist() == [2, 1] and buffer[-1].obs == 1
    with pytest.raises(IndexError, match="no row 1"):
        buffer[[0, 1]]
    with pytest.raises(ValueError, match="distinct"):
        buffer.add(buffer[:], buffer_ids=[1, 1])


def test_prev_and_next_stop_at_episode_ends_and_at_the_write_position():
    buffer = filled(5, 7, ends=[3])  # holds 5 6 | 2 3 (end) 4
    assert buffer.prev(np.arange(5)).tolist() == [4, 0, 2, 2, 4]
    assert buffer.next(np.arange(5)).tolist() == [1, 1, 3, 3, 0]
    assert buffer.next(4) == 0 and np.ndim(buffer.next(4)) == 0
    assert buffer.sample_indices(0).tolist() == [2, 3, 4, 0, 1]
    assert len(buffer.sample_indices(-1)) == 0


def test_stacks_are_padded_with_the_episodes_first_frame():
    buffer = filled(9, 5, ends=[1], stack_num=3)
    assert buffer[:].obs.tolist() == [[0, 0, 0], [0, 0, 1], [2, 2, 2], [2, 2, 3], [2, 3, 4]]
    assert buffer[:].obs_next.tolist() == [[0, 0, 1], [0, 1, -1], [2, 2, 3], [2, 3, 4], [3, 4, 5]]
    assert buffer.get(4, "rew", stack_num=2).tolist() == [1, 1] and buffer[4].rew == 1
    assert buffer[np.array([[1], [4]])].obs.shape == (2, 1, 3)
    assert buffer.get(0, "nothing", default_value="none") == "none"


def test_rows_whose_history_was_overwritten_are_not_sampled():
    buffer = filled(5, 7, stack_num=3)
    assert set(buffer.obs[buffer.sample_indices(500)]) == set(buffer.obs[buffer.sample_indices(0)])
    assert buffer[:].obs[:, -1].tolist() == [4, 5, 6]
    assert len(filled(5, 7, ends=[1], stack_num=3)[:]) == 5  # an episode starts at the oldest row
    with pytest.raises(ValueError, match="no stored row has the 3 frames"):
        filled(2, 7, stack_num=3).sample(1)


def test_sample_avail_draws_only_unpadded_stacks():
    buffer = filled(50, 50, ends=range(3, 50), stack_num=3, sample_avail=True)
    assert set(buffer.sample_indices(100)) == {2, 3}


def test_sampling_is_uniform_over_rows_and_not_over_rings():
    buffer = VectorReplayBuffer(20, 2)
    for ring in [0] * 9 + [1]:
        buffer.add(Batch.stack([row(ring)]), [ring])
    assert buffer.sample(20_000)[0].obs.mean() == pytest.approx(0.1, abs=0.01)


def test_an_empty_buffer_says_so():
    assert len(ReplayBuffer(3).sample(0)[1]) == 0
    with pytest.raises(ValueError, match="empty buffer"):
        ReplayBuffer(3).sample(1)


def test_without_any_obs_next_the_following_row_stands_in():
    buffer = ReplayBuffer(5, ignore_obs_next=True)
    for t in range(4):
        buffer.add(row(t, terminated=t == 1))
    assert buffer[:].obs_next.tolist() == [1, 1, 3, 3]


def test_frames_are_stored_once_as_uint8():
    buffer = ReplayBuffer(2000, **COMPACT)
    frames = np.random.randint(256, size=(2003, 20, 20), dtype=np.uint8)
    for t in range(2000):
        buffer.add(row(frames[t : t + 3], obs_next=frames[t + 1 : t + 4]))
    assert buffer.obs.shape == (2000, 20, 20) and buffer[5].obs_next.dtype == np.uint8
    assert len(pickle.dumps(buffer)) < 1.1 * frames.nbytes
    np.testing.assert_array_equal(buffer[0].obs, frames[:3])  # a first stack that is no padding


@pytest.mark.parametrize(
    "values",
    [
        [1, 0.5],
        [np.uint8(1), 300, -1],
        [True, 2],
        [np.float32(1), 0.1],
        [2**60 + 1, 0.5],
        ["a", "much longer"],
        [1, "text"],
    ],
)
@pytest.mark.parametrize("ignore_obs_next", [False, True])
def test_a_stored_value_reads_back_unchanged(values, ignore_obs_next):
    buffer = ReplayBuffer(5, ignore_obs_next=ignore_obs_next)
    for value, following in zip(values, values[::-1]):
        buffer.add(row(value, act=value, obs_next=following, info={"x": value}))
    rows = buffer[:]
    assert rows.obs.tolist() == rows.act.tolist() == rows.info.x.tolist() == values
    assert rows.obs_next.tolist() == values[::-1]


def test_rewards_are_floats_and_may_be_vectors():
    buffer = ReplayBuffer(3)
    buffer.add(row(0, rew=[1, 2]))
    _, returns, *_ = buffer.add(row(0, rew=[3, 4], terminated=True))
    assert buffer.rew.dtype == np.float64 and returns.tolist() == [[4, 6]]


def test_tensors_read_back_as_tensors_without_their_graph():
    buffer = ReplayBuffer(3)
    buffer.add(row(0, policy={"logp": torch.ones(2, requires_grad=True)}, extra=5))
    assert torch.equal(buffer[0].policy.logp, torch.ones(2)) and buffer[0].extra == 5
    assert not buffer[:].policy.logp.requires_grad


def test_the_buffer_owns_its_data():
    obs, ragged = np.zeros(2), [[1], [2, 3]]
    buffer = ReplayBuffer(3, ignore_obs_next=True)
    buffer.add(row(obs, obs_next=obs, info={"ragged": ragged}))
    obs += 1
    ragged[0].append(9)
    buffer[0].obs[:] = 7
    assert buffer[0].obs.tolist() == buffer[0].obs_next.tolist() == [0, 0]
    assert buffer[0].info.ragged.tolist() == [[1], [2, 3]]


def test_info_is_free_form_and_leaves_nothing_stale():
    lock = threading.Lock()
    infos = [{"a": 1}, {"a": np.ones(2), "b": {"c": 1}}, {"a": {"d": 2}, "b": "text"}, {"e": lock}]
    buffer = ReplayBuffer(4)
    for info in infos:
        buffer.add(row(0, info=info))
    stored = buffer[:].info
    np.testing.assert_equal(list(stored.a), [1, np.ones(2), {"d": 2}, None])
    assert (stored.b[1], stored.b[2], stored.e[3]) == ({"c": 1}, "text", lock)
    buffer.add(row(0))
    assert buffer.info.a[0] is None


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"obs": {"x": np.zeros((3, 5))}}, r"obs\.x"),
        ({"obs": np.zeros((3, 2))}, "obs"),
        ({"obs_next": {"x": np.zeros((3, 5))}}, r"obs_next\.x"),
        ({"act": [1, 2]}, "act"),
        ({"rew": "high"}, "rew"),
        ({"rew": None}, "rew"),
        ({"truncated": [True, False]}, "truncated"),
    ],
)
def test_a_malformed_core_field_is_named_and_changes_nothing(change, key):
    good = row({"x": np.arange(6).reshape(3, 2)}, 1, obs_next={"x": np.arange(2, 8).reshape(3, 2)})
    buffer = ReplayBuffer(1, **COMPACT)
    buffer.add(good)
    before = pickle.dumps(buffer)
    with pytest.raises(ValueError, match=key):
        buffer.add(Batch(good, **change))
    assert pickle.dumps(buffer) == before


def test_columns_cannot_be_rebound():
    with pytest.raises(AttributeError, match="storage"):
        filled(3, 1).rew = np.zeros(3)


def test_a_buffer_that_cannot_fit_says_how_much_it_needs():
    with pytest.raises(MemoryLimitError, match=r"10,000,000 rows needs 20,000\.19 GB"):
        ReplayBuffer(10**7).add(row(np.zeros(2 * 10**6, np.uint8)))
    with pytest.raises(MemoryLimitError):
        ReplayBuffer(10**14)


def test_reset_can_keep_the_open_episodes_statistics():
    for keep, length in ((True, 3), (False, 1)):
        buffer = filled(5, 2)
        buffer.reset(keep_statistics=keep)
        assert buffer.add(row(9, terminated=True))[2] == length
        assert buffer[:].obs.tolist() == [9]


def test_merging_keeps_order_boundaries_and_final_observations():
    source = VectorReplayBuffer(6, 2, ignore_obs_next=True)
    for t in range(4):
        obs = np.array([t, 10 + t])
        source.add(row(obs, [1, 1], [t == 2, False], [False] * 2, [0, 0], obs_next=obs + 100))
    target = filled(9, 1, ignore_obs_next=True)
    assert target.update(source).tolist() == [1, 2, 3, 4, 5, 6]
    rows = target[:]
    assert rows.obs.tolist() == [0, 1, 2, 3, 11, 12, 13]
    assert rows.obs_next.tolist() == [1, 101, 102, 103, 111, 112, 113]
    assert np.flatnonzero(rows.terminated).tolist() == [2]
    assert np.flatnonzero(rows.truncated).tolist() == [0, 3]
    assert np.ravel(target.add(row(14, 1, True))).tolist() == [7, 4, 4, 4]
    with pytest.raises(NotImplementedError):
        source.update(target)


@pytest.mark.parametrize("options", [COMPACT, {}])
def test_merging_keeps_stacks_whole(options):
    source = ReplayBuffer(400, **COMPACT)
    for t in range(450):
        source.add(row(np.arange(t, t + 3), truncated=t == 99, obs_next=np.arange(t + 1, t + 4)))
    target = ReplayBuffer(500, **options)
    target.update(source)
    assert_same(target[:], source[:])


def test_from_data_takes_datasets_and_its_last_row_is_the_newest(tmp_path):
    ends = np.arange(600) == 299
    with h5py.File(tmp_path / "data.h5", "w") as file:
        obs = file.create_dataset("obs", data=np.arange(600))
        buffer = ReplayBuffer.from_data(obs, obs, obs, ends, ~np.ones(600, bool), ends, obs[:] + 1)
    assert buffer.next([0, 299, 599]).tolist() == [1, 299, 599]
    assert buffer.obs.tolist() == list(range(600))
    with pytest.raises(ValueError, match="equal lengths"):
        ReplayBuffer.from_data([1, 2], [1], [1], [0], [1])


def from_state(buffer, tmp_path):
    twin = VectorReplayBuffer(1, 1)
    twin.set_state(through_a_file(buffer.get_state(), tmp_path))
    return twin


@pytest.mark.parametrize(
    "reload",
    [
        lambda buffer, _: pickle.loads(pickle.dumps(buffer)),
        lambda *_: pickle.loads((ROOT / "test/files/buffer-format-1.pkl").read_bytes()),
        from_state,
    ],
    ids=["pickle", "format 1", "state"],
)
def test_a_reloaded_buffer_samples_and_grows_as_the_saved_one_would(reload, tmp_path):
    buffer = tiny_buffer()
    twin = reload(buffer, tmp_path)
    assert type(twin) is VectorReplayBuffer and twin.options == buffer.options
    assert_same(twin.sample(20)[0], buffer.sample(20)[0])
    last = row(np.ones((2, 3), int), [1, 1], [True] * 2, [False] * 2, [0, 0])
    np.testing.assert_equal(twin.add(last), buffer.add(last))
    assert_same(twin[:], buffer[:])


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="format 99; upgrade"):
        ReplayBuffer(1).set_state({**tiny_buffer().get_state(), "format": 99})
