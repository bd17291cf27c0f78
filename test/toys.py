"""Small envs and policies whose every output can be predicted."""

import importlib.util
import itertools
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from mylib.data import Batch, Collector, VectorReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.net.common import Net
from mylib.policy import BasePolicy, DQNPolicy, QRDQNPolicy

ROOT = Path(__file__).parent.parent
COMPACT = {"stack_num": 3, "ignore_obs_next": True, "save_only_last_obs": True}


class Counter(gym.Env):
    """Observes (name, episode, step) and pays the step's number. Odd episodes are truncated."""

    observation_space = spaces.Box(0, np.inf, (3,), np.float32)

    def __init__(self, lengths=(3,), name=0):
        self.action_space = spaces.Discrete(2)
        self.lengths, self.name = lengths, name
        self.resets, self.episode, self.t = 0, -1, 1
        self.actions = []

    def observe(self):
        return np.array([self.name, self.episode, self.t], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        self.episode += self.t > 0  # a reset that follows another changes nothing
        self.t, self.options = 0, options
        return self.observe(), {"fresh": True}

    def step(self, action):
        self.actions.append(action)
        self.t += 1
        over = self.t >= self.lengths[self.episode % len(self.lengths)]
        cut = over and self.episode % 2 == 1
        return self.observe(), float(self.t), over and not cut, cut, {"t": self.t}


class Scripted(Counter):
    """A `Counter` whose step result passes through `edit(env, *result)`."""

    def __init__(self, edit, **kwargs):
        super().__init__(**kwargs)
        self.edit = edit

    def step(self, action):
        return self.edit(self, *super().step(action))


class Reusing(Counter):
    """A `Counter` that writes every observation into the same array."""

    shared = np.zeros(3, np.float32)

    def observe(self):
        self.shared[:] = super().observe()
        return self.shared


class Fixed(BasePolicy):
    """Takes `choose(batch)`, by default action 0, and remembers what it was shown."""

    def __init__(self, choose=None, **kwargs):
        super().__init__(**kwargs)
        self.choose = choose or (lambda batch: np.zeros(len(batch.obs), int))
        self.seen = []

    def forward(self, batch, state=None, **kwargs):
        self.seen.append(Batch(batch, copy=True))
        return Batch(act=self.choose(batch))

    def learn(self, batch, **kwargs):
        return {}


class Table(torch.nn.Module):
    """A model whose output for the observation k is row k of a table."""

    def __init__(self, rows):
        super().__init__()
        self.rows = torch.nn.Parameter(torch.tensor(rows, dtype=torch.float32))

    def forward(self, obs, state=None, info=None):
        return self.rows[torch.as_tensor(obs).long()], state


def row(obs, rew=0.0, terminated=False, truncated=False, act=0, **others):
    return Batch(obs=obs, act=act, rew=rew, terminated=terminated, truncated=truncated, **others)


def tiny_buffer():
    """What files/buffer-format-1.pkl and .hdf5 hold."""
    np.random.seed(1)
    buffer = VectorReplayBuffer(10, 2, **COMPACT)
    for t in range(7):
        obs = np.arange(t, t + 3) + np.array([[0], [50]])
        info = {"note": [f"step {t}", None]}
        flags = [t == 3, False], [False, t == 5]
        buffer.add(row(obs, [t, 1], *flags, act=[0, 1], obs_next=obs + 1, info=info))
    return buffer


def counters(*lengths):
    return DummyVectorEnv([lambda k=k, n=n: Counter(n, k) for k, n in enumerate(lengths)])


def cartpole_parts(seed=0, kind=DQNPolicy, **options):
    """A policy, with a warmed-up training collector and a test collector."""
    np.random.seed(seed)
    torch.manual_seed(seed)
    quantiles = {"num_quantiles": 4} if issubclass(kind, QRDQNPolicy) else {}
    net = Net(4, 2, [16], num_atoms=quantiles.get("num_quantiles", 1))
    options = {"estimation_step": 3, "target_update_freq": 7, **quantiles, **options}
    policy = kind(net, torch.optim.Adam(net.parameters(), lr=1e-2), **options)
    policy.set_eps(0.3)
    collectors = []
    for offset, buffer in ((0, VectorReplayBuffer(200, 4)), (100, None)):
        envs = DummyVectorEnv([lambda: gym.make("CartPole-v1")] * 4)
        envs.seed(seed + offset)
        collectors.append(Collector(policy, envs, buffer, exploration_noise=True))
    collectors[0].collect(n_step=16, random=True)
    return policy, *collectors


def same_weights(left, right):
    pairs = itertools.zip_longest(left.state_dict().values(), right.state_dict().values())
    return all(torch.equal(a, b) for a, b in pairs)


def assert_same(left, right):
    """Two batches have the same keys and values."""
    if isinstance(left, Batch):
        assert vars(left).keys() == vars(right).keys()
        for key in vars(left):
            assert_same(left[key], right[key])
    elif np.asarray(left).dtype == object and np.ndim(left):
        assert len(left) == len(right)
        for a, b in zip(left, right):
            assert_same(a, b)
    else:
        np.testing.assert_array_equal(left, right)


def through_a_file(state, tmp_path):
    torch.save(state, tmp_path / "state.pt")
    return torch.load(tmp_path / "state.pt", weights_only=True)


def load_example(path):
    spec = importlib.util.spec_from_file_location(Path(path).stem, ROOT / "examples" / path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def thorough(*values):
    """A parameter set that `make test` leaves out."""
    return pytest.param(*values, marks=pytest.mark.thorough)
