import multiprocessing
import os
import subprocess
import sys
import threading
import time
from contextlib import closing

import gymnasium as gym
import numpy as np
import psutil
import pytest
from toys import Counter, Fixed, Scripted

from mylib.core import WorkerError
from mylib.data import Collector
from mylib.env import DummyVectorEnv, ShmemVectorEnv, SubprocVectorEnv, make_env

CLASSIC = [DummyVectorEnv, SubprocVectorEnv, ShmemVectorEnv]


@pytest.mark.parametrize("make", CLASSIC)
def test_the_public_interface(make):
    envs = make([lambda k=k: gym.Wrapper(Counter([1], k)) for k in range(3)])
    assert len(envs) == len(envs.action_space) == len(envs.observation_space) == len(envs.spec) == 3
    obs, infos = envs.reset(options={"level": 2})
    assert obs[:, 0].tolist() == [0, 1, 2] and infos == [{"fresh": True}] * 3
    obs, rew, terminated, truncated, info = envs.step([0, 1], id=[2, 0])
    assert obs.tolist() == [[2, 0, 1], [0, 0, 1]]  # ended, and not reset
    assert (rew.tolist(), terminated.tolist(), truncated.tolist()) == ([1, 1], [1, 1], [0, 0])
    assert info.dtype == object and info[0] == {"t": 1, "env_id": 2}
    envs.set_env_attr("name", 7, id=1)
    assert envs.reset(1)[0].tolist() == [[7, 0, 0]]
    assert envs.get_env_attr("options") == [{"level": 2}, None, {"level": 2}]
    if type(envs) is DummyVectorEnv:
        with pytest.raises(AttributeError):
            envs.get_env_attr("nothing")
    else:
        assert envs.get_env_attr("nothing") == [None] * 3
    envs.seed(10)
    assert envs.get_env_attr("np_random_seed") == [10, 11, 12]
    envs.close()
    envs.close()
    with pytest.raises(RuntimeError, match="closed"):
        envs.reset()


def test_shared_memory_changes_no_value_even_if_the_space_is_wrong():
    def edit(env, obs, *rest):
        return np.full(10 ** (2 * env.t - 2), 0.1), *rest  # float64, and soon too large to share

    with closing(ShmemVectorEnv([lambda: Scripted(edit)])) as envs:
        envs.reset()
        observations = [envs.step([0])[0] for _ in range(3)]
    assert [obs.tolist() for obs in observations] == [[[0.1] * n] for n in (1, 100, 10_000)]


def test_asynchronous_stepping_returns_the_envs_that_are_ready():
    gate = multiprocessing.Event()
    slow = lambda: Scripted(lambda env, *result: gate.wait() and result)  # noqa: E731
    if multiprocessing.get_start_method() != "fork":
        pytest.skip("the event reaches the worker by fork")
    with closing(SubprocVectorEnv([slow, Counter], wait_num=1)) as envs:
        envs.reset()
        assert [info["env_id"] for info in envs.step([0, 0])[4]] == [1]
        with pytest.raises(RuntimeError, match="still stepping"):
            envs.reset(0)
        gate.set()
        assert [info["env_id"] for info in envs.step(None)[4]] == [0]


@pytest.mark.parametrize("make", [SubprocVectorEnv, ShmemVectorEnv])
def test_workers_start_under_spawn_with_lambdas(make):
    fns = [lambda n=n: gym.make("CartPole-v1", max_episode_steps=n) for n in (3, 5)]
    with closing(make(fns, start_method="spawn")) as envs:
        assert Collector(Fixed(), envs).collect(n_episode=2)["lens"].tolist() == [3, 5]


@pytest.mark.parametrize(
    ("misbehave", "message"),
    [
        (lambda: 1 / 0, r"(?s)env 1 raised.*Traceback.*ZeroDivisionError"),
        (lambda: os._exit(7), "env 1 died with exit status 7"),
        (lambda: time.sleep(600), "env 1 was silent for 1 s"),
    ],
    ids=["raises", "dies", "hangs"],
)
def test_a_failing_worker_is_reported_and_leaves_nothing_behind(misbehave, message):
    threads = threading.active_count()
    envs = ShmemVectorEnv(
        [Counter, lambda: Scripted(lambda *_: misbehave()), Counter], max_silence=1
    )
    with pytest.raises(WorkerError, match=message):
        Collector(Fixed(), envs).collect(n_step=3)
    envs.close()
    envs.close()
    assert not multiprocessing.active_children() and threading.active_count() == threads


def test_answers_left_unread_by_a_failure_are_not_taken_for_later_ones():
    with closing(SubprocVectorEnv([lambda: Scripted(lambda *_: 1 / 0), Counter])) as envs:
        envs.reset()
        with pytest.raises(WorkerError):
            envs.step([0, 0])
        assert envs.get_env_attr("t") == [1, 1]


def test_an_env_that_cannot_be_made_is_reported():
    with pytest.raises(WorkerError, match=r"(?s)env 1 raised.*ZeroDivisionError"):
        SubprocVectorEnv([Counter, lambda: 1 / 0])
    assert not multiprocessing.active_children()


ORPHANS = """
import multiprocessing, sys, time
import gymnasium as gym
from mylib.env import SubprocVectorEnv

class Stuck(gym.Wrapper):
    def step(self, action):
        print(*action, flush=True)
        # Native code that never lets another thread run, where that can be handled.
        sum(range(10**14)) if sys.platform == "linux" else time.sleep(600)

if __name__ == "__main__":
    envs = SubprocVectorEnv([lambda: Stuck(gym.make("CartPole-v1"))] * 3, start_method=sys.argv[1])
    envs.step([[child.pid for child in multiprocessing.active_children()]], id=1)
"""


@pytest.mark.parametrize("start_method", multiprocessing.get_all_start_methods())
def test_no_worker_outlives_a_killed_parent(start_method, tmp_path):
    (tmp_path / "parent.py").write_text(ORPHANS)
    command = [sys.executable, tmp_path / "parent.py", start_method]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        workers = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
        parent.kill()
    assert len(workers) == 3

    def is_alive(worker):
        try:
            return worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while (alive := list(filter(is_alive, workers))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for worker in alive:
        worker.kill()
    assert not alive


@pytest.mark.parametrize(
    ("task", "kwargs", "message"),
    [
        ("CartPol-v1", {}, "Did you mean CartPole-v1"),
        ("cartpole", {}, "Did you mean CartPole-v1"),
        ("pongnoframeskip-v4", {}, "Did you mean PongNoFrameskip-v4"),
        ("pong", {}, "Did you mean PongNoFrameskip-v4"),
        ("zzzzzzzz", {}, "module:Id"),
        ("no_such_module:Env-v0", {}, "Cannot import 'no_such_module'"),
        ("CartPole-v1", {"colour": 1}, "does not take.*colour"),
    ],
)
def test_a_wrong_task_names_the_remedy(task, kwargs, message):
    with pytest.raises(ValueError, match=message):
        make_env(task, **kwargs)
