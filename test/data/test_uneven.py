from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from mylib.core import UsageError
from mylib.data import AsyncCollector, Collector, VectorReplayBuffer
from mylib.env import BaseVectorEnv, DummyVectorEnv
from mylib.env.vector.worker import LocalWorker
from mylib.policy import RandomPolicy


class Sum(gym.Env):
    """Shows its name and the sum of its actions."""

    observation_space, action_space = gym.spaces.Box(0, 99, (2,)), gym.spaces.Discrete(3)

    def __init__(self, name):
        self.name = name

    def reset(self, *, seed=None, options=None):
        self.total = 0
        return np.float32([self.name, 0]), {}

    def step(self, action):
        self.total += action
        return np.float32([self.name, self.total]), float(action), self.total > 5, False, {}


class Late(LocalWorker):
    """Answers only now and then, and the more rarely the higher its index."""

    def __init__(self, env_fn, index):
        super().__init__(env_fn)
        self.chance = 1 / (1 + index)

    def poll(self):
        return np.random.random() < self.chance


def test_every_stored_transition_happened_however_the_envs_answer():
    envs = BaseVectorEnv([partial(Sum, k) for k in range(4)], Late, wait_num=1)
    policy, buffer = RandomPolicy(Sum.action_space), VectorReplayBuffer(4000, 4)
    with pytest.raises(UsageError, match="AsyncCollector"):
        Collector(policy, envs)
    collector = AsyncCollector(policy, envs, buffer, record_log_prob=True)
    for count in (1, 2, 7, 3):
        assert 25 <= collector.collect(n_step=25, random=count == 2)["n/st"] < 29
        assert envs.get_env_attr("name") == [0, 1, 2, 3]  # amid their steps
        assert collector.collect(n_episode=count)["n/ep"] == count
    collector.collect(n_step=9)
    collector.reset_env()
    collector.collect(n_step=50)
    for name, ring in enumerate(buffer.buffers):
        rows = ring[:]
        assert (rows.obs[:, 0] == name).all() and (rows.rew == rows.act).all()
        assert (rows.obs_next[:, 1] == rows.obs[:, 1] + rows.act).all()
        assert (rows.obs[1:, 1] == np.where(rows.done, 0, rows.obs_next[:, 1])[:-1]).all()
        assert np.exp(rows.act_log_prob) == pytest.approx(1 / 3)
    assert len(buffer) == collector.collect_step and len(buffer.buffers[0]) > len(buffer.buffers[3])


def test_it_plays_envs_that_step_together_too():
    envs = DummyVectorEnv([partial(Sum, 0)] * 2)
    assert AsyncCollector(RandomPolicy(Sum.action_space), envs).collect(n_step=6)["n/st"] == 6
