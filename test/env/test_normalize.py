import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toys import Fixed

from mylib.core import RunningMeanStd, UsageError
from mylib.data import Collector, ReplayBuffer
from mylib.env import DummyVectorEnv, VectorEnvNormObs
from mylib.env.normalize import standardized_leaves
from mylib.net.encoders import make_encoder

KWH = spaces.Box(0, 2000, (2,))
NESTED = spaces.Dict(
    obs=spaces.Dict(
        kwh=KWH,
        pair=spaces.Tuple([spaces.Discrete(5, start=-2), spaces.Box(-128, 127, (3,), np.int8)]),
        planes=spaces.Box(0, 1, (3, 3, 2), bool),
        switches=spaces.MultiBinary(3),
    ),
    mask=spaces.Box(1, 1, (2,), np.int8),
)


class Drawing(gym.Env):
    def __init__(self, space):
        self.observation_space, self.action_space, self.shown = space, spaces.Discrete(2), []

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return self.step(0)[0], {}

    def step(self, action):
        self.shown.append(self.observation_space.sample())
        return self.shown[-1], 0.0, False, False, {}


def normalizing(space):
    env = Drawing(space)
    return env, VectorEnvNormObs(DummyVectorEnv([lambda: env]))


def test_each_box_is_standardized_by_itself_and_the_rest_is_left_alone():
    assert list(standardized_leaves(NESTED)) == [
        ("obs", "kwh"),
        ("obs", "pair", 1),
        ("obs", "planes"),
    ]
    env, envs = normalizing(NESTED)
    envs.reset()
    (last,) = [envs.step([0])[0] for _ in range(30)][-1]
    assert envs.observation_space[0].contains(last)
    for part in (lambda o: o["kwh"], lambda o: o["pair"][1], lambda o: o["planes"]):
        rows = np.array([part(one["obs"]) for one in env.shown], float)
        np.testing.assert_allclose(part(last["obs"]), (rows[-1] - rows.mean(0)) / rows.std(0), 1e-5)
    raw = env.shown[-1]
    assert last["mask"].tolist() == [1, 1] and last["obs"]["pair"][0] == raw["obs"]["pair"][0]
    assert (last["obs"]["switches"] == raw["obs"]["switches"]).all()
    (restored := normalizing(NESTED)[1]).set_state(envs.get_state())
    assert (restored.obs_rms.norm(raw)["obs"]["kwh"] == last["obs"]["kwh"]).all()
    with pytest.raises(UsageError, match=r"parts.*obs/kwh"):
        normalizing(spaces.Dict(kwh=KWH))[1].set_state(envs.get_state())


@pytest.mark.parametrize(
    "space",
    [spaces.Box(0, 255, (4,), np.uint8), spaces.Tuple([KWH, KWH]), NESTED, spaces.Discrete(5)],
    ids=["bytes", "tuple", "nested", "classes"],
)
def test_the_reported_space_is_that_of_the_rows_so_nothing_is_scaled_twice(space):
    envs, buffer = normalizing(space)[1], ReplayBuffer(200)
    Collector(Fixed(), envs, buffer).collect(n_step=200)
    assert buffer.origin.observation_space == envs.observation_space[0]
    rows = buffer[:].obs_next
    features = make_encoder(envs.observation_space[0])(rows.obs if space is NESTED else rows)[0]
    if space == spaces.Discrete(5):
        assert len(features.unique(dim=0)) == 5
    else:
        assert features[:, :2].std(0).tolist() == pytest.approx([1, 1], abs=0.15)


@pytest.mark.parametrize("space", [KWH, spaces.MultiBinary(2)])
def test_statistics_of_whole_arrays_still_load_and_act_as_they_did(space):
    env, envs = normalizing(space)
    envs.update_obs_rms = False
    envs.set_state({"mean": [-1.0, -1.0], "var": [1e6, 1e6], "count": 9})
    assert envs.reset()[0][0] == pytest.approx((env.shown[0] + 1) / 1000)
    assert isinstance(envs.obs_rms, RunningMeanStd) == (space is KWH)
