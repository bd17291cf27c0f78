"""Rows that are like the stored ones take a shorter way in, which must change nothing."""

import copy

import numpy as np
import pytest

from mylib.core.jit import has_numba
from mylib.data import Batch, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.data.store import store, tally


def rows(rng, count, **changed):
    usual = dict(
        obs={"seen": rng.random((count, 2), np.float32)},
        act=rng.integers(3, size=count),
        rew=rng.random(count),
        terminated=rng.random(count) < 0.15,
        truncated=rng.random(count) < 0.1,
        obs_next={"seen": rng.random((count, 2), np.float32)},
        info={"env_id": np.arange(count)},
        policy={},
    )
    return Batch(usual | changed)


def varied_steps():
    rng = np.random.default_rng(0)
    for step in range(200):
        count = rng.integers(1, 4)
        ids = rng.permutation(3)[:count]
        oddities = {
            20: {"info": {"score": rng.random(count)}},
            40: {"info": {}},
            60: {"rew": rng.random(count, np.float32)},
            70: {"terminated": np.full(count, 2)},
            80: {"done": np.ones(count, bool)},
            170: {"act": rng.random(count)},
            175: {"act": rng.random(count, np.float32)},
            140: {"obs_next": {"seen": rng.random((count, 2))}},
            190: {"act_log_prob": rng.random(count)},
        }
        yield rows(rng, count, **oddities.get(step, {})), np.sort(ids) if step % 7 else ids


@pytest.mark.skipif(not has_numba(), reason="there is only one way without Numba")
@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.parametrize(
    "buffer", [VectorReplayBuffer(15, 3), PrioritizedVectorReplayBuffer(15, 3, alpha=1, beta=1)]
)
def test_the_kernel_stores_and_reports_what_numpy_does(buffer, grows, monkeypatch):
    quick, plain = copy.deepcopy(buffer), copy.deepcopy(buffer)
    quick.row_store.grows = plain.row_store.grows = grows
    converted, as_rows = [], store.as_rows
    for batch, ids in varied_steps():
        with monkeypatch.context() as patch:
            patch.setattr(store, "as_rows", lambda *given: converted.append(1) or as_rows(*given))
            added = quick.add(batch, ids)
        with monkeypatch.context() as patch:
            patch.setattr(store, "jitted", lambda *_: None)
            np.testing.assert_equal(added, plain.add(batch, ids))
        np.testing.assert_equal(quick.row_store.snapshot(), plain.row_store.snapshot())
    assert len(converted) < 100


@pytest.mark.parametrize(
    "ids, changed",
    [
        ([0, 0], {}),
        ([-1, 0], {}),
        ([1, 2], {}),
        ([0, 1], {"obs": {"seen": np.zeros((2, 1), np.float32)}}),
        ([0, 1], {"obs": {}}),
        ([0, 1], {"act": np.zeros(1, int)}),
        ([0, 1], {"rew": None}),
    ],
)
def test_a_row_that_is_nearly_like_the_others_is_refused_whole(ids, changed):
    rng, buffer = np.random.default_rng(0), VectorReplayBuffer(6, 2)
    for _ in range(2):
        buffer.add(rows(rng, 2))
    before = copy.deepcopy(buffer.row_store.snapshot())
    with pytest.raises(ValueError):
        buffer.add(rows(rng, 2, **changed), ids)
    np.testing.assert_equal(buffer.row_store.snapshot(), before)


def test_no_kernel_writes_past_the_end_of_a_damaged_tally():
    rng, buffer = np.random.default_rng(0), VectorReplayBuffer(6, 2)
    buffer.add(rows(rng, 2))
    buffer.row_store.tally.lengths = np.zeros(1, int)
    with pytest.raises(IndexError):
        buffer.add(rows(rng, 2))
    with pytest.raises(IndexError):
        tally.Tally(1).step(np.arange(2), np.ones(2))


def test_a_tally_counts_alike_without_numba(monkeypatch):
    def counted():
        counts = tally.Tally(3)
        firsts = [counts.step(np.array(ids), np.array(ids) + 0.5) for ids in ([0, 2], [1, 2])]
        return [array.tolist() for array in (*firsts, counts.returns, counts.lengths)]

    expected = [[True, True], [True, False], [0.5, 1.5, 5.0], [1, 1, 2]]
    assert counted() == expected
    monkeypatch.setattr(tally, "jitted", lambda *_: None)
    assert counted() == expected
