"""Scores are raw and over whole games, in any order of wrappers."""

import gymnasium as gym
import pytest
from gymnasium import wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import Counter, Fixed

from mylib.data import Collector
from mylib.env import ClipRewards, DummyVectorEnv
from mylib.trainer import test_episode


class Lives(gym.Wrapper):
    """Ends an episode every two steps, and resets the game only once it is over."""

    over = True

    def reset(self, **kwargs):
        return self.env.reset(**kwargs) if self.over else (self.unwrapped.observe(), {})

    def step(self, action):
        obs, rew, terminated, truncated, info = self.env.step(action)
        self.over = terminated or truncated
        return obs, rew, terminated or self.unwrapped.t % 2 == 0, truncated, info


class Forfeit(gym.Wrapper):
    def step(self, action):
        obs, rew, _, truncated, info = self.env.step(action)
        return obs, rew, self.unwrapped.t == 4, truncated, info


def limited(env):
    return wrappers.TimeLimit(env, 4)


def clipped(env):
    return wrappers.ClipReward(env, 0, 1)


def halved(env):
    return wrappers.TransformReward(env, lambda rew: rew / 2)


@pytest.mark.parametrize("make", [DummyVectorEnv, SyncVectorEnv])
@pytest.mark.parametrize(
    "inside_out",
    [
        (limited, ClipRewards),
        (ClipRewards, limited),
        (ClipRewards, Forfeit),
        (ClipRewards, ClipRewards, limited),
        (clipped, limited, ClipRewards),
        (wrappers.NormalizeReward, limited, wrappers.RecordEpisodeStatistics),
        (wrappers.RecordEpisodeStatistics, halved, limited),
        (limited, wrappers.RecordEpisodeStatistics, Lives, ClipRewards),
        (limited, ClipRewards, Lives),
    ],
    ids=lambda order: "-".join(wrap.__name__ for wrap in order),
)
def test_a_game_that_pays_1_2_3_4_scores_10(make, inside_out):
    def make_env():
        env = Counter([99])
        for wrap in inside_out:
            env = wrap(env)
        return env

    collector = Collector(Fixed(), make([make_env] * 2))
    assert collector.collect(n_step=16)["game_rews"].tolist() == [10] * 4
    test = collector.play_games(3)
    assert (test["rews"].tolist(), test["rew"], test["len"], test["n/ep"]) == ([10] * 3, 10, 4, 3)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_rewards_that_a_vector_wrapper_clips_are_reported_raw(mode):
    envs = SyncVectorEnv([lambda: Counter([4])] * 2, autoreset_mode=mode)
    result = Collector(Fixed(), wrappers.vector.ClipReward(envs, 0, 1)).collect(n_episode=4)
    assert (result["rews"].tolist(), result["game_rews"].tolist()) == ([4] * 4, [10] * 4)


def test_a_transformed_reward_is_the_tasks_own():
    envs = DummyVectorEnv([lambda: wrappers.TransformReward(Counter([4]), lambda cost: -cost)])
    assert Collector(Fixed(), envs).play_games(1)["rew"] == -10


def test_a_trainers_test_plays_whole_games_for_raw_scores():
    envs = DummyVectorEnv([lambda: Lives(ClipRewards(Counter([4])))])
    policy = Fixed()
    assert test_episode(policy, Collector(policy, envs), None, 0, 2)["rews"].tolist() == [10, 10]
