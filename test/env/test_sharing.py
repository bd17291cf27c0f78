"""Envs that share an object, a random stream or a signal with something else."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
from contextlib import closing
from multiprocessing.connection import Connection

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList
from toys import Counter, Fixed, Scripted, thorough, through_a_file

from mylib.core import UsageError, WorkerError
from mylib.data import Collector, VectorReplayBuffer
from mylib.env import DummyVectorEnv, SubprocVectorEnv, VectorEnvWrapper


def assert_true_transitions(buffer):
    rows = buffer[:]
    assert (rows.obs_next - rows.obs == [0, 0, 1]).all()
    assert (rows.obs[1:] == rows.obs_next[:-1])[~rows.done[:-1]].all()


@pytest.mark.parametrize("make", [DummyVectorEnv, SyncVectorEnv])
def test_one_env_in_two_slots_is_refused_under_any_wrappers(make):
    env = Counter()
    with pytest.raises(UsageError, match="Envs 0 and 2 are the same Counter"):
        Collector(Fixed(), make([lambda: gym.Wrapper(env), Counter, lambda: gym.Wrapper(env)]))


@pytest.mark.parametrize("first", [DummyVectorEnv, SyncVectorEnv])
@pytest.mark.parametrize("second", [DummyVectorEnv, SyncVectorEnv])
def test_two_collectors_take_turns_on_one_env(first, second):
    env, buffer = Counter([99]), VectorReplayBuffer(9, 1)
    train = Collector(Fixed(), first([lambda: env]), buffer)
    test = Collector(Fixed(), second([lambda: gym.Wrapper(env)]))
    for _ in range(3):
        train.collect(n_step=3)
        test.collect(n_step=2)
    assert_true_transitions(buffer)
    assert buffer.truncated.nonzero()[0].tolist() == [2, 5]


def test_two_collectors_take_turns_on_a_vector_env_of_a_users_own():
    class Own:
        def __init__(self):
            envs = DummyVectorEnv([lambda: Counter([99])])
            self.step, self.reset, self.action_space = envs.step, envs.reset, envs.action_space

        def __len__(self):
            return 1

    envs, buffer = Own(), VectorReplayBuffer(4, 1)
    pair = Collector(Fixed(), envs, buffer), Collector(Fixed(), VectorEnvWrapper(envs))
    for collector in pair * 2:
        collector.collect(n_step=2)
    assert_true_transitions(buffer)


@pytest.mark.parametrize("shared_memory", [None, False])
@pytest.mark.parametrize("steps", [1, 2])  # the second ends the episode
def test_stepping_a_gymnasium_env_behind_the_collectors_back(shared_memory, steps):
    fns, buffer = [lambda: Counter([4])], VectorReplayBuffer(9, 1)
    envs = SyncVectorEnv(fns) if shared_memory is None else AsyncVectorEnv(fns, shared_memory)
    with closing(envs):
        (collector := Collector(Fixed(), envs, buffer)).collect(n_step=2)
        for _ in range(steps):
            envs.step(np.array([0]))
        collector.collect(n_step=2)
    assert_true_transitions(buffer)
    assert buffer[:].rew.tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("wrap", [lambda envs: envs, DictInfoToList])
def test_gymnasiums_info_keeps_each_envs_own_value(wrap):
    def telling(cost, path):
        return lambda: Scripted(lambda env, *result: (*result[:4], {"cost": cost, "path": path}))

    envs = wrap(SyncVectorEnv([telling(0, np.arange(1)), telling(0.75, np.arange(3))]))
    Collector(Fixed(), envs, buffer := VectorReplayBuffer(2, 2)).collect(n_step=2)
    assert buffer.info.cost.tolist() == [0, 0.75]
    assert [path.tolist() for path in buffer.info.path] == [[0], [0, 1, 2]]


def dice():
    class Dice(Counter):  # local, so that it reaches a spawned worker by value
        def observe(self):
            return np.float32([random.random(), np.random.rand(), torch.rand(())])

    return Dice


def seed_this_process(seed):
    for seed_stream in (random.seed, np.random.seed, torch.manual_seed):
        seed_stream(seed)


@pytest.mark.parametrize("start_method", [None, thorough("spawn")])
def test_workers_have_global_streams_of_their_own_that_follow_from_seeds(start_method):
    def draws(own_seed):
        seed_this_process(own_seed)
        with (
            closing(SubprocVectorEnv([dice()] * 2, start_method=start_method)) as train,
            closing(SubprocVectorEnv([dice()], start_method=start_method)) as test,
        ):
            unseeded = np.concatenate([train.reset()[0], test.reset()[0]])
            train.seed(7)
            seeded = np.concatenate([train.reset()[0], train.reset(seed=7)[0]])
        assert np.random.rand() == np.random.RandomState(own_seed).rand()
        return unseeded, seeded

    first, other = draws(0), draws(1)
    assert len(np.unique(np.concatenate([*first, other[0]]))) == 30
    assert np.array_equal(first[1], other[1])
    assert start_method or np.array_equal(first[0], draws(0)[0])


def test_a_resumed_worker_continues_its_global_streams(tmp_path):
    with closing(SubprocVectorEnv([dice()])) as envs, closing(SubprocVectorEnv([dice()])) as later:
        first, second = (Collector(Fixed(), one, VectorReplayBuffer(9, 1)) for one in (envs, later))
        first.collect(n_step=2)
        assert second.set_episodes(through_a_file(first.get_episodes(), tmp_path), "cpu") == 0
        for collector in (first, second):
            collector.collect(n_step=4)
    assert np.array_equal(first.buffer[:].obs_next[2:], second.buffer[:].obs_next)


def test_gymnasiums_workers_are_given_streams_of_their_own():
    seed_this_process(0)
    with closing(AsyncVectorEnv([dice()] * 2)) as envs:
        Collector(Fixed(), envs, buffer := VectorReplayBuffer(2, 2)).collect(n_step=2)
    assert len(np.unique(buffer.obs)) == 6


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
@pytest.mark.parametrize("start_method", [None, "spawn"])
def test_workers_live_through_a_jobs_signals_from_their_first_moment(start_method, monkeypatch):
    kind = multiprocessing.get_context(start_method).Process
    start = kind.start

    def signal_all():
        for child in multiprocessing.active_children():
            for number in (signal.SIGTERM, signal.SIGINT):
                os.kill(child.pid, number)

    monkeypatch.setattr(kind, "start", lambda process: (start(process), signal_all()))
    fns = [lambda: gym.make("CartPole-v1")]
    with closing(SubprocVectorEnv(fns, start_method=start_method)) as envs:
        envs.reset()
        signal_all()
        assert envs.step([0])[1].tolist() == [1]
    assert not multiprocessing.active_children()


def test_a_program_that_never_closes_its_workers_still_ends():
    program = (
        "import functools, gymnasium, mylib.env\n"
        "envs = mylib.env.SubprocVectorEnv([functools.partial(gymnasium.make, 'CartPole-v1')])"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=30).returncode == 0


def test_a_dead_worker_is_reported_where_polling_its_pipe_raises(monkeypatch):
    def poll(pipe, timeout=0.0):
        raise BrokenPipeError

    with closing(SubprocVectorEnv([lambda: Scripted(lambda *_: os._exit(7))], timeout=1)) as envs:
        envs.reset()
        monkeypatch.setattr(Connection, "poll", poll)
        with pytest.raises(WorkerError, match="died with exit status 7"):
            envs.step([0])


@pytest.mark.parametrize("make", [DummyVectorEnv, SubprocVectorEnv])
def test_an_attribute_is_set_wherever_it_is_kept(make):
    def make_env():
        env = gym.Wrapper(gym.wrappers.NormalizeObservation(Counter()))
        env.name = env.unwrapped.name  # a copy, which the env within does not go by
        return env

    with closing(make([make_env])) as envs:
        changes = {"update_running_mean": False, "name": 7, "new": [1], "render_mode": "ansi"}
        for key, value in changes.items():
            envs.set_env_attr(key, value)
            assert envs.get_env_attr(key) == [value]
        assert envs.reset()[0][0, 0] == pytest.approx(7)  # by statistics that have counted nothing
        assert envs.get_env_attr("unwrapped")[0].new == [1]
        envs.set_env_attr("action_space", gym.spaces.Discrete(5))
        assert envs.action_space[0].n == 5
