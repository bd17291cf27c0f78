import json
import pickle

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import COMPACT, ROOT, Fixed, assert_same, counters, row, through_a_file, tiny_buffer

from mylib.core import NonFiniteError, UsageError
from mylib.core.plain import to_plain
from mylib.data import (
    Collector,
    PrioritizedReplayBuffer,
    PrioritizedVectorReplayBuffer,
    ReplayBuffer,
)
from mylib.data.files import AssumptionWarning, convert
from mylib.data.store.sum_tree import SumTree


@pytest.fixture(params=["kernels", "numpy"])
def each_path(request, monkeypatch):
    if request.param == "numpy":
        without_kernels(monkeypatch)


def without_kernels(monkeypatch):
    for module in ("priorities", "sum_tree"):
        monkeypatch.setattr(f"mylib.data.store.{module}.jitted", lambda *_: None)


def with_priorities(*priorities, alpha=1.0, beta=1.0, **options):
    buffer = PrioritizedReplayBuffer(len(priorities), alpha, beta, **options)
    for t in range(len(priorities)):
        buffer.add(row(t))
    buffer.update_weight(np.arange(len(priorities)), np.array(priorities))
    return buffer


def shares(buffer, count=40_000):
    return np.bincount(buffer.sample_indices(count), minlength=buffer.maxsize) / count


def tiny_prioritized():
    """What files/prioritized-format-1.hdf5 and .pkl hold."""
    plain = tiny_buffer()
    buffer = PrioritizedVectorReplayBuffer(
        10, 2, alpha=0.5, beta=0.25, weight_norm=False, **COMPACT
    )
    settings_, masses = buffer.row_store.priorities.settings(), np.ones(10)
    buffer.set_state({**plain.get_state(), "priorities": to_plain([settings_, masses])})
    buffer.update_weight(np.arange(10), np.arange(10) / 4 + 0.5)
    return buffer


@pytest.mark.parametrize("size", [5, 1024, 1025, 40_000])
@pytest.mark.usefixtures("each_path")
def test_the_tree_draws_in_proportion_and_never_an_empty_leaf(size):
    rng, tree = np.random.default_rng(0), SumTree(size)
    assert tree.draw(1, rng) is None
    index = np.array([0, 1, size // 2, size - 1])
    tree.set(index, np.full(4, 1e250))  # which would leave a running sum with a large error
    tree.set(index, np.array([1, 0, 3, 4]) * 1e-9)
    drawn = tree.draw(40_000, rng)
    assert set(drawn) == {0, size // 2, size - 1} and tree.get(index[2:3]) == pytest.approx(3e-9)
    assert [np.mean(drawn == k) for k in index] == pytest.approx([1 / 8, 0, 3 / 8, 1 / 2], abs=0.01)


@pytest.mark.parametrize("share", [0.0, np.nextafter(1, 0)])
@pytest.mark.usefixtures("each_path")
def test_the_extremes_of_the_generator_find_a_leaf_with_weight(share):
    class Extreme:
        def random(self, shape):
            return np.full(shape, share)

    for weights in np.random.default_rng(0).lognormal(0, 9, (50, 3)):
        (tree := SumTree(40_000)).set(index := np.array([70, 71, 33_333]), weights)
        assert tree.draw(1, Extreme())[0] in index


@pytest.mark.usefixtures("each_path")
def test_chances_and_weights_by_hand():
    buffer = with_priorities(1, -4, 25, alpha=0.5, weight_norm=False)
    assert shares(buffer) == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.01)
    assert buffer[:].weight == pytest.approx([1, 1 / 2, 1 / 5])
    buffer.set_beta(2)
    assert buffer.get_weight([1, 2]) == pytest.approx([1 / 4, 1 / 25])
    assert with_priorities(1, 4, 8)[[1, 2]].weight == pytest.approx([1, 1 / 2])


@pytest.mark.parametrize("stack_num", [1, 3])
@pytest.mark.parametrize("size", [7, 1100, 33_000])
def test_the_kernels_draw_and_weigh_as_numpy_does(size, stack_num, monkeypatch):
    def history():
        np.random.seed(0)
        rng, seen = np.random.default_rng(0), []
        buffer = PrioritizedReplayBuffer(size, 0.7, 0.4, stack_num=stack_num)
        count, ends = size - 1, np.zeros(size - 1, bool)
        rows = np.arange(count)
        buffer.update(ReplayBuffer.from_data(rows, rows, rows * 1.0, ends, ends, ends, rows))
        for step in range(20):
            buffer.add(row(step, obs_next=step))
            batch, index = buffer.sample(33)
            buffer.update_weight(index[::-1], rng.lognormal(0, 5, 33).astype(np.float32))
            seen += [index, batch.weight]
        return np.concatenate([*seen, buffer.row_store.priorities.tree.sums])

    found = history()
    without_kernels(monkeypatch)
    np.testing.assert_allclose(found, history(), rtol=1e-12)


@pytest.mark.usefixtures("each_path")
@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint8, np.uint64])
def test_rows_may_be_named_by_any_integers(dtype):
    buffer = with_priorities(1, 1, 1)
    buffer.update_weight(np.array([2, 1], dtype), np.array([4, 2]))
    buffer.update_weight(np.array([-1]), np.array([8]))
    assert buffer.get_weight(np.arange(3, dtype=dtype)) == pytest.approx([1, 1 / 2, 1 / 8])


def test_weights_undo_the_bias_of_the_draw():
    batch, _ = with_priorities(1, 2, 30).sample(100_000)
    assert np.average(batch.obs, weights=batch.weight) == pytest.approx(1, abs=0.02)


def test_the_vector_buffer_honours_beta_and_weight_norm():
    buffer = PrioritizedVectorReplayBuffer(4, 2, alpha=1, beta=1, weight_norm=False)
    buffer.add(row([0, 1], [0, 0], [False] * 2, [False] * 2, [0, 0]))
    buffer.update_weight([0, 2], torch.tensor([[4.0], [16.0]], requires_grad=True))
    buffer.set_beta(0.5)
    assert buffer[:].weight == pytest.approx([1 / 2, 1 / 4])
    assert shares(buffer) == pytest.approx([0.2, 0, 0.8, 0], abs=0.01)


def test_a_new_row_gets_the_highest_priority_and_not_its_places_last():
    buffer = with_priorities(0.001, 3)
    buffer.update_weight(1, 1.0)
    buffer.add(row(9))
    assert shares(buffer) == pytest.approx([0.75, 0.25], abs=0.01)


def test_reset_clears_priorities():
    buffer = with_priorities(5, 5, 5)
    buffer.reset()
    with pytest.raises(UsageError, match="empty buffer"):
        buffer.sample(1)
    buffer.add(row(0))
    with pytest.raises(IndexError, match="holds no row 1"):
        buffer.update_weight(np.array([1]), 1.0)
    assert set(buffer.sample_indices(50)) == {0} and buffer.get_weight(0) == 1


@pytest.mark.parametrize(
    ("index", "priorities", "kind", "message"),
    [
        ([0, 1], [9, np.nan], NonFiniteError, "row 1 was given the priority nan"),
        ([1, 0], [9, -np.inf], NonFiniteError, "row 0 was given the priority -inf"),
        ([0, 1], [9, 1e300], NonFiniteError, "not a finite float32"),
        ([0, 1], [9, 9, 9], UsageError, "each of 2 rows, got 3"),
        ([0, 1], ["9", None], UsageError, "real priority"),
        ([0, 1], [9, 1j], UsageError, "real priority"),
        ([0, 2], [9, 9], IndexError, "holds no row 2"),
        (np.array([0, 2]), [9, 9], IndexError, "holds no row 2"),
        (np.array([0, -3]), [9, 9], IndexError, "out of bounds"),
    ],
)
@pytest.mark.usefixtures("each_path")
def test_a_bad_priority_is_refused_and_changes_nothing(index, priorities, kind, message):
    buffer = with_priorities(1, 2)
    before = pickle.dumps(buffer)
    with pytest.raises(kind, match=message):
        buffer.update_weight(index, priorities)
    assert pickle.dumps(buffer) == before


@pytest.mark.parametrize(("alpha", "beta"), [(-1, 1), (np.nan, 1), (99, 1), (1, -1), (1, np.inf)])
def test_bad_exponents_are_refused(alpha, beta):
    with pytest.raises(UsageError, match=r"(alpha|beta) must be"):
        PrioritizedReplayBuffer(4, alpha, beta)


def test_a_plain_one_for_several_envs_names_its_twin():
    with pytest.raises(TypeError, match="PrioritizedVectorReplayBuffer"):
        Collector(Fixed(), counters([1], [1]), PrioritizedReplayBuffer(9, 1, 1))


@settings(max_examples=60)
@given(st.data(), st.integers(1, 7), st.integers(1, 4), st.booleans())
def test_exactly_the_rows_with_their_history_can_be_drawn(data, capacity, depth, sample_avail):
    buffer = PrioritizedVectorReplayBuffer(
        2 * capacity, 2, alpha=1, beta=1, stack_num=depth, sample_avail=sample_avail
    )
    for ring, done in data.draw(st.lists(st.tuples(st.integers(0, 1), st.booleans()), max_size=25)):
        buffer.add(row([0], [0], [done], [False], [0]), [ring])
        buffer.update_weight(buffer.row_store.stored(), 2.0)
        if usable := set(buffer.sample_indices(0)):
            assert set(buffer.sample_indices(500)) == usable
        else:
            with pytest.raises(UsageError, match="frames of its stack"):
                buffer.sample(1)


def test_appended_rows_can_be_drawn():
    buffer = PrioritizedReplayBuffer(2, 1, 1)
    buffer.update(with_priorities(1, 1, 1))
    assert shares(buffer) == pytest.approx([0.5, 0.5], abs=0.01)
    (plain := ReplayBuffer(2)).update(buffer)
    assert "weight" not in plain[:]


def by_hdf5(buffer, folder):
    buffer.save_hdf5(folder / "a.hdf5")
    return ReplayBuffer.load_hdf5(folder / "a.hdf5")


def by_converting(buffer, folder):
    buffer.save_hdf5(folder / "a.hdf5")
    with pytest.warns(AssumptionWarning, match="priorities play no part"):
        convert([folder / "a.hdf5"], folder / "b.hdf5")
    return PrioritizedReplayBuffer.load_hdf5(folder / "b.hdf5")


def by_state(buffer, folder):
    twin = PrioritizedVectorReplayBuffer(1, 1, alpha=1, beta=1)
    twin.set_state(through_a_file(buffer.get_state(), folder))
    return twin


@pytest.mark.parametrize(
    "copied",
    [
        by_hdf5,
        by_converting,
        by_state,
        lambda buffer, _: pickle.loads(pickle.dumps(buffer)),
        lambda *_: ReplayBuffer.load_hdf5(ROOT / "test/files/prioritized-format-1.hdf5"),
        lambda *_: pickle.loads((ROOT / "test/files/prioritized-format-1.pkl").read_bytes()),
    ],
)
def test_a_saved_buffer_draws_and_grows_as_the_original_does(tmp_path, copied):
    def go_on(buffer):
        buffer.row_store.rng = np.random.default_rng(0)
        batches = [buffer.sample(50)[0]]
        obs = np.ones((2, 3), int)
        buffer.add(row(obs, [0, 0], [False] * 2, [False] * 2, [0, 0], obs_next=obs))
        return [*batches, buffer.sample(50)[0]]

    twin = copied(buffer := tiny_prioritized(), tmp_path)
    assert type(twin) is PrioritizedVectorReplayBuffer
    for ours, theirs in zip(go_on(buffer), go_on(twin)):
        assert_same(ours, theirs)


def test_an_empty_one_is_saved_with_its_settings(tmp_path):
    twin = by_hdf5(PrioritizedReplayBuffer(3, 0.5, 0.25), tmp_path)
    assert (
        type(twin) is PrioritizedReplayBuffer
        and twin.row_store.priorities.settings()["beta"] == 0.25
    )


def test_a_file_or_state_without_priorities_is_refused(tmp_path):
    with pytest.raises(UsageError, match="it has no priorities"):
        PrioritizedReplayBuffer.load_hdf5(ROOT / "test/files/buffer-format-1.hdf5")
    with pytest.raises(UsageError, match="without priorities"):
        with_priorities(1).set_state(tiny_buffer().get_state())


@pytest.mark.parametrize(
    ("masses", "settings_", "message"),
    [
        ([1.0, np.nan], {}, "not all positive and finite"),
        ([1.0, 0.0], {}, "not all positive and finite"),
        ([1.0], {}, "has 1 rows, not 2"),
        ([1, 1], {}, "not a list of numbers"),
        ([1.0, 1.0], {"lowest": 0}, "not all positive and finite"),
        ([1.0, 1.0], {"alpha": -1}, "alpha must be"),
    ],
)
def test_damaged_priorities_are_refused(tmp_path, masses, settings_, message):
    with_priorities(1, 2).save_hdf5(path := tmp_path / "a.hdf5")
    with h5py.File(path, "r+") as file:
        header = json.loads(file["header"][0])
        header["priorities"] |= settings_
        del file["priorities/mass"], file["header"]
        file["priorities/mass"], file["header"] = masses, np.array([json.dumps(header).encode()])
    with pytest.raises(UsageError, match=f"a.hdf5.*{message}"):
        ReplayBuffer.load_hdf5(path)
