"""With a real Ray, on loopback. Its actors cannot import tests, so what they run is sent whole."""

import json
import os
import socket
import time
from contextlib import closing
from functools import partial

import cloudpickle
import gymnasium as gym
import numpy as np
import psutil
import pytest
import ray
import torch
import toys
from toys import Counter, Scripted, assert_same, load_example, thorough

from mylib.core import UsageError, WorkerError
from mylib.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.distributed import RayCollector, RayVectorEnv, connect
from mylib.env import DummyVectorEnv
from mylib.exploration import Counts
from mylib.net.common import Net
from mylib.policy import DQNPolicy
from mylib.run import parse_settings
from mylib.trainer import offpolicy_trainer, onpolicy_trainer


@pytest.fixture(scope="module")
def cluster():
    for module in (cloudpickle, ray.cloudpickle):
        module.register_pickle_by_value(toys)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        connect()
    yield
    ray.shutdown()
    for module in (cloudpickle, ray.cloudpickle):
        module.unregister_pickle_by_value(toys)


def dqn(inputs=3, hidden=(), lr=0.0, **options):
    net = Net(inputs, 2, hidden)
    return DQNPolicy(net, torch.optim.Adam(net.parameters(), lr), **options)


def test_an_address_that_leads_nowhere_is_refused_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{unused.getsockname()[1]}", "no-port"):
            with pytest.raises(UsageError, match="Cannot join a Ray cluster"):
                connect(address)


def test_a_machine_without_a_node_is_told_how_to_join(monkeypatch):
    monkeypatch.setattr(psutil, "process_iter", lambda _: [])
    with socket.create_server(("127.0.0.1", 0)) as head:
        address = f"127.0.0.1:{head.getsockname()[1]}"
        with pytest.raises(UsageError, match=f"ray start --address={address}"):
            connect(address)


def test_a_ray_that_cannot_be_kept_to_loopback_is_not_started(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    with pytest.raises(UsageError, match="cannot be kept to this machine"):
        connect()


def test_a_local_ray_is_on_loopback_and_has_no_process_that_reports(cluster):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    scripts = [part for child in psutil.Process().children() for part in child.cmdline()[:3]]
    assert any("raylet" in one for one in scripts) and not any("dashboard" in s for s in scripts)


def test_envs_on_ray_give_the_rows_of_local_ones_and_name_their_faults(cluster):
    def cartpole():
        (env := gym.make("CartPole-v1")).unwrapped.pid = os.getpid()
        return env

    buffers = [VectorReplayBuffer(100, 2) for _ in range(2)]
    for kind, buffer in zip((DummyVectorEnv, RayVectorEnv), buffers):
        envs = kind([cartpole] * 2)
        envs.seed(3)
        Collector(dqn(4), envs, buffer).collect(n_step=100, random=True)
    assert_same(buffers[0][:], buffers[1][:])
    assert envs.get_env_attr("missing", 0) == [None]
    with pytest.raises(WorkerError, match=r"(?s)env 1 raised.*invalid"):
        envs.step([0, 7])
    psutil.Process(envs.get_env_attr("pid", 0)[0]).kill()
    with pytest.raises(WorkerError, match="env 0 died"):
        while True:
            envs.reset()
    envs.close()
    envs.close()


@pytest.mark.thorough
def test_remote_collectors_solve_cartpole(cluster):
    def cartpoles():
        return DummyVectorEnv([lambda: gym.make("CartPole-v1")] * 5)

    options = dict(estimation_step=50, target_update_freq=100, average_updates=25)
    policy = dqn(4, [64, 64], 3e-3, discount_factor=0.995, **options)
    buffer, test_envs = VectorReplayBuffer(10_000, 10), cartpoles()
    test_envs.seed(1)
    remote = dict(eps=[0.3, 0.05], batch_steps=100, sync_steps=100, max_lag=0)
    with closing(RayCollector(policy, cartpoles, buffer, 2, True, **remote)) as collector:
        assert collector.collect(n_step=1000, random=True)["n/st"] == 1000
        counts = (collector, Collector(policy, test_envs), 40, 2000, 100, 5, 256, 0.1)
        result = offpolicy_trainer(
            policy, *counts, stop_fn=lambda reward: reward >= 475, test_in_train=False
        )
        assert result["best_reward"] >= 475 and buffer.origin.task == "CartPole-v1"
        with pytest.raises(UsageError, match="leave overlap off"):
            offpolicy_trainer(policy, *counts, overlap=True)
        with pytest.raises(UsageError, match="RayVectorEnv"):
            onpolicy_trainer(policy, *counts[:-1], 100)


def named_by_process():
    """Episodes of 7 steps, in which each observation tells the process, the episode and step."""
    return lambda: DummyVectorEnv([lambda: Counter((7,), os.getpid())] * 2)


def assert_no_episodes_are_joined(buffer):
    rows = buffer.sample_indices(0)
    going = rows[buffer.next(rows) != rows]
    np.testing.assert_array_equal(buffer.obs_next[going], buffer.obs[buffer.next(going)])
    np.testing.assert_array_equal(buffer.obs[rows[buffer.prev(rows) == rows], 2], 0)


def test_workers_send_the_errors_of_their_rows_as_priorities(cluster):
    policy = dqn(discount_factor=0.5, target_update_freq=9)
    with torch.no_grad():  # every value is 4, though not yet in the target network
        weight, bias = policy.model.parameters()
        weight.zero_(), bias.fill_(4)
    buffer = PrioritizedVectorReplayBuffer(12, 2, alpha=1, beta=0)
    envs_fn = partial(toys.counters, [3], [2])
    with closing(RayCollector(policy, envs_fn, buffer, 1, batch_steps=6)) as collector:
        collector.collect(n_step=6)
    errors = [1 + 2 - 4, 2 + 2 - 4, 3 - 4], [1 + 2 - 4, 2 - 4, 1 + 2 - 4]
    masses = buffer.row_store.priorities.masses.reshape(2, 6)[:, :3]
    np.testing.assert_allclose(masses, np.abs(errors), atol=1e-6)


@pytest.mark.thorough
def test_workers_explore_apart_get_fresh_weights_and_are_replaced_if_killed(cluster):
    policy, buffer = dqn(bonus=Counts()), VectorReplayBuffer(400_000, 4)
    options = dict(eps=[1.0, 1.0], batch_steps=10, sync_steps=30, max_lag=2)
    with closing(RayCollector(policy, named_by_process(), buffer, 2, True, **options)) as remote:
        assert 30 <= remote.collect(n_step=400)["weights_age"] <= 30 + (2 * 2 + 2) * 10
        assert buffer.act[:40].tolist() != buffer.act[200_000:200_040].tolist()
        assert buffer[:].bonus.min() > 0

        remote.eps = [0.0, 0.0]
        for act in (0, 1):
            (last,) = policy.model.model.model
            last.weight.data.zero_(), last.bias.data.copy_(torch.eye(2)[act])
            remote.collect(n_step=200)
            assert (buffer.act[buffer.last_index] == act).all()

        victim, stored = int(buffer.obs[0, 0]), len(buffer)
        psutil.Process(victim).kill()
        with pytest.warns(UserWarning, match="Worker 0 died"):
            while buffer.obs[buffer.last_index[0], 0] == victim:
                stored += remote.collect(n_step=10)["n/st"]
                time.sleep(0.1)
        assert len(buffer) == stored
        assert_no_episodes_are_joined(buffer)


@pytest.mark.thorough
def test_a_silent_worker_is_replaced_and_one_that_raises_is_named(cluster, tmp_path):
    def edit(env, *result):
        if env.t == 3 and not (tmp_path / "hung").exists():
            (tmp_path / "hung").touch()
            time.sleep(60)
        assert not (tmp_path / "fail").exists(), "the game broke"
        return result

    def envs():
        return DummyVectorEnv([lambda: Scripted(edit, lengths=(7,))])

    buffer, options = VectorReplayBuffer(100, 1), dict(batch_steps=2, max_silence=2)
    with closing(RayCollector(dqn(), envs, buffer, 1, **options)) as remote:
        with pytest.warns(UserWarning, match="silent for 2 s"):
            remote.collect(n_step=10)
        assert buffer.truncated[:2].tolist() == [False, True]
        assert_no_episodes_are_joined(buffer)
        (tmp_path / "fail").touch()
        with pytest.raises(WorkerError, match=r"(?s)worker 0 raised.*the game broke"):
            remote.collect(n_step=10)


@pytest.mark.parametrize(
    ("workers", "options", "message"),
    [
        (0, {}, "1 or more"),
        (3, {}, "cannot share 4 sub-buffers"),
        (2, {"eps": [0.1]}, "2 entries"),
        thorough(1, {}, "use buffer_num=2"),
    ],
)
def test_settings_that_cannot_work_are_refused(cluster, workers, options, message):
    with pytest.raises(UsageError, match=message):
        RayCollector(dqn(), named_by_process(), VectorReplayBuffer(8, 4), workers, **options)


@pytest.mark.thorough
@pytest.mark.parametrize("epochs", [1, thorough(2)])
def test_the_example_trains_and_goes_on(cluster, tmp_path, capsys, epochs):
    example = load_example("distributed/atari_apex.py")
    ray.cloudpickle.register_pickle_by_value(example)
    tiny = "--workers 1 --training-num 2 --test-num 1 --max-test-steps 5 --warmup-steps 16 "
    tiny += "--step-per-epoch 16 --step-per-collect 16 --buffer-size 200 --device cpu --epoch"
    for epoch in range(epochs):
        argv = [*tiny.split(), str(epoch + 1), "--run-dir", str(tmp_path)]
        example.main(parse_settings(example.Settings, example.RECIPES, argv=argv))
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["env_step"], result["gradient_step"]) == (16 * epochs, epochs)
    assert ("2 envs could not be restored" in capsys.readouterr().out) == (epochs > 1)
