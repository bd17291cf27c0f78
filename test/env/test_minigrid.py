import gymnasium as gym
import numpy as np
import pytest

from mylib.core import UsageError
from mylib.data import Batch
from mylib.env import make_minigrid_env
from mylib.net.encoders import make_encoder

EMPTY, DOOR_KEY = "MiniGrid-Empty-5x5-v0", "MiniGrid-DoorKey-8x8-v0"
RIGHT, DOWN, LEFT, UP = range(4)


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, (7, 7, 3)),
        ({"view": "full"}, (8, 8, 3)),
        ({"view": "partial-rgb", "tile_size": 12}, (84, 84, 3)),
        ({"view": "full-rgb", "tile_size": 6}, (48, 48, 3)),
        ({"view": "full-rgb", "warp": True}, (1, 84, 84)),
        ({"view": "partial-rgb", "warp": True, "grey": False, "frame_stack": 4}, (12, 84, 84)),
    ],
)
def test_each_view_lies_in_its_space_and_has_an_encoder(options, shape):
    env = make_minigrid_env(DOOR_KEY, **options)
    seen = [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(4))]
    assert all(one.shape == shape and one.dtype == np.uint8 for one in seen)
    assert all(one in env.observation_space for one in seen)
    features = make_encoder(env.observation_space).encode(np.array(seen))
    assert len(features) == 5 and not features[0].allclose(features[1])


def test_a_fixed_layout_ignores_the_seed_and_an_ordinary_one_does_not():
    def layouts(**options):
        env = make_minigrid_env(DOOR_KEY, "full", **options)
        return {env.reset(seed=seed)[0].tobytes() for seed in (1, 2, None, None)}

    assert (len(layouts()), len(layouts(layout_seed=0))) == (4, 1)
    assert layouts(layout_seed=0) != layouts(layout_seed=1)


def test_absolute_actions_need_no_turns_and_the_limit_scales_the_reward():
    env = make_minigrid_env(EMPTY, absolute_actions=True, max_steps=9)
    env.reset(seed=0)
    *_, (_, reward, terminated, _, _) = (env.step(a) for a in (DOWN, RIGHT, DOWN, RIGHT))
    assert terminated and reward == pytest.approx(1 - 0.9 * 4 / 9)
    env.reset()
    assert [env.step(UP)[3] for _ in range(9)] == [False] * 8 + [True]


def test_actions_stick_at_other_steps_in_each_episode_of_a_fixed_layout():
    env, episodes = make_minigrid_env(EMPTY, absolute_actions=True, sticky=0.25, layout_seed=0), []
    for seed in [0, *[None] * 19]:
        env.reset(seed=seed)
        missed = []
        for action in (LEFT, UP) * 10:
            env.step(action)
            missed.append(env.unwrapped.agent_dir != action)
        episodes.append(tuple(missed))
    assert len(set(episodes)) > 15 and not any(one[0] for one in episodes)
    assert np.mean(episodes) == pytest.approx(0.2, abs=0.05)  # a repeat after a miss is a hit


@pytest.mark.parametrize("task", ["MiniGrid-Fetch-5x5-N2-v0", "BabyAI-PutNextLocal-v0"])
def test_missions_as_text_and_as_numbers(task):
    text, coded = (make_minigrid_env(task, mission=kind) for kind in ("text", "encoded"))
    said = [text.reset(seed=seed)[0]["mission"] for seed in range(6)]
    seen = [coded.reset(seed=seed)[0] for seed in range(6)]
    assert all(one in coded.observation_space for one in seen)
    assert [np.count_nonzero(one["mission"]) for one in seen] == [len(s.split()) for s in said]
    assert len({one["mission"].tobytes() for one in seen}) == len(set(said)) > 1
    assert len(make_encoder(coded.observation_space).encode(Batch(seen))) == 6


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("CartPole-v1", {}, "not a MiniGrid task"),
        ("MiniGrid-Dorkey-5x5-v0", {}, "Did you mean MiniGrid-DoorKey-5x5-v0"),
        (EMPTY, {"view": "rgb"}, "The view is one of"),
        (EMPTY, {"warp": True}, "needs an RGB view"),
        (EMPTY, {"sticky": 1}, "sticky must be"),
        (EMPTY, {"tile_size": 10**6}, "tile_size from 1 to 64"),
        (EMPTY, {"max_steps": 0}, "at least 1"),
    ],
)
def test_a_mistake_is_named(task, options, message):
    with pytest.raises(UsageError, match=message):
        make_minigrid_env(task, **options)


def test_the_memory_task_hides_cartpoles_velocities():
    hidden, whole = (gym.make(task) for task in ("mylib/CartPoleNoVelocity-v0", "CartPole-v1"))
    assert hidden.reset(seed=0)[0].tolist() == whole.reset(seed=0)[0][::2].tolist()
    assert hidden.step(1)[0].tolist() == whole.step(1)[0][::2].tolist()
