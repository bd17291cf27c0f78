"""DQN on CartPole, written against Tianshou 0.5.1's interface. The tests rename its imports."""

import os
import sys

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, SubprocVectorEnv
from tianshou.policy import DQNPolicy
from tianshou.trainer import offpolicy_trainer
from tianshou.utils import TensorboardLogger
from tianshou.utils.net.common import MLP
from torch.utils.tensorboard import SummaryWriter


class OwnNet(torch.nn.Module):
    def __init__(self, state_shape, action_shape):
        super().__init__()
        self.body = MLP(np.prod(state_shape), 0, [64, 64], device="cpu")
        self.head = torch.nn.Linear(self.body.output_dim, int(np.prod(action_shape)))

    def forward(self, obs, state=None, info={}):  # noqa: B006
        return self.head(self.body(obs)), state


def main(logdir):
    env = gym.make("CartPole-v1")
    train_envs = DummyVectorEnv([lambda: gym.make("CartPole-v1") for _ in range(8)])
    test_envs = SubprocVectorEnv([lambda: gym.make("CartPole-v1") for _ in range(2)])
    np.random.seed(0)
    torch.manual_seed(0)
    train_envs.seed(0)
    test_envs.seed(0)
    net = OwnNet(env.observation_space.shape, env.action_space.shape or env.action_space.n)
    policy = DQNPolicy(net, torch.optim.RMSprop(net.parameters(), lr=1e-3), 0.95, 4, 100)
    buffer = VectorReplayBuffer(20000, buffer_num=len(train_envs))
    train_collector = Collector(policy, train_envs, buffer, exploration_noise=True)
    test_collector = Collector(policy, test_envs, exploration_noise=True)
    train_collector.collect(n_step=512, random=True)
    path = os.path.join(logdir, "policy.pth")  # noqa: PTH118
    result = offpolicy_trainer(
        policy,
        train_collector,
        test_collector,
        10,
        2000,
        8,
        6,
        64,
        update_per_step=0.125,
        train_fn=lambda epoch, env_step: policy.set_eps(0.1),
        test_fn=lambda epoch, env_step: policy.set_eps(0.0),
        stop_fn=lambda mean_rewards: mean_rewards >= 150,
        save_best_fn=lambda policy: torch.save(policy.state_dict(), path),
        logger=TensorboardLogger(SummaryWriter(logdir)),
    )
    policy.load_state_dict(torch.load(path))
    policy.eval()
    test_envs.seed(1)
    test_collector.reset()
    watched = test_collector.collect(n_episode=4, render=0.0)
    print(result["best_reward"], watched["rews"].mean())


if __name__ == "__main__":
    main(sys.argv[1])
