import gymnasium as gym
import pytest
import torch
from toys import Counter, Fixed

from mylib.data import Collector, VectorReplayBuffer
from mylib.env import DummyVectorEnv


@pytest.mark.parametrize("lengths", [[2, 2, 2], [1, 2, 0]])
def test_an_info_may_hold_tensors(lengths):
    class Telling(gym.Wrapper):
        told = 0

        def step(self, action):
            *step, _ = self.env.step(action)
            self.told += 1
            return *step, {"x": torch.ones(lengths[self.told - 1], requires_grad=True)}

    envs, buffer = DummyVectorEnv([lambda: Telling(Counter([9], 0))] * 2), VectorReplayBuffer(6, 2)
    Collector(Fixed(), envs, buffer).collect(n_step=6)
    assert [x.tolist() for x in buffer[:].info.x] == [[1.0] * n for n in lengths] * 2
