import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from toys import COMPACT, ROOT, assert_same, row, tiny_buffer

from mylib.core.errors import UsageError
from mylib.data import (
    PrioritizedReplayBuffer,
    PrioritizedVectorReplayBuffer,
    ReplayBuffer,
    VectorReplayBuffer,
    hold_out,
)
from mylib.data.files import convert, load_buffer
from mylib.data.transitions import Reads
from mylib.engine.direct import suits


def filled(buffer):
    """Row t has the reward t, in episodes of three steps."""
    for t in range(9):
        buffer.add(row(t, t, terminated=t % 3 == 2, obs_next=t + 1))
    return buffer


def plus_ten_a_row(index, rew):
    return rew + 10 * index


class Mine(ReplayBuffer):
    def __getitem__(self, index):
        batch = super().__getitem__(index)
        batch.twice = 2 * batch.rew
        return batch

    def total(self):
        return self.rew.sum()


def test_every_way_of_reading_shows_the_new_labels_and_the_rows_keep_theirs():
    buffer = filled(ReplayBuffer(12))
    view = buffer.view(relabel={"rew": plus_ten_a_row})
    assert view.rew[4] == view[4].rew == view.get(4, "rew") == 44
    assert view.rew[2:4].tolist() == view.rew[[2, 3]].tolist() == [22, 33]
    assert (view.rew + 1)[8:10].tolist() == [89, 1]
    assert view.get(4, "rew", stack_num=3).tolist() == [33, 33, 44]
    assert view.transitions(np.array([3]), Reads(2, 0.5)).lookahead.reward.tolist() == [33 + 22]
    for batch, indices in (view.sample(5), view.sample_windows(2, 3)):
        assert np.array_equal(batch.rew, 11 * indices)
    assert view.next(4) == 5 and view.view(relabel={"rew": lambda _, rew: -rew}).rew[1] == -11
    assert buffer[:].rew.tolist() == list(range(9))
    with pytest.raises(UsageError, match="read-only"):
        view.add(row(0))
    with pytest.raises(UsageError, match="no field 'reward'"):
        buffer.view(relabel={"reward": plus_ten_a_row})


def test_a_view_has_a_subclasss_methods_and_shares_its_attributes():
    buffer = filled(Mine(9))
    buffer.store = "mine"
    view = buffer.view(relabel={"rew": plus_ten_a_row})
    view.reads = 1
    assert isinstance(view, Mine) and view[1].twice == 22 and view.total() == 11 * 36
    assert (view.store, buffer.reads, buffer.total()) == ("mine", 1, 36)


def test_a_views_priorities_are_the_buffers_unless_it_is_uniform():
    buffer = filled(PrioritizedReplayBuffer(9, alpha=1, beta=1))
    buffer.view(relabel={"rew": plus_ten_a_row}).update_weight(0, 1e9)
    assert set(buffer.sample_indices(50)) == {0}
    uniform = buffer.view(uniform=True)
    assert len(set(uniform.sample_indices(200))) == 9 and "weight" not in uniform[0]
    assert not isinstance(uniform, PrioritizedReplayBuffer)


def test_a_subclasss_own_draw_cannot_leak_held_out_rows():
    class Latest(ReplayBuffer):
        def sample_indices(self, batch_size):
            return np.full(batch_size, 8) if batch_size else super().sample_indices(0)

    assert set(filled(Latest(9)).view(rows=[0, 1]).sample(50)[1]) == {0, 1}


def test_the_engine_takes_views_unless_an_override_would_be_bypassed(tmp_path):
    filled(PrioritizedReplayBuffer(9, 1, 1)).save_hdf5(tmp_path / "a.hdf5")
    with pytest.warns(UserWarning, match="priorities"):
        lazy = load_buffer(tmp_path / "a.hdf5", lazy=True)
    with lazy:
        for buffer in (lazy, load_buffer(tmp_path / "a.hdf5"), tiny_buffer()):
            scaled = buffer.view(relabel={"act": plus_ten_a_row}, uniform=True)
            assert suits(buffer) and suits(scaled) and all(map(suits, hold_out(scaled)))
    assert not any(map(suits, (filled(Mine(9)).view(), *hold_out(filled(Mine(9))))))
    patched = tiny_buffer()
    patched.sample = lambda size: None
    assert not suits(patched.view())


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_of_a_view_reads_and_draws_alike(duplicate):
    view = filled(ReplayBuffer(9)).view(relabel={"rew": plus_ten_a_row}).view(rows=[3, 4, 5])
    assert_same(duplicate(view).sample(20)[0], view.sample(20)[0])


def test_a_file_holds_what_the_view_showed(tmp_path):
    view = filled(ReplayBuffer(9)).view([3, 4, 5], {"rew": plus_ten_a_row})
    view.save_hdf5(tmp_path / "saved.hdf5")
    (tmp_path / "view.pkl").write_bytes(pickle.dumps(view))
    convert([tmp_path / "view.pkl"], tmp_path / "converted.hdf5")
    for name in ("saved.hdf5", "converted.hdf5"):
        assert load_buffer(tmp_path / name)[:].rew.tolist() == [33, 44, 55]


def test_the_first_releases_pickles_of_parts_and_lazy_buffers_load(monkeypatch):
    monkeypatch.chdir(ROOT / "test/files")  # the lazy one names buffer-format-1.hdf5
    with Path("readonly-format-1.pkl").open("rb") as file:
        part, lazy, rows, drawn = pickle.load(file)
    assert_same(part[:], tiny_buffer()[rows])
    assert part.sample_indices(8).tolist() == drawn
    with lazy:
        assert_same(lazy[:], tiny_buffer()[:])


def test_new_pickles_name_only_the_public_package():
    for buffer in (tiny_buffer(), filled(PrioritizedReplayBuffer(9, 1, 1)).view(rows=[0])):
        content = pickle.dumps(buffer).replace(b"mylib.data.origin", b"")  # which has never moved
        assert b"mylib.data" in content and b"mylib.data." not in content


def test_a_state_with_an_unknown_or_missing_key_is_refused():
    state = (buffer := tiny_buffer()).get_state()
    with pytest.raises(UsageError, match="surplus"):
        buffer.set_state(state | {"surplus": 1})
    del state["episodes"]
    with pytest.raises(UsageError, match="episodes"):
        buffer.set_state(state)


@pytest.mark.parametrize("options", [{}, COMPACT])
@pytest.mark.parametrize(
    "kind, settings",
    [(VectorReplayBuffer, {}), (PrioritizedVectorReplayBuffer, dict(alpha=1, beta=1))],
)
def test_a_growing_buffer_holds_what_a_large_one_does(kind, settings, options):
    small, large = (kind(size, 2, **settings, **options) for size in (4, 32))
    small.row_store.grows = True
    for t in range(13):
        rings = np.array([0, 1] if t % 2 else [1])  # the first env loses turns
        obs, ends = np.arange(t, t + 3) + 50 * rings[:, None], (rings == 1) & (t % 5 == 4)
        step = row(obs, t + rings, ends, ends & False, act=rings, obs_next=obs + 1)
        answers = [buffer.add(step, rings) for buffer in (small, large)]
        assert np.array_equal(answers[0][1:3], answers[1][1:3])
    assert small.maxsize == 32 and np.array_equal(answers[0], answers[1])
    assert_same(small[:], large[:])
