import gymnasium as gym
import numpy as np
import pytest
from toys import Counter, Fixed, Scripted, counters

from mylib.core import NonFiniteError, RunningMeanStd, UsageError
from mylib.data import Collector, Origin, ReplayBuffer
from mylib.data.files.fit import require_fit
from mylib.env import DummyVectorEnv, MaskFromInfo, VectorEnvNormObs


def test_running_statistics_equal_those_of_all_the_rows():
    rows, stats = np.random.normal(1e6, 3, (100, 2, 3)), RunningMeanStd(clip_max=1)
    for part in np.split(rows, [1, 1, 30]):
        stats.update(part)
    np.testing.assert_allclose([stats.mean, stats.var], [rows.mean(0), rows.var(0)], 1e-8)
    expected = ((rows - rows.mean(0)) / rows.std(0)).clip(-1, 1)
    np.testing.assert_allclose(stats.norm(rows), expected, atol=1e-6)


def test_each_observation_is_counted_and_then_standardized():
    envs = VectorEnvNormObs(counters([9], [9]))
    assert envs.reset()[0] == pytest.approx(np.array([[-1, 0, 0], [1, 0, 0]]))
    obs = envs.step([0], [1])[0]  # the envs are 0, 1, 1 and the steps 0, 0, 1
    assert obs[0] == pytest.approx([0.5**0.5, 0, 2**0.5]) and obs.dtype == np.float32


def test_test_envs_share_the_statistics_and_leave_them_alone():
    train, test = VectorEnvNormObs(counters([9])), VectorEnvNormObs(counters([9]), False)
    test.set_obs_rms(train.get_obs_rms())
    Collector(Fixed(), train).collect(n_step=2)
    state = train.get_state()
    Collector(Fixed(), test, buffer := ReplayBuffer(2)).collect(n_step=2)
    assert train.get_state() == state and buffer.obs_next[:, 2] == pytest.approx([0, 1.5**0.5])
    (restored := VectorEnvNormObs(counters([9]))).set_state(state)
    assert restored.obs_rms.mean[2] == 1 and restored.obs_rms.count == 3
    with pytest.raises(UsageError, match="were normalised"):
        require_fit(buffer, Origin("Counter-v0"))


@pytest.mark.parametrize("updates", [True, False])
def test_an_infinite_observation_is_an_error_that_spares_the_statistics(updates):
    def edit(env, obs, *rest):
        return obs + np.inf, *rest

    envs = VectorEnvNormObs(DummyVectorEnv([lambda: Scripted(edit)]), updates)
    with pytest.raises(NonFiniteError):
        Collector(Fixed(), envs).collect(n_step=1)
    assert np.isfinite(envs.obs_rms.mean).all()


def test_what_cannot_be_standardized_is_refused():
    with pytest.raises(UsageError, match="wraps a DummyVectorEnv"):
        VectorEnvNormObs(gym.make_vec("CartPole-v1", 2))
    with pytest.raises(UsageError, match="arrays of one shape"):
        envs = DummyVectorEnv([lambda: Scripted(lambda env, obs, *rest: ({"x": obs}, *rest))])
        Collector(Fixed(), VectorEnvNormObs(envs)).collect(n_step=1)


def test_a_mask_moves_from_info_into_the_observation():
    env = MaskFromInfo(gym.make("Taxi-v4"))
    for obs, *_, info in (env.reset(seed=0), env.step(0)):
        assert env.observation_space.contains(obs) and (obs["mask"] == info["action_mask"]).all()
    with pytest.raises(UsageError, match=r"no mask of 2 actions under 'legal'.*\['fresh'\]"):
        MaskFromInfo(Counter(), "legal").reset()
    with pytest.raises(UsageError, match="needs Discrete, MultiDiscrete"):
        MaskFromInfo(gym.make("Pendulum-v1"))
