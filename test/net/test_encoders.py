import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from mylib.core import UsageError
from mylib.data import Batch, Collector, VectorReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.net.common import Net
from mylib.net.continuous import Critic
from mylib.net.encoders import Standardize, make_encoder
from mylib.policy import DQNPolicy


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


VECTOR = spaces.Box(-1, 1, (3,))
WIDTHS = {
    "vector": (VECTOR, 3),
    "number": (spaces.Box(0, 1, ()), 1),
    "table": (spaces.Box(0, 1, (5, 5)), 25),
    "bytes": (pixels(128), 128),
    "grey": (pixels(36, 44), 64 * 2),
    "channels first": (pixels(4, 84, 84), 3136),
    "channels last": (pixels(84, 84, 3), 3136),
    "small image": (pixels(7, 20, 3), 64 * 7 * 5),
    "volume": (pixels(1, 36, 36, 44), 64 * 2),
    "small volume": (spaces.Box(0, 1, (2, 3, 9, 9)), 64 * 3 * 5 * 5),
    "discrete": (spaces.Discrete(4, start=-1), 4),
    "several": (spaces.MultiDiscrete([2, 3]), 5),
    "bits": (spaces.MultiBinary(6), 6),
    "tuple": (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), 5),
    "ragged": (spaces.Tuple([VECTOR, spaces.Discrete(2), spaces.Dict(a=VECTOR)]), 8),
    "nested": (spaces.Dict({"a.b": pixels(1, 36, 36), "c": spaces.Dict(d=VECTOR)}), 67),
    "masked": (spaces.Dict(obs=spaces.Dict(a=VECTOR), mask=spaces.Box(1, 2, (2,))), 3),
}


class Sampler(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


def learns_from(space):
    net = Net(make_encoder(space), 2)
    policy = DQNPolicy(net, torch.optim.Adam(net.parameters()), target_update_freq=1)
    envs = DummyVectorEnv([lambda: Sampler(space)] * 2)
    Collector(policy, envs, buffer := VectorReplayBuffer(8, 2)).collect(n_step=6)
    policy.update(3, buffer)
    return all(weight.grad is not None for weight in net.parameters())


@pytest.mark.parametrize("name", WIDTHS)
def test_an_encoder_fits_what_a_collector_and_a_buffer_give(name):
    space, width = WIDTHS[name]
    assert make_encoder(space).output_dim == width and learns_from(space)


def test_features_by_hand():
    space = spaces.Dict(
        a=spaces.Box(0, 10, (1,), np.uint8), b=spaces.MultiDiscrete([2, 3], start=[5, -1])
    )
    obs = Batch(a=np.array([[5]], np.uint8), b=[[6, -1]])
    assert make_encoder(space)(obs)[0].tolist() == [[0.5, 0, 1, 1, 0, 0]]
    assert make_encoder(space, scale_bytes=False)(obs)[0][0, 0] == 5


def test_the_place_of_the_channels_changes_nothing():
    first, last = make_encoder(pixels(3, 9, 12)), make_encoder(pixels(9, 12, 3))
    last.load_state_dict(first.state_dict())
    images = np.random.randint(256, size=(2, 3, 9, 12), dtype=np.uint8)
    torch.testing.assert_close(first(images)[0], last(images.transpose(0, 2, 3, 1))[0])


def test_standardizing_by_hand_and_in_the_state_dict():
    encoder, twin = (Standardize(make_encoder(spaces.Box(0, 9, (2,)))) for _ in range(2))
    encoder.fit(np.array([[1.0, 7], [5, 7]]))
    twin.load_state_dict(encoder.state_dict())
    assert twin(np.array([[7.0, 7]]))[0].tolist() == [[pytest.approx(2, 1e-3), 0]]


def test_a_critic_encodes_the_state_once_with_or_without_an_action():
    encoder = make_encoder(spaces.Discrete(3))
    assert Critic(Net(encoder, hidden_sizes=[4]))(np.arange(3)).shape == (3, 1)
    assert Critic(Net(encoder, 2, [4], concat=True))(np.arange(3), np.ones((3, 2))).shape == (3, 1)


def test_what_cannot_be_encoded_is_named():
    with pytest.raises(UsageError, match=r"no encoder for obs.task.mission, which is from Text"):
        make_encoder(spaces.Dict(task=spaces.Dict(mission=spaces.Text(9))))
    with pytest.raises(UsageError, match="classes"):
        make_encoder(spaces.Discrete(10**12))
    with pytest.raises(UsageError, match="outside the discrete space"):
        make_encoder(spaces.MultiDiscrete([2, 2]))(np.array([[2, 0]]))
    with pytest.raises(UsageError, match=r"shape \(3,\), but was given the shape \(2, 6\)"):
        make_encoder(VECTOR)(np.zeros((2, 6)))
    with pytest.raises(UsageError, match="rename it"):
        learns_from(spaces.Dict(obs=VECTOR, goal=VECTOR))
