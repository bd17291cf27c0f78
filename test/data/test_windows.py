import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import Fixed, counters, row

from mylib.core import UsageError
from mylib.data import Collector, PrioritizedReplayBuffer, ReplayBuffer, VectorReplayBuffer


@given(
    capacity=st.integers(1, 11),
    counts=st.lists(st.integers(0, 25), min_size=2, max_size=2),
    length=st.integers(1, 5),
    stride=st.integers(1, 4),
    stack=st.integers(1, 3),
    episode=st.integers(1, 6),
)
def test_windows_against_a_list(capacity, counts, length, stride, stack, episode):
    buffer = VectorReplayBuffer(2 * capacity, 2, stack_num=stack, ignore_obs_next=True)
    expected = set()
    for env, count in enumerate(counts):
        for t in range(count):
            obs, ends = 100 * env + t, (t + 1) % episode == 0
            buffer.add(
                row([obs], [0], [False], [ends], [0], obs_next=[obs + 1 + ends * 1000]), [env]
            )
        oldest = max(0, count - capacity)
        oldest += stack - 1 if oldest % episode else 0
        firsts = range(oldest, count - length + 1)
        expected |= {100 * env + t for t in firsts if t % capacity % stride == 0}
    if not expected:
        with pytest.raises(UsageError, match=f"no window of {length} rows"):
            buffer.sample_windows(1, length, stride)
        return
    batch, indices = buffer.sample_windows(400, length, stride)
    obs, obs_next = (x[..., -1] if stack > 1 else x for x in (batch.obs, batch.obs_next))
    assert set(obs[:, 0]) == expected and (np.diff(obs) == 1).all()
    assert (batch.starts == (obs % 100 % episode == 0)).all()
    assert (obs_next == obs + 1 + 1000 * batch.done).all() and (buffer.obs[indices] == obs).all()


def test_a_window_is_drawn_and_weighed_by_its_first_rows_priority():
    buffer = PrioritizedReplayBuffer(9, alpha=0.5, beta=1.0)
    for t in range(7):
        buffer.add(row(t, obs_next=t + 1))
    buffer.update_weight(np.arange(7), [1, 900, 4, 900, 25, 900, 900])
    batch, indices = buffer.sample_windows(8000, 3, stride=2)
    assert np.bincount(indices[:, 0])[::2] / 1000 == pytest.approx([1, 2, 5], abs=0.15)
    assert batch.weight == pytest.approx(np.array([1, 1 / 2, 1 / 5])[indices[:, 0] // 2])
    batch, indices = buffer.sample_windows(5000, 3, uniform=True)
    assert np.bincount(indices[:, 0]).min() > 900 and "weight" not in batch


def test_a_window_that_is_too_long_names_the_remedy():
    collector = Collector(Fixed(), counters([3]), ReplayBuffer(8))
    collector.collect(n_step=4)
    with pytest.raises(UsageError, match="has 4 rows, and room for 8; collect more steps"):
        collector.buffer.sample_windows(1, 5)
    with pytest.raises(UsageError, match="use a larger buffer or a shorter window"):
        collector.buffer.sample_windows(1, 10**12)
    with pytest.raises(UsageError, match="1 or more"):
        collector.buffer.sample_windows(0, 2)
