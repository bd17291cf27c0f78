import numpy as np
import pytest
from toys import Fixed, assert_same, counters

from mylib.data import Collector, ReplayBuffer, VectorReplayBuffer, hold_out
from mylib.data.store.episodes import find_episodes


def played(size, steps):
    buffer = VectorReplayBuffer(size, 2, ignore_obs_next=True)
    Collector(Fixed(), counters([3], [4]), buffer).collect(n_step=steps)
    return buffer


def test_an_episode_is_whole_only_with_its_first_row_and_its_last():
    episodes = find_episodes(played(size=16, steps=20).row_store)
    assert episodes.lengths.tolist() == [1, 3, 3, 1, 2, 4, 2]
    assert episodes.returns.tolist() == [3, 6, 6, 1, 7, 10, 3]
    assert episodes.whole.tolist() == [False, True, True, False, False, True, False]


def test_no_episode_is_in_both_parts():
    buffer = played(size=120, steps=120)
    train, held = hold_out(buffer, 0.2)
    names = [set(map(tuple, part.sample(3000)[0].obs[:, :2].tolist())) for part in (train, held)]
    assert (len(names[0]), len(names[1])) == (28, 7) and not names[0] & names[1]
    assert len(train) + len(held) == len(buffer)
    with pytest.raises(ValueError, match="read-only"):
        train.reset()


def test_a_part_saves_its_own_rows(tmp_path):
    _, held = hold_out(played(size=120, steps=120))
    held.save_hdf5(tmp_path / "held.hdf5")
    assert_same(ReplayBuffer.load_hdf5(tmp_path / "held.hdf5")[:], held[:])


def test_one_episode_cannot_be_split():
    zeros = np.zeros(3)
    with pytest.raises(ValueError, match="at least 2"):
        hold_out(ReplayBuffer.from_data(zeros, zeros, zeros, zeros, zeros))
