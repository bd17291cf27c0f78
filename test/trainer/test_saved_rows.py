"""A buffer comes back from a checkpoint as it was, and each save writes only what has changed."""

import dataclasses
import datetime
import enum
import pickle
import threading
from collections import namedtuple
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

from mylib.core import UsageError, objects
from mylib.data import Batch, Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.policy import BasePolicy
from mylib.trainer import Checkpoints, OffpolicyTrainer

FRAME = 2**14
Point = namedtuple("Point", "x y")


class Phase(enum.Enum):
    EVEN = 0
    ODD = 1


@dataclasses.dataclass(frozen=True, slots=True)
class Order:
    size: int
    due: datetime.date


class Meter:
    def __init__(self, reading):
        self.reading, self.itself = reading, self


class Frames(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (2, FRAME), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, levels=256):
        self.levels = levels

    def observe(self):
        return self.np_random.integers(self.levels, size=(2, FRAME), dtype=np.uint8)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        order = Order(self.t, datetime.date(2020, 1, self.t))
        info = {"phase": Phase(self.t % 2), "order": order, "meter": Meter(self.t)}
        return self.observe(), 1.0, self.t == 7, False, info


class Idle(BasePolicy):
    def forward(self, batch, state=None):
        return Batch(act=np.zeros(len(batch.obs), int))

    def learn(self, batch):
        return {}


def train(folder, buffer, epochs, levels=256, steps=32):
    """One more save for each epoch. Returns the buffer."""
    (envs := DummyVectorEnv([lambda: Frames(levels)] * 2)).seed(0)
    collector = Collector(policy := Idle(), envs, buffer)
    with Checkpoints(folder, seconds=0) as checkpoints:
        OffpolicyTrainer(
            policy, collector, None, epochs, steps, steps, 1, 1, 0, checkpoints=checkpoints
        ).run()
    return buffer


def sizes(folder):
    return [file.stat().st_size for file in sorted(folder.glob("rows-*.bin"))]


def assert_same_rows(first, second):
    for key in ("obs", "obs_next", "rew", "terminated", "truncated"):
        np.testing.assert_array_equal(first[:][key], second[:][key], strict=True)


@pytest.mark.parametrize("levels", [1, 256])
@pytest.mark.parametrize("compact", [False, True])
def test_a_wrapped_buffer_and_its_open_episodes_resume_exactly(tmp_path, levels, compact):
    options = dict(stack_num=2, ignore_obs_next=True, save_only_last_obs=True) if compact else {}

    def buffer():
        return PrioritizedVectorReplayBuffer(100, 2, 0.5, 0.5, **options)

    whole = train(tmp_path / "whole", buffer(), 5, levels)
    for epochs in (2, 4, 5):
        resumed = train(tmp_path / "broken", buffer(), epochs, levels)
    assert_same_rows(whole, resumed)
    assert not resumed.truncated.any()


def test_objects_in_info_come_back_from_a_roomy_buffer(tmp_path):
    train(tmp_path, VectorReplayBuffer(10_000, 2), 2)
    info = train(tmp_path, VectorReplayBuffer(10_000, 2), 2)[:].info
    assert len(info.phase) == 64 and info.phase[:2].tolist() == [Phase.ODD, Phase.EVEN]
    assert info.order[30] == Order(3, datetime.date(2020, 1, 3))
    assert info.meter[4] == SimpleNamespace(reading=5, itself=None)


def test_a_save_writes_only_new_rows_and_compresses_those_that_it_can(tmp_path):
    row = 4 * FRAME
    train(tmp_path / "noise", VectorReplayBuffer(1024, 2), 3)
    train(tmp_path / "noise", VectorReplayBuffer(1024, 2), 4)
    assert [size // row for size in sizes(tmp_path / "noise")] == [32] * 4
    train(tmp_path / "blank", VectorReplayBuffer(1000, 2), 3, levels=1)
    assert sum(sizes(tmp_path / "blank")) < 96 * row / 30


def test_overwritten_rows_leave_the_disk_but_the_older_checkpoint_stays_whole(tmp_path):
    saved = train(tmp_path, VectorReplayBuffer(64, 2), 8)
    assert sum(sizes(tmp_path)) <= 96 * 4 * FRAME
    max(tmp_path.glob("checkpoint-*")).unlink()
    assert_same_rows(saved, train(tmp_path, VectorReplayBuffer(64, 2), 8))


def test_rows_that_are_changed_after_a_save_are_saved_again(tmp_path):
    def change(epoch, _):
        if epoch == 3:
            buffer.obs[1], buffer.rew[2], buffer.info.phase[3] = 9, -5, "edited"

    buffer = VectorReplayBuffer(10_000, 2)
    collector = Collector(policy := Idle(), DummyVectorEnv([Frames] * 2), buffer)
    with Checkpoints(tmp_path, seconds=0) as checkpoints:
        OffpolicyTrainer(
            policy, collector, None, 3, 32, 32, 1, 1, 0, train_fn=change, checkpoints=checkpoints
        ).run()
    resumed = train(tmp_path, VectorReplayBuffer(10_000, 2), 3)
    assert (resumed.obs[1] == 9).all() and resumed.rew[2] == -5
    assert resumed.info.phase[3] == "edited"


@pytest.mark.parametrize("levels", [1, 256])
@pytest.mark.parametrize("spoil", ["flip", "cut", "delete"])
def test_damaged_rows_are_refused(tmp_path, spoil, levels):
    train(tmp_path, VectorReplayBuffer(100, 2), 1, levels)
    (file,) = tmp_path.glob("rows-*")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 4 * (spoil == "flip")
    file.write_bytes(content[:-1] if spoil == "cut" else content)
    if spoil == "delete":
        file.unlink()
    with pytest.raises(UsageError, match=f"{file.name}.*missing or damaged"):
        train(tmp_path, VectorReplayBuffer(100, 2), 2, levels)


@pytest.mark.parametrize(
    "value",
    [
        {1: [2.5, None], "a": (b"b", 1j), Phase.ODD: {3}},
        Point(1, Phase.EVEN),
        datetime.datetime(2020, 1, 2, 3, 4, 5, 6, datetime.UTC),
        datetime.timedelta(-3, 2, 1),
        np.datetime64("2020-01-02"),
        np.float32(0.1),
        np.str_("text"),
        np.array([7], np.int8),
        torch.tensor([1.5]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_with_its_type(value):
    (back,) = objects.decode(objects.encode([value]))
    assert back == value and type(back) is type(value)


def test_objects_that_all_refer_to_each_other_are_read_once_each():
    meters = [Meter(reading) for reading in range(40)]
    for index, meter in enumerate(meters):
        meter.earlier = meters[:index]
    *_, before, last = objects.decode(objects.encode(meters))
    assert last.earlier[-1] is before and before.reading == 38


def test_what_cannot_be_rebuilt_is_stood_in_for_and_code_is_refused():
    local = enum.Enum("Local", {"A": "a"})
    values = [local.A, threading.Lock(), print]
    assert objects.decode(objects.encode(values)) == ["a", SimpleNamespace(), SimpleNamespace()]
    with pytest.raises(ValueError, match="names the code"):
        objects.decode(pickle.dumps([print]))
