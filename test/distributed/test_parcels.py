import numpy as np
import pytest
from toys import assert_same, row

from mylib.distributed.parcels import Outbox, unpack


def stacked_steps(count):
    """Three envs' stacks of four frames. The second env starts anew at every third step."""
    obs = np.random.randint(256, size=(3, 4, 20, 20), dtype=np.uint8)
    for step in range(count):
        new = np.random.randint(256, size=(3, 1, 20, 20), dtype=np.uint8)
        obs_next = np.concatenate([obs[:, 1:], new], 1)
        yield obs, obs_next
        obs = obs_next.copy()
        if step % 3 == 2:
            obs[1] = step


KINDS = {
    "stacks": lambda obs, obs_next: (obs, obs_next),
    "no stacks": lambda obs, obs_next: (obs[:, -1], obs_next[:, -1]),
    "stacks of one": lambda obs, obs_next: (obs[:, -1:], obs_next[:, -1:]),
    "dicts": lambda obs, obs_next: ({"a": obs}, {"a": obs_next}),
    "two types": lambda obs, obs_next: (obs, obs_next / 2),
}


@pytest.mark.parametrize("kind", KINDS)
def test_rows_arrive_as_they_were_sent(kind):
    outbox, sent, arrived = Outbox(), [], []
    for step, pair in enumerate(stacked_steps(12)):
        ids = np.arange(3) if step % 5 < 3 else np.array([0, 2] if step % 2 else [1, 2])
        obs, obs_next = KINDS[kind](*(one[ids] for one in pair))
        sent.append((row(obs, ids, ids < 0, ids < 0, ids, obs_next=obs_next), ids))
        outbox.add(*sent[-1])
        if step % 6 == 5:
            arrived += unpack(outbox.take())
    for left, right in zip(sent, arrived, strict=True):
        assert_same(left[0], right[0])
        assert_same(left[1], right[1])


def test_a_frame_is_sent_once():
    outbox, ids = Outbox(), np.arange(3)
    for obs, obs_next in stacked_steps(30):
        outbox.add(row(obs, ids, ids < 0, ids < 0, ids, obs_next=obs_next), ids)
    assert len(outbox.take()) < 2.5 * 30 * 3 * 400  # as they came, 8 frames a row
