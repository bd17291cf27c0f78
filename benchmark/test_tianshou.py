"""Whether mylib has all of Tianshou 0.5.1, computes what it does, and gains from uneven envs."""

import json
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import peers
import pytest

from mylib.data import AsyncCollector, Collector, VectorReplayBuffer
from mylib.env import SubprocVectorEnv
from mylib.policy import RandomPolicy

PEER = "tianshou-0.5.1"
needs_peer = pytest.mark.skipif(not peers.is_installed(PEER), reason="run benchmark/peers.py")


def output_of(script, *arguments):
    command = [peers.python(PEER), Path(__file__).parent / "contenders" / script, *arguments]
    options = dict(env=peers.environment(PEER), check=True, text=True, stdout=subprocess.PIPE)
    return subprocess.run(command, **options).stdout


@needs_peer
def test_every_public_name_is_here():
    *lacking, count = output_of("public_names.py").split()
    assert not lacking and int(count) > 150


@needs_peer
def test_five_updates_give_the_same_losses(tmp_path):
    for package in ("tianshou", "mylib"):
        output_of("five_updates.py", package, tmp_path)
    theirs, ours = (json.loads((tmp_path / f"{x}.json").read_text()) for x in ("tianshou", "mylib"))
    for name, updates in theirs.items():
        for wanted, found in zip(updates, ours[name], strict=True):
            if name == "fqf":  # docs/tianshou.md says why its fractions' loss is another number
                del wanted["loss"], wanted["loss/fraction"]
            if name == "psrl":  # and why an untried action keeps its prior
                del wanted["psrl/rew_std"]
            shared = {key: found[key] for key in wanted}
            assert shared == pytest.approx(wanted, rel=2e-3, abs=1e-5), name


class Uneven(gym.Env):
    """Counts its steps, each of which takes from 1 to 50 ms."""

    observation_space, action_space = gym.spaces.Box(0, np.inf, (1,)), gym.spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.total = 0
        return np.float32([0]), {}

    def step(self, action):
        time.sleep(self.np_random.uniform(0.001, 0.05))
        self.total += action
        return np.float32([self.total]), float(action), self.total > 40, False, {}


def test_an_async_collector_does_not_wait_for_the_slowest():
    seconds = {}
    for kind, wait_num in ((Collector, None), (AsyncCollector, 1)):
        envs, buffer = SubprocVectorEnv([Uneven] * 8, wait_num), VectorReplayBuffer(8000, 8)
        envs.seed(0)
        collector = kind(RandomPolicy(Uneven.action_space), envs, buffer)
        steps = collector.collect(n_step=2000)["n/st"]
        seconds[kind] = collector.collect_time / steps
        envs.close()
        rows = buffer[:]
        assert ((rows.obs_next - rows.obs).ravel() == rows.act).all() and (
            rows.rew == rows.act
        ).all()
    print(f"{seconds[Collector] / seconds[AsyncCollector]:.2f} times as fast")
    assert seconds[Collector] > 1.5 * seconds[AsyncCollector]
