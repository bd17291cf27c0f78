import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toys import Counter

from mylib.core import UsageError
from mylib.env import ClipRewards, WarpFrames, make_game_env


class Brightening(Counter):
    observation_space = spaces.Box(0, 255, (20, 30, 3), np.uint8)

    def observe(self):
        return np.full((20, 30, 3), self.t, np.uint8)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for name, kind in (("Brightening-v0", Brightening), ("Blind-v0", Counter)):
        monkeypatch.setitem(gym.registry, name, gym.envs.registration.EnvSpec(name, kind))


def play(env):
    env.reset()
    steps = [env.step(0)]
    while not any(steps[-1][2:4]):
        steps.append(env.step(0))
    return [step[1] for step in steps], steps[-1][2:4]


def test_repeats_sum_their_rewards_and_stop_at_the_end_or_the_limit():
    assert play(make_game_env("Brightening-v0", repeat=2, lengths=[5])) == (
        [3, 7, 5],
        (True, False),
    )
    limited = make_game_env("Brightening-v0", max_steps=2, repeat=3, lengths=[99])
    assert play(limited) == ([6, 15], (False, True))


@pytest.mark.parametrize("task", ["MiniGrid-Empty-5x5-v0", "MiniGrid-SimpleCrossingS9N1-v0"])
def test_minigrid_is_whole_pictures_with_a_limit_that_may_exceed_its_own(task):
    env = make_game_env(task, 0, max_steps=110)
    env.step = lambda action, step=env.step: step(3)  # up, into the wall
    assert env.observation_space.shape == (8 * env.unwrapped.height, 8 * env.unwrapped.width, 3)
    assert play(env) == ([0] * 110, (False, True))


def test_a_game_that_observes_numbers_is_rendered_and_follows_its_seed():
    first, same, other = (make_game_env("CartPole-v1", seed).step(0)[0] for seed in (1, 1, 2))
    assert first.shape == (400, 600, 3) and (first == same).all() and (first != other).any()


def test_a_stack_starts_afresh_in_each_episode():
    env = WarpFrames(Brightening([2]), 8, stack=3)
    seen = [env.reset()[0], env.step(0)[0], env.step(0)[0], env.reset()[0]]
    assert [one[:, 4, 4].tolist() for one in seen] == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [0, 0, 0]]
    assert all(one in env.observation_space for one in seen)


def test_clipped_rewards_keep_the_raw_score():
    env = ClipRewards(Counter([3]))
    for _ in range(2):
        env.reset()
        steps = [env.step(0) for _ in range(3)]
        assert [step[1] for step in steps] == [1, 1, 1] and steps[-1][4]["game_score"] == 6


def test_mistakes_are_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tetris_gymnasium.envs", None)
    with pytest.raises(UsageError, match="pip install tetris-gymnasium"):
        make_game_env("tetris_gymnasium/Tetris")
    with pytest.raises(UsageError, match="neither observes nor renders"):
        make_game_env("Blind-v0")
    with pytest.raises(UsageError, match="at least 1"):
        make_game_env("Brightening-v0", repeat=0)
    with pytest.raises(UsageError, match="Only RGB pictures"):
        WarpFrames(Counter())
