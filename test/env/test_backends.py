"""Every kind of vector env gives the collector the same rows."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from toys import Counter, Fixed, Reusing, assert_same

from mylib.data import Collector, VectorReplayBuffer
from mylib.env import DummyVectorEnv, ShmemVectorEnv, SubprocVectorEnv


class Nested(Counter):
    observation_space = spaces.Dict(
        position=Counter.observation_space,
        more=spaces.Dict(pair=spaces.Tuple([spaces.Discrete(99), spaces.Box(0, 99, (2,))])),
        mission=spaces.Text(20, charset="go to 0123456789"),
    )

    def observe(self):
        pair = (self.t, np.full(2, self.t, np.float32))
        return {
            "position": super().observe(),
            "more": {"pair": pair},
            "mission": f"go to {self.t**3}",
        }


class Words(Counter):
    observation_space = spaces.Text(20, charset="a")

    def observe(self):
        return "a" * (self.t + 1)


def piped(fns, **options):
    return AsyncVectorEnv(fns, shared_memory=False, **options)


def wrapped(fns):
    return gym.vector.VectorWrapper(SyncVectorEnv(fns))


# These cannot reset one env by itself, so an env loses a turn after each episode.
LOSING_TURNS = {"piped NEXT_STEP": piped, "wrapped": wrapped}
IN_STEP = {
    "subproc": SubprocVectorEnv,
    "shmem": ShmemVectorEnv,
    "sync without copies": partial(SyncVectorEnv, copy=False),
    **{f"sync {mode.name}": partial(SyncVectorEnv, autoreset_mode=mode) for mode in AutoresetMode},
    "piped SAME_STEP": partial(piped, autoreset_mode=AutoresetMode.SAME_STEP),
    "piped DISABLED": partial(piped, autoreset_mode=AutoresetMode.DISABLED),
}
BACKENDS = IN_STEP | LOSING_TURNS


def play(make, kind, **counts):
    lengths = [(1, 4, 2), (3,), (5, 1, 1)]
    with closing(make([partial(kind, n, k) for k, n in enumerate(lengths)])) as envs:
        policy = Fixed(lambda batch: np.where(batch.info.fresh, 1, 0))
        collector = Collector(policy, envs, VectorReplayBuffer(120, 3))
        return collector.collect(**counts), collector.buffer


@pytest.mark.parametrize("kind", [Counter, Nested, Words])
@pytest.mark.parametrize("backend", BACKENDS)
def test_same_rows(backend, kind):
    _, expected = play(DummyVectorEnv, kind, n_step=60)
    result, buffer = play(BACKENDS[backend], kind, n_step=60)
    assert result["n/st"] == len(buffer)
    if backend in IN_STEP:
        assert_same(buffer[:], expected[:])
    first_twelve = (np.arange(12) + np.array([[0], [40], [80]])).ravel()
    assert_same(buffer[first_twelve], expected[first_twelve])


@pytest.mark.parametrize("backend", BACKENDS)
def test_same_episodes(backend):
    expected_result, expected = play(DummyVectorEnv, Counter, n_episode=7)
    result, buffer = play(BACKENDS[backend], Counter, n_episode=7)
    assert_same(buffer[:], expected[:])
    assert sorted(result["rews"]) == sorted(expected_result["rews"])


@pytest.mark.parametrize(
    "make",
    [SubprocVectorEnv, ShmemVectorEnv, SyncVectorEnv, AsyncVectorEnv, IN_STEP["sync SAME_STEP"]],
)
def test_equal_seeds_give_equal_random_play(make):
    def rows(make, seed):
        with closing(make([lambda: gym.make("CartPole-v1")] * 2)) as envs:
            envs.seed(seed) if hasattr(envs, "seed") else envs.reset(seed=seed)
            collector = Collector(Fixed(), envs, VectorReplayBuffer(200, 2))
            collector.collect(n_step=200, random=True)
            return collector.buffer[:]

    expected = rows(DummyVectorEnv, 3)
    assert_same(rows(make, 3), expected)
    starts = expected.obs[1:][expected.done[:-1]]
    assert len(np.unique(starts, axis=0)) == len(starts) > 4  # seeded once, not per episode


def test_an_env_that_played_unrecorded_does_not_continue_its_stored_episode():
    envs = SyncVectorEnv([partial(Counter, [3])] * 2)
    collector = Collector(Fixed(), envs, VectorReplayBuffer(20, 2))
    collector.collect(n_step=2)
    collector.collect(n_episode=1)  # the second env ends on the same step, so needs no reset
    collector.collect(n_step=2)
    assert collector.buffer[[10, 11]].truncated.tolist() == [True, False]


@pytest.mark.parametrize("backend", LOSING_TURNS)
def test_the_policy_never_sees_a_final_observation(backend):
    with closing(BACKENDS[backend]([partial(Counter, [2])])) as envs:
        Collector(policy := Fixed(), envs).collect(n_step=6)
    assert {seen.obs[0, 2] for seen in policy.seen} == {0, 1}


def test_a_reset_is_not_stored_when_an_autoreset_survives_it():
    with closing(piped([partial(Counter, [2])])) as envs:
        collector = Collector(Fixed(), envs, VectorReplayBuffer(9, 1))
        collector.collect(n_step=2)
        collector.reset_env()
        collector.collect(n_step=2)
    assert collector.buffer[:].rew.tolist() == [1, 2, 1, 2]


def test_a_natively_vectorised_env_that_ignores_reset_masks():
    envs = gym.make_vec("CartPole-v1", 4)
    envs.reset(seed=0)
    collector = Collector(Fixed(), envs, VectorReplayBuffer(800, 4))
    assert collector.collect(n_step=400, random=True)["n/ep"] > 8
    rows = collector.buffer[:]
    assert (rows.rew == 1).all()
    moved = rows.obs[:, 0] + 0.02 * rows.obs[:, 1]  # CartPole's own equation
    np.testing.assert_allclose(rows.obs_next[:, 0], moved, atol=1e-6)


@pytest.mark.filterwarnings("ignore:An episode was cut off")
@pytest.mark.parametrize("backend", BACKENDS)
def test_an_endless_episode_is_cut_off(backend):
    with closing(BACKENDS[backend]([partial(Counter, [10**9]), partial(Counter, [3])])) as envs:
        result = Collector(Fixed(), envs, max_episode_steps=5).collect(n_episode=4)
    assert sorted(result["lens"]) == [3, 3, 5, 5]


def test_a_final_observation_survives_a_same_step_reset_or_is_refused():
    buffer = VectorReplayBuffer(3, 1)
    Collector(Fixed(), IN_STEP["sync SAME_STEP"]([Reusing]), buffer).collect(n_episode=1)
    assert buffer[:].obs_next.tolist() == [[0, 0, 1], [0, 0, 2], [0, 0, 3]]
    envs = AsyncVectorEnv([Reusing], autoreset_mode=AutoresetMode.SAME_STEP)
    with closing(envs), pytest.raises(ValueError, match="reuses its array"):
        Collector(Fixed(), envs).collect(n_episode=1)


def test_reset_keywords_that_could_not_arrive_are_refused():
    collector = Collector(Fixed(), IN_STEP["sync SAME_STEP"]([Counter]))
    with pytest.raises(ValueError, match="DISABLED"):
        collector.collect(n_step=1, gym_reset_kwargs={"options": {"level": 2}})
