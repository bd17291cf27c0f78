import errno
import itertools
import os
import signal

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import Counter, same_weights

from mylib.core import MovAvg, UsageError
from mylib.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer, resuming
from mylib.env import DummyVectorEnv, SubprocVectorEnv, VectorEnvNormObs
from mylib.net.common import Net
from mylib.policy import DQNPolicy
from mylib.trainer import Checkpoints, OfflineTrainer, OffpolicyTrainer

PAIR = [lambda: gym.make("CartPole-v1")] * 2


def build(folder, seed=0, envs=None, prioritized=False, offline=False, saving=None, **options):
    np.random.seed(seed)
    torch.manual_seed(seed)
    envs = DummyVectorEnv(PAIR) if envs is None else envs
    envs.seed(seed)
    net = Net(envs.observation_space[0].shape, 2, [8])
    policy = DQNPolicy(net, torch.optim.Adam(net.parameters(), 0.01), 0.9, 2, 3)
    policy.set_eps(0.5)
    buffer = (
        PrioritizedVectorReplayBuffer(50, 2, 0.5, 0.5) if prioritized else VectorReplayBuffer(50, 2)
    )
    collector = Collector(policy, envs, buffer, exploration_noise=True)
    collector.collect(n_step=20, random=True)
    options["checkpoints"] = folder and Checkpoints(folder, **(saving or {}))
    if offline:
        return OfflineTrainer(policy, buffer, None, 2, 10, 1, 4, **options)
    return OffpolicyTrainer(policy, collector, None, 2, 20, 4, 1, 4, 0.5, **options)


def run(trainer):
    with trainer.checkpoints:
        trainer.run()
    return trainer


def after(calls):
    counter = itertools.count(1)
    return lambda: next(counter) >= calls


@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize("calls", [2, 5])
def test_overlapped_work_in_flight_is_neither_lost_nor_changed(
    tmp_path, offline, prioritized, calls
):
    options = dict(overlap=True, offline=offline, prioritized=prioritized)
    (whole := build(None, **options)).run()
    run(build(tmp_path, halt_fn=after(calls), saving={"seconds": 0}, **options))
    resumed = run(build(tmp_path, seed=int(not offline), **options))
    assert same_weights(whole.policy, resumed.policy) and resumed.gradient_step == 20


def test_workers_replay_their_episodes_under_a_wrapper_with_state(tmp_path):
    (whole := build(None, envs=VectorEnvNormObs(DummyVectorEnv(PAIR)))).run()
    for options in ({"halt_fn": after(3)}, {"seed": 1}):
        resumed = run(
            build(tmp_path, envs=(envs := VectorEnvNormObs(SubprocVectorEnv(PAIR))), **options)
        )
        envs.close()
    assert same_weights(whole.policy, resumed.policy)


def test_an_env_that_replays_differently_starts_anew_and_its_episode_is_truncated(tmp_path, capsys):
    class Env(Counter):
        def observe(self):  # the second shows a count of episodes, which its generator does not set
            return super().observe() * np.float32([1, self.name, 1])

    def envs():
        return DummyVectorEnv([lambda: Env([99], 0), lambda: Env([7], 1)])

    run(build(tmp_path, envs=envs(), halt_fn=after(6)))
    resumed = run(build(tmp_path, envs=envs(), halt_fn=after(1)))
    assert "1 envs could not be restored" in capsys.readouterr().out
    rows = resumed.train_collector.buffer[:]
    first, second = (rows[rows.obs[:, 0] == name] for name in (0, 1))
    assert first.obs[:, 2].tolist() == list(range(24)) and not first.done.any()
    assert second.obs[-4:, 2].tolist() == [6, 0, 0, 1] and second.truncated[-3]


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_even_a_large_buffer_and_ends_the_program(
    tmp_path, monkeypatch, number, error
):
    monkeypatch.setattr(resuming, "_LARGE_BYTES", 0)
    (whole := build(None)).run()
    with pytest.raises(error):
        run(build(tmp_path, train_fn=lambda _, step: step == 8 and signal.raise_signal(number)))
    assert same_weights(whole.policy, run(build(tmp_path, seed=1)).policy)


@pytest.mark.parametrize("always", [False, True])
def test_a_large_buffer_is_refilled_unless_it_is_asked_for(tmp_path, monkeypatch, capsys, always):
    monkeypatch.setattr(resuming, "_LARGE_BYTES", 0)
    run(build(tmp_path, saving={"always_save_buffer": always}))
    resumed = build(tmp_path, saving={"refill_steps": 10}, halt_fn=after(1))
    resumed.max_epoch = 3
    assert len(run(resumed).train_collector.buffer) == (50 if always else 14)
    assert ("refilling it with 10" in capsys.readouterr().out) != always and resumed.env_step == 44


def test_a_full_disk_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run(build(tmp_path, halt_fn=after(2), saving={"keep": 1}))
    before = {file: file.read_bytes() for file in tmp_path.glob("*.pt")}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(UserWarning, match="the last one is kept: .*No space"):
        assert run(build(tmp_path, saving={"keep": 1, "seconds": 0})).env_step == 40
    assert {file: file.read_bytes() for file in tmp_path.glob("*.pt")} == before and len(
        before
    ) == 1


def test_extras_are_saved_and_another_trainer_is_refused(tmp_path):
    (saved := MovAvg()).add(3)
    run(build(tmp_path, saving={"extras": {"mine": saved}}))
    run(build(tmp_path, saving={"extras": {"mine": (restored := MovAvg())}}))
    assert restored.get() == 3
    with pytest.raises(UsageError, match="is for OffpolicyTrainer, DQNPolicy, 2 train envs"):
        run(build(tmp_path, offline=True))
