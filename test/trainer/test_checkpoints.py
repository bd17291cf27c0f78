import copy
import errno
import itertools
import multiprocessing
import os
import shutil
import signal
import sys
import time
from functools import reduce
from operator import getitem
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import ROOT, Counter, same_weights, thorough

from mylib.core import MovAvg, UsageError, WriteError
from mylib.core.errors import WorkerError
from mylib.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.env import DummyVectorEnv, SubprocVectorEnv, VectorEnvNormObs
from mylib.net.common import Net
from mylib.policy import DQNPolicy
from mylib.trainer import Checkpoints, OfflineTrainer, OffpolicyTrainer

PAIR = [lambda: gym.make("CartPole-v1")] * 2


def build(
    folder,
    seed=0,
    envs=None,
    prioritized=False,
    offline=False,
    saving=None,
    tests=None,
    rows=50,
    **options,
):
    np.random.seed(seed)
    torch.manual_seed(seed)
    envs = DummyVectorEnv(PAIR) if envs is None else envs
    envs.seed(seed)
    net = Net(envs.observation_space[0].shape, 2, [8])
    policy = DQNPolicy(net, torch.optim.Adam(net.parameters(), 0.01), 0.9, 2, 3)
    policy.set_eps(0.5)
    buffer = (
        PrioritizedVectorReplayBuffer(rows, 2, 0.5, 0.5)
        if prioritized
        else VectorReplayBuffer(rows, 2)
    )
    collector = Collector(policy, envs, buffer, exploration_noise=True)
    collector.collect(n_step=20, random=True)
    options["checkpoints"] = folder and Checkpoints(folder, **(saving or {}))
    tester = None
    if tests:
        (test_envs := DummyVectorEnv([tests])).seed(seed)
        tester = Collector(policy, test_envs, exploration_noise=True)
    if offline:
        return OfflineTrainer(policy, buffer, tester, 2, 10, 1, 4, **options)
    return OffpolicyTrainer(policy, collector, tester, 2, 20, 4, 1, 4, 0.5, **options)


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


def send(*numbers):
    for number in numbers:
        signal.raise_signal(number)


def checkpoint_names(folder):
    return {file.name for file in folder.glob("checkpoint-*")}


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_or_two_at_once_save_and_end_the_program(tmp_path, capsys, number, error, times):
    (whole := build(None)).run()
    before = signal.getsignal(number)
    with pytest.raises(error):
        run(build(tmp_path, train_fn=lambda _, step: step == 8 and send(*[number] * times)))
    assert same_weights(whole.policy, run(build(tmp_path, seed=1)).policy)
    assert "at step 12." in capsys.readouterr().out and signal.getsignal(number) is before


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("nth", [1, 2, 3, -1])
def test_a_signal_in_any_test_saves_at_once_and_changes_nothing(tmp_path, nth, overlap):
    """The first is the opening test, and some come between a collect and its updates."""
    steps, calls = [], itertools.count(1)
    options = dict(tests=PAIR[0], overlap=overlap)

    def tempted(trainer):  # by every training episode, but no test passes
        trainer.stop_fn = lambda _: trainer.policy.training
        return trainer

    whole = tempted(build(None, test_fn=lambda _, step: steps.append(step), **options))
    whole.run()
    assert set(steps) > {0, 20, 40}

    def interrupt(*_):
        if next(calls) == nth % (len(steps) + 1):
            send(signal.SIGTERM)
            pytest.fail("the test went on")

    with pytest.raises(SystemExit):
        run(tempted(build(tmp_path, test_fn=interrupt, **options)))
    later = []
    resumed = build(tmp_path, seed=1, test_fn=lambda _, step: later.append(step), **options)
    assert same_weights(whole.policy, run(tempted(resumed)).policy)
    assert later == steps[nth - 1 if nth > 0 else -1 :]
    assert (resumed.best_reward, resumed.gradient_step) == (whole.best_reward, 20)


def test_a_signal_that_halt_fn_answers_is_saved_before_the_test_goes_on(tmp_path):
    new = []

    def interrupt(epoch, _):
        if epoch == 1:
            before = checkpoint_names(tmp_path)
            send(signal.SIGTERM)
            new.append(checkpoint_names(tmp_path) - before)

    def halt():
        return trainer.epoch == 1 and not trainer.policy.training

    trainer = build(tmp_path, tests=PAIR[0], test_fn=interrupt, halt_fn=halt)
    assert run(trainer).env_step == 20 and len(new[0]) == 1


@pytest.mark.parametrize(
    ("end", "error"), [(lambda: send(signal.SIGTERM), SystemExit), (lambda: 1 / 0, ArithmeticError)]
)
def test_what_ends_a_loop_over_epochs_saves_too(tmp_path, capsys, end, error):
    trainer = build(tmp_path)
    with pytest.raises(error), trainer.checkpoints:
        for _ in trainer:
            end()
    run(build(tmp_path))
    assert "at step 20." in capsys.readouterr().out


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_dies_of_sigterm_and_saves_nothing(tmp_path, request):
    left_by_ray = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, left_by_ray))
    trainer = build(tmp_path)
    with trainer.checkpoints:
        next(trainer)
        before = checkpoint_names(tmp_path)
        child = multiprocessing.get_context("fork").Process(target=send, args=[signal.SIGTERM])
        child.start()
        child.join()
    assert child.exitcode == -signal.SIGTERM and checkpoint_names(tmp_path) == before


def test_a_signal_during_the_last_save_is_not_swallowed(tmp_path):
    class Sender(MovAvg):
        def get_state(self):
            if trainer.env_step == 40:
                send(signal.SIGTERM)
            return super().get_state()

    trainer = build(tmp_path, saving={"extras": {"sender": Sender()}})
    with pytest.raises(SystemExit):
        run(trainer)
    options = dict(saving={"extras": {"sender": MovAvg()}})
    assert run(build(tmp_path, train_fn=lambda *_: pytest.fail("it ran"), **options)).env_step == 40


@pytest.mark.parametrize("overlap", [False, True])
def test_dead_workers_do_not_cost_the_steps_before(tmp_path, capsys, overlap):
    class Dying(gym.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 17:  # 10 before training, and 2 for each collect
                os._exit(1)
            return super().step(action)

    envs = SubprocVectorEnv([lambda: Dying(gym.make("CartPole-v1"))] * 2)
    with pytest.raises(WorkerError):
        run(build(tmp_path, envs=envs, overlap=overlap))
    envs.close()
    assert run(build(tmp_path, overlap=overlap)).gradient_step == 20
    out = capsys.readouterr().out
    assert "at step 12. 2 envs could not be restored" in out and "buffer was restored" in out


def scripted(*scores):
    """Options for a trainer whose tests give these scores, the last for ever."""
    left = itertools.chain(scores, itertools.repeat(scores[-1]))

    def metric(returns):
        return returns if returns[0] != 1 else np.array([float(next(left))])

    def one_step():
        return gym.make("CartPole-v1", max_episode_steps=1)

    return {"tests": one_step, "reward_metric": metric}


@pytest.mark.parametrize(
    ("scores", "saved_at"),
    [((0, 0, 0), [0, 1, 2]), ((np.nan,), [0, 1, 2]), ((np.nan, 2, np.nan), [0, 1])],
)
def test_a_tie_goes_to_the_later_policy_and_nan_beats_nothing(scores, saved_at):
    epochs = []
    trainer = build(None, save_best_fn=lambda _: epochs.append(trainer.epoch), **scripted(*scores))
    trainer.run()
    assert epochs == saved_at


def test_the_test_after_a_halt_stays_the_best(tmp_path):
    run(build(tmp_path, save_best_fn=id, halt_fn=after(2), **scripted(5, 177)))
    resumed = build(tmp_path, save_best_fn=lambda _: pytest.fail("replaced"), **scripted(9))
    assert run(resumed).best_reward == 177 and resumed.env_step == 40


def test_a_kill_while_the_best_is_being_saved_is_made_good(tmp_path):
    def die(_):
        if killed.epoch:
            raise KeyboardInterrupt

    killed, saved = build(tmp_path, save_best_fn=die, **scripted(5, 177)), []
    with pytest.raises(KeyboardInterrupt):
        run(killed)

    def note(policy):
        saved.append(same_weights(policy, killed.policy))

    assert run(build(tmp_path, save_best_fn=note, **scripted(9))).best_reward == 177
    assert saved == [True]


def test_an_offline_run_does_not_resume_on_other_rows(tmp_path):
    run(build(tmp_path, offline=True, halt_fn=after(2)))
    for key in ("obs", "rew"):
        other = build(tmp_path, offline=True)
        getattr(other.buffer, key)[3] += 1
        with pytest.raises(UsageError, match="other rows"):
            run(other)
    same = build(tmp_path, offline=True)
    same.buffer.save_hdf5(tmp_path / "rows.hdf5")
    with VectorReplayBuffer.load_hdf5(tmp_path / "rows.hdf5", lazy=True) as same.buffer:
        assert run(same).gradient_step == 20


def fill_the_disk(monkeypatch, for_names):
    replace = Path.replace

    def full(partial, target):
        if target.name.startswith(for_names):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(partial, target)

    monkeypatch.setattr(Path, "replace", full)


@pytest.mark.parametrize(("name", "always"), [("checkpoint", False), ("rows", True)])
def test_a_full_disk_stops_training_and_leaves_the_last_checkpoint(
    tmp_path, monkeypatch, name, always
):
    def contents():
        return {file.name: file.read_bytes() for file in tmp_path.iterdir()}

    saving = {"keep": 1, "seconds": 0, "always_save_buffer": always}
    run(build(tmp_path, rows=10_000, halt_fn=after(2), saving=saving))
    before = contents()
    fill_the_disk(monkeypatch, name)
    with pytest.raises(WriteError, match="No space"):
        run(build(tmp_path, rows=10_000, saving=saving))
    assert contents() == before


def test_a_buffer_that_the_disk_cannot_take_is_refilled(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="leave out the buffer"):
        fill_the_disk(patch, "rows")
        run(build(tmp_path, rows=10_000))
    resumed = build(tmp_path, rows=10_000, saving={"refill_steps": 10}, halt_fn=after(1))
    resumed.max_epoch = 3
    assert len(run(resumed).train_collector.buffer) == 14 and resumed.env_step == 44
    assert "refilling it with 10" in capsys.readouterr().out


def test_extras_are_saved_and_another_trainer_is_refused(tmp_path):
    (saved := MovAvg()).add(3)
    run(build(tmp_path, saving={"extras": {"mine": saved}}))
    run(build(tmp_path, saving={"extras": {"mine": (restored := MovAvg())}}))
    assert restored.get() == 3
    with pytest.raises(UsageError, match="is for OffpolicyTrainer, DQNPolicy, 2 train envs"):
        run(build(tmp_path, offline=True))


ENTRIES = """
    parts parts.policy parts.trainer parts.trainer.best parts.logger data data.generator extras
    episodes episodes.train episodes.test episodes.train.open episodes.train.open.shown
    random random.numpy random.numpy.state
"""


@pytest.mark.parametrize("offline", [False, thorough(True)])
def test_every_missing_or_unknown_key_is_named(tmp_path, offline):
    def refuses(file, content, key):
        torch.save(content, file)
        with (
            pytest.raises(UsageError, match=f"(lacks|unknown|has) \\[?'{key}'"),
            Checkpoints(tmp_path, **saving) as trainer.checkpoints,
        ):
            copy.copy(trainer).run()

    def check(file, path):
        whole = torch.load(file)
        for key in [*reduce(getitem, path, whole), "stray"]:
            entry = reduce(getitem, path, spoiled := copy.deepcopy(whole))
            if entry.pop(key, KeyError) is KeyError:
                entry[key] = 1
            refuses(file, spoiled, key)
        torch.save(whole, file)

    saving, options = {"extras": {"mine": MovAvg()}}, dict(offline=offline, tests=PAIR[0])
    run(build(tmp_path, saving=saving, save_best_fn=id, halt_fn=after(2), **options))
    trainer, latest = build(None, **options), max(tmp_path.glob("checkpoint-*"))
    for path in [[], *(entry.split(".") for entry in ENTRIES.split())]:
        if not (offline and "train" in path):
            check(latest, path)
    for path in ([], ["score"]):
        check(tmp_path / "best-score.pt", path)
    assert run(build(tmp_path, saving=saving, **options)).gradient_step == 20


@pytest.mark.parametrize(
    ("seconds", "cost", "saved_at"),
    [("auto", 1, range(0, 40, 8)), ("auto", 3, [0, 16, 32]), (60, 3, range(0, 40, 8))],
)
def test_slow_saves_are_spaced_out_unless_the_period_is_fixed(
    tmp_path, monkeypatch, seconds, cost, saved_at
):
    now, steps = [0], []

    class Slow(MovAvg):
        def get_state(self):
            now[0] += cost
            steps.append(trainer.env_step)
            return {}

    def take_40_seconds(*_):
        now[0] += 40

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    saving = {"seconds": seconds, "extras": {"slow": Slow()}}
    trainer = build(tmp_path, saving=saving, train_fn=take_40_seconds)
    run(trainer)
    assert sorted(set(steps)) == [*saved_at, 40]


def test_a_stored_checkpoint_of_format_2_resumes(tmp_path, capsys):
    """It is what `run(build(folder, halt_fn=after(7), **options))` left."""
    options = dict(prioritized=True, rows=70_000, tests=PAIR[0], save_best_fn=id)
    folder = shutil.copytree(ROOT / "test/files/checkpoint-format-2", tmp_path / "a")
    (whole := build(None, **options)).run()
    resumed = run(build(folder, seed=1, **options))
    assert "at step 28. The buffer was restored." in capsys.readouterr().out
    torch.testing.assert_close(resumed.policy.state_dict(), whole.policy.state_dict())
    rows = [one.train_collector.buffer[:].obs for one in (resumed, whole)]
    np.testing.assert_allclose(*rows, atol=1e-6)
