import gc
import os
import sys
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from ale_py.vector_env import AtariVectorEnv as NativeVectorEnv
from toys import Fixed, assert_same, thorough

from mylib.data import Collector, VectorReplayBuffer
from mylib.env import DummyVectorEnv, make_atari_env, wrap_deepmind
from mylib.env.atari import native as atari_vector
from mylib.env.atari import single as atari_single
from mylib.env.registry import find_spec

BREAKOUT = "BreakoutNoFrameskip-v4"
COMPACT = {"stack_num": 4, "ignore_obs_next": True, "save_only_last_obs": True}


def flailing(actions=4):
    rng = np.random.default_rng(0)
    return Fixed(lambda batch: rng.integers(actions, size=len(batch.obs)))


def single_envs():
    envs = DummyVectorEnv([lambda: wrap_deepmind(BREAKOUT)] * 2)
    envs.seed(0)
    return envs


def native(mode, **options):
    envs = NativeVectorEnv("breakout", 2, autoreset_mode=mode, **options)
    envs.reset(seed=0)
    return envs


@pytest.mark.parametrize(
    ("make", "episodes"),
    [
        (lambda: make_atari_env(BREAKOUT, 0, 2, 1)[1], 8),
        thorough(single_envs, 8),
        thorough(lambda: native("NextStep"), 2),
        thorough(lambda: native("SameStep"), 2),
    ],
    ids=["make_atari_env", "wrap_deepmind", "ALE next-step", "ALE same-step"],
)
def test_each_sampled_stack_is_one_that_the_policy_saw(make, episodes):
    policy, buffer = flailing(), VectorReplayBuffer(500, 2, **COMPACT)
    shown_next = []

    def note(obs_next=None, **_):
        shown_next.extend([] if obs_next is None else [obs_next.copy()])

    assert Collector(policy, make(), buffer, note).collect(n_step=700)["n/ep"] >= episodes
    batch, indices = buffer.sample(0)
    env, position = np.divmod(indices, 250)
    step = np.where(position < 100, position + 250, position)  # the rings have wrapped
    assert len(indices) >= 494 and batch.obs.dtype == np.uint8
    assert np.array_equal(batch.obs, np.array([seen.obs for seen in policy.seen])[step, env])
    assert np.array_equal(batch.obs_next, np.array(shown_next)[step, env])


@pytest.mark.parametrize(
    "make", [lambda: make_atari_env(BREAKOUT, 0, 2, 1)[1], single_envs], ids=["vector", "single"]
)
def test_a_lost_life_ends_the_episode_but_not_the_game(make):
    buffer = VectorReplayBuffer(4000, 2)
    result = Collector(flailing(), make(), buffer).collect(n_episode=10)
    rows = buffer[:]
    assert rows.info.lives[rows.terminated].tolist() == [4, 3, 2, 1, 0] * 2
    assert len(result["game_rews"]) == 2 and result["game_lens"].sum() == result["n/st"]
    first = rows.obs[1:][rows.done[:-1]]
    assert (first == first[:, :1]).all() and first.any(axis=(2, 3)).all()
    final = rows[rows.info.game_over]
    assert np.array_equal(final.obs_next[:, :-1], final.obs[:, 1:])


@pytest.mark.thorough
def test_training_rewards_are_clipped_but_reported_scores_are_not():
    env, train_envs, test_envs = make_atari_env("SpaceInvadersNoFrameskip-v4", 0, 1, 1)
    for envs in (train_envs, DummyVectorEnv([lambda: env])):
        buffer = VectorReplayBuffer(3000, 1)
        result = Collector(flailing(6), envs, buffer).collect(n_episode=3)
        assert set(buffer.rew) == {0, 1}
        assert result["game_rews"].item() >= 5 * result["rews"].sum() > 0
    result = Collector(flailing(6), test_envs, buffer).collect(n_episode=1)
    assert buffer.rew.max() >= 5 and result["rews"] == result["game_rews"]


@pytest.mark.thorough
def test_a_seed_repeats_and_training_and_test_games_differ():
    def rows(envs):
        collector = Collector(Fixed(), envs, VectorReplayBuffer(60, 2))
        collector.collect(n_step=60, random=True)
        return collector.buffer[:]

    _, train_envs, test_envs = make_atari_env("ALE/Pong-v5", 1, 2, 2)
    first = rows(train_envs)
    assert_same(first, rows(make_atari_env("ALE/Pong-v5", 1, 2, 2, env_threads=1)[1]))
    assert not np.array_equal(first.info.frame_number, rows(test_envs).info.frame_number)


@pytest.mark.parametrize(("task", "sticky"), [("ALE/Pong-v5", True), ("PongNoFrameskip-v4", False)])
def test_only_v5_has_sticky_actions(task, sticky, monkeypatch):
    monkeypatch.setattr("ale_py.vector_env.AtariVectorEnv", made := Mock(wraps=NativeVectorEnv))
    env, envs, _ = make_atari_env(task, 0, 1, 1)
    envs.reset()
    assert env.unwrapped.ale.getFloat("repeat_action_probability") == 0.25 * sticky
    assert made.call_args.kwargs["repeat_action_probability"] == 0.25 * sticky


@pytest.mark.parametrize(
    ("options", "shape", "dtype"),
    [
        ({}, (4, 84, 84), np.uint8),
        ({"scale": 1, "frame_stack": 2}, (2, 84, 84), np.float32),
        ({"frame_stack": 0, "warp_frame": False}, (210, 160, 3), np.uint8),
    ],
)
def test_observations_lie_in_their_space(options, shape, dtype):
    env, envs, _ = make_atari_env("PongNoFrameskip-v4", 0, 1, 1, **options)
    for obs in (env.reset()[0], env.step(0)[0], envs.reset()[0][0]):
        assert (obs.shape, obs.dtype) == (shape, dtype) and obs.any()
        assert env.observation_space.contains(obs) and envs.observation_space[0].contains(obs)
    assert env.env.spec.reward_threshold is None and env.env.action_space.n == 6


@pytest.mark.parametrize(
    ("game", "options"),
    [
        ("ALE/Backgammon-v5", {}),  # which has FIRE at index 0, and no NOOP
        ("MsPacmanNoFrameskip-v4", {}),
        ("CarnivalNoFrameskip-v4", {"frame_size": 64}),
        thorough("PongNoFrameskip-v4", {}),
        thorough(BREAKOUT, {}),
        thorough("ALE/Adventure-v5", {"warp_frame": False}),
    ],
)
def test_the_single_and_the_vector_env_show_the_same_pixels(game, options, monkeypatch):
    monkeypatch.setitem(find_spec(game).kwargs, "repeat_action_probability", 0.0)
    for module in (atari_single, atari_vector):  # each would draw its own number of no-ops
        monkeypatch.setattr(module, "NOOP_MAX", 1)
    env, _, envs = make_atari_env(game, 0, 1, 1, episode_life=False, **options)
    played = []
    for one in (DummyVectorEnv([lambda: env]), envs):
        one.seed(0)
        collector = Collector(flailing(env.action_space.n), one, VectorReplayBuffer(80, 1))
        collector.collect(n_step=80)
        played.append(collector.buffer[:].obs)
    assert np.array_equal(*played) and env.observation_space.contains(played[0][0])
    assert (played[0] != played[0][0]).any()


@pytest.mark.parametrize("size", [84, thorough(37)])
def test_compiled_resizing_gives_ales_own_pixels(size, monkeypatch):
    def frames():
        envs = make_atari_env("SeaquestNoFrameskip-v4", 0, 1, 1, frame_size=size)[1]
        collector = Collector(flailing(18), envs, VectorReplayBuffer(150, 1))
        collector.collect(n_step=150)
        return collector.buffer[:].obs_next

    compiled = frames()
    monkeypatch.setattr(atari_vector, "has_numba", lambda: False)
    assert np.array_equal(compiled, frames())


def test_a_game_without_noop_waits_rather_than_playing_its_first_action():
    env = wrap_deepmind("ALE/VideoCheckers-v5", warp_frame=False)
    env.unwrapped.step = None  # every action of the game itself would move or fire
    assert env.reset(seed=0)[1]["episode_frame_number"] > 1


def test_a_seeded_reset_restarts_the_game():
    env = wrap_deepmind(BREAKOUT)
    env.reset(seed=0)
    assert any(env.step(0)[2] for _ in range(200))  # the reset has served the ball
    assert env.reset(seed=0)[1]["lives"] == 5


def test_a_bad_action_raises_where_ale_would_hang():
    for envs in (make_atari_env(BREAKOUT, 0, 2, 1)[1], native("NextStep")):
        with pytest.raises(ValueError, match="action 4"):
            Collector(Fixed(lambda batch: np.array([0, 4])), envs).collect(n_step=2)


def test_ale_options_that_would_give_false_rows_are_refused():
    with pytest.raises(ValueError, match="life_loss_info"):
        Collector(flailing(), native("SameStep", life_loss_info=True)).collect(n_step=400)
    with pytest.raises(ValueError, match="batch_size"):
        Collector(flailing(), NativeVectorEnv("breakout", 2, batch_size=1))


def test_close_ends_the_emulators_threads():
    envs = make_atari_env(BREAKOUT, 0, 2, 1)[1]
    gc.collect()
    threads = psutil.Process().num_threads()
    collector = Collector(Fixed(), envs)
    assert psutil.Process().num_threads() > threads
    envs.close()
    envs.close()
    assert psutil.Process().num_threads() <= threads
    with pytest.raises(RuntimeError, match="closed"):
        collector.collect(n_step=2)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("PongNoFramskip-v4", "Did you mean PongNoFrameskip-v4"),
        ("CartPole-v1", "not an Atari game"),
        ("Pong-v4", "Use PongNoFrameskip-v4"),
    ],
)
def test_a_wrong_task_names_the_remedy(task, message):
    with pytest.raises(ValueError, match=message):
        make_atari_env(task, 0, 1, 1)


@pytest.mark.parametrize("threads", [thorough(1), None])
def test_test_envs_step_apart_and_play_as_they_would_together(threads):
    env = wrap_deepmind(BREAKOUT)
    parts = find_spec(BREAKOUT), 2, env.get_wrapper_attr("preprocessing")
    together = atari_vector.AtariVectorEnv(*parts, env.action_space)
    apart = atari_vector.AtariVectorEnv(*parts, env.action_space, threads, lockstep=False)
    for envs in (together, apart):
        envs.seed(5)
    np.testing.assert_array_equal(together.reset()[0], apart.reset()[0])
    actions, both = np.random.default_rng(0).integers(4, size=(60, 2)), np.arange(2)
    steps = [together.advance(act, both, {}) for act in actions]
    assert any(step.terminated.any() for step in steps)
    for k in (1, 0):  # the first waits while the second plays
        for act, step in zip(actions, steps):
            own = apart.advance(act[[k]], both[[k]], {})
            np.testing.assert_array_equal(own.obs_next[0], step.obs_next[k])
            assert (own.terminated[0], own.info[0]) == (step.terminated[k], step.info[k])


@pytest.mark.skipif(sys.platform != "linux", reason="only there has each thread a priority")
def test_only_the_emulators_threads_give_way():
    def priorities():
        return {
            one.id: os.getpriority(os.PRIO_PROCESS, one.id) for one in psutil.Process().threads()
        }

    before, own = priorities(), os.nice(0)
    _, envs, _ = make_atari_env("PongNoFrameskip-v4", 0, 1, 1, env_threads=1)
    envs.reset()
    assert min(own + 5, 19) in [
        nice for thread, nice in priorities().items() if thread not in before
    ]
    assert os.nice(0) == own
