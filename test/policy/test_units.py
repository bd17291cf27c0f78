import gymnasium as gym
import numpy as np
import pytest
import torch

from mylib.core import UsageError
from mylib.data import Batch, ReplayBuffer
from mylib.net.common import Net
from mylib.net.encoders import NormalizedVector, make_encoder
from mylib.policy import DQNPolicy, ImitationPolicy

BOX = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
SPACE = gym.spaces.Dict(x=BOX, kind=gym.spaces.Discrete(3))


def filled(rewards, scale=1.0, shift=0.0, buffer=None):
    buffer, rng = ReplayBuffer(1000) if buffer is None else buffer, np.random.default_rng(0)
    for reward in rewards:
        obs, after = (
            {"x": rng.normal(size=2) * scale + shift, "kind": rng.integers(3)} for _ in "ab"
        )
        ends = dict(terminated=False, truncated=False)
        buffer.add(Batch(obs=obs, act=rng.integers(2), rew=reward, obs_next=after, **ends))
    return buffer


def dqn(engine="auto"):
    torch.manual_seed(0)
    net = Net(make_encoder(SPACE, norm_obs=True), 2, [8])
    optim = torch.optim.Adam(net.parameters(), 1e-2)
    policy = DQNPolicy(net, optim, 0.9, 3, target_update_freq=4, scale_rewards=True)
    policy.use_engine(engine)
    return policy


@pytest.mark.parametrize("engine", ["auto", "plain"])
def test_learning_does_not_depend_on_the_units(engine):
    rewards, policies = np.random.default_rng(1).normal(size=50), [dqn("plain"), dqn(engine)]
    for policy, (pay, scale, shift) in zip(policies, [(1, 1, 0), (5000, 300, 1.7e9)]):
        np.random.seed(0)
        buffer = filled(rewards * pay, scale, shift)
        assert len(list(policy.update_round(10, 16, buffer))) == 10
    assert policies[1].describe_engine().startswith("compiled" if engine == "auto" else "plain")
    for one, other in zip(*(policy.parameters() for policy in policies)):
        torch.testing.assert_close(one, other, atol=1e-4, rtol=0)


def test_the_units_by_hand_and_when_they_are_measured_again():
    policy, buffer = dqn(), filled([3, -4] * 4)
    policy.update(4, buffer)
    vectors = [one for one in policy.modules() if isinstance(one, NormalizedVector)]
    assert policy.reward_unit() == pytest.approx(12.5**0.5) and len(vectors) == 2
    for one in vectors:
        np.testing.assert_allclose(one.moments.mean, buffer.obs.x[:8].mean(0))
        np.testing.assert_allclose(one.moments.var, buffer.obs.x[:8].var(0))
    policy.update(4, filled([1e4] * 2, buffer=buffer))  # a quarter more is not yet enough
    assert vectors[0].moments.count == 8
    policy.update(4, filled([0] * 390, buffer=buffer))
    assert policy.reward_unit() == 1000  # a tenth of the largest, as the mean square's root is 707
    policy.update(4, filled([2000] * 400, buffer=buffer))
    assert policy.reward_unit() == 1000 and vectors[1].moments.count == 800


def test_without_any_reward_the_unit_waits():
    (policy := dqn()).update(4, buffer := filled([0] * 8))
    assert policy.reward_unit() == 1
    policy.update(4, filled([40] * 8, buffer=buffer))
    assert policy.reward_unit() == pytest.approx(800**0.5)


def test_imitation_has_no_rewards_to_scale():
    with pytest.raises(UsageError, match="cannot scale"):
        ImitationPolicy(Net(2, 2), None, action_space=gym.spaces.Discrete(2), scale_rewards=True)
