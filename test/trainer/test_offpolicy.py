import itertools
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from torch.utils.tensorboard import SummaryWriter
from toys import Fixed, Scripted, cartpole_parts, counters, same_weights, through_a_file

from mylib.data import Collector, VectorReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.logger import BaseLogger, TensorboardLogger
from mylib.trainer import OffpolicyTrainer, offpolicy_trainer, test_episode

PARTS = ("emulator", "acting", "sampling", "learning")


class Tape(BaseLogger):
    def __init__(self):
        super().__init__(1, 1, 1)
        self.lines, self.flushed = [], 0

    def write(self, step_type, step, data):
        self.lines.append((step_type, step, data))

    def flush(self):
        self.flushed = len(self.lines)

    def series(self, tag):
        return [(step, data[tag]) for _, step, data in self.lines if tag in data]


class Counting(Fixed):
    updates = 0

    def learn(self, batch):
        assert self.training
        self.updates += 1
        return {"loss": float(self.updates)}


def trainer_of(test_lengths=(2,), train_envs=None, **options):
    """Training episodes score 6; test episodes of n steps score n (n + 1) / 2."""
    policy = Counting()
    settings = {"max_epoch": 2, "step_per_epoch": 4, "step_per_collect": 2, "episode_per_test": 1}
    return OffpolicyTrainer(
        policy,
        Collector(policy, train_envs or counters([3]), VectorReplayBuffer(50, 1)),
        Collector(policy, counters(test_lengths)) if test_lengths else None,
        **{**settings, "batch_size": 1, "update_per_step": 0.5, "verbose": False, **options},
    )


def test_the_order_of_events(capsys):
    events = []
    trainer = trainer_of(
        test_lengths=(2, 3, 3),
        train_fn=lambda *args: events.append(("train", *args)),
        test_fn=lambda *args: events.append(("test", *args)),
        save_best_fn=lambda policy: events.append(("best", policy.updates)),
        save_checkpoint_fn=lambda *args: events.append(("checkpoint", *args)),
        verbose=True,
    )
    epochs = list(trainer)
    assert events == [
        *[("test", 0, 0), ("best", 0)],
        *[("train", 1, 0), ("train", 1, 2), ("checkpoint", 1, 4, 2), ("test", 1, 4), ("best", 2)],
        *[("train", 2, 4), ("train", 2, 6), ("checkpoint", 2, 8, 4), ("test", 2, 8), ("best", 4)],
    ]
    assert capsys.readouterr().out.splitlines()[1] == (
        "Epoch #2: test_reward: 6.000000 ± 0.000000, best_reward: 6.000000 ± 0.000000 in #2"
    )
    epoch, stats, result = epochs[-1]
    assert epoch == 2
    assert stats == {
        **{
            "loss": 2.5,
            "gradient_step": 4,
            "env_step": 8,
            "rew": 6,
            "len": 3,
            "n/ep": 0,
            "n/st": 2,
        },
        **{"test_reward": 6, "test_reward_std": 0, "best_reward": 6, "best_reward_std": 0},
        "best_epoch": 2,
    }
    assert (result["train_step"], result["train_episode"]) == (8, 2)
    assert (result["test_step"], result["test_episode"], result["best_result"]) == (
        8,
        3,
        "6.00 ± 0.00",
    )
    assert result["duration"].endswith("s") and result["test_speed"].endswith(" step/s")


def test_without_a_test_collector():
    result = trainer_of(test_lengths=None, stop_fn=lambda reward: True).run()
    assert result.keys() == {
        *("duration", "train_time/model", "train_time/collector"),
        *("train_step", "train_episode", "train_speed"),
        *(f"train_time/{part}" for part in PARTS),
    }
    assert result["train_step"] == 8


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("slow", PARTS)
def test_time_is_put_down_to_the_part_that_spent_it(monkeypatch, slow, overlap):
    policy, collector, _ = cartpole_parts()
    policy.optim.register_step_pre_hook(lambda *_: None)  # so that no kernel draws the rows
    owner, name = {
        "emulator": (collector.env, "step"),
        "acting": (policy, "exploration_noise"),
        "sampling": (collector.buffer.row_store.rings, "nth"),
        "learning": (policy.optim, "zero_grad"),
    }[slow]
    clock, method = threading.local(), getattr(owner, name)

    def taking_a_second(*args):
        clock.now = getattr(clock, "now", 0) + 1
        return method(*args)

    monkeypatch.setattr(owner, name, taking_a_second)
    fake_time = SimpleNamespace(perf_counter=lambda: getattr(clock, "now", 0))
    monkeypatch.setattr("mylib.core.stopwatch.time", fake_time)
    policy.update(8, collector.buffer)  # which is before the trainer, and does not count
    result = offpolicy_trainer(policy, collector, None, 1, 12, 4, 1, 8, 0.25, overlap=overlap)
    for part in PARTS:
        assert result[f"train_time/{part}"] == ("3.00s" if part == slow else "0.00s")


def test_warm_up_steps_are_not_counted():
    trainer = trainer_of()
    trainer.train_collector.collect(n_step=5)
    assert trainer.run()["train_step"] == trainer.env_step == 8
    assert len(trainer.train_collector.buffer) == 13


def test_stopping_at_the_end_of_an_epoch():
    trainer = trainer_of((1, 1, 5), max_epoch=9, stop_fn=lambda reward: reward > 9)
    assert trainer.run()["best_reward"] == 15 and trainer.epoch == 2


@pytest.mark.parametrize("overlap", [False, True])
def test_stopping_within_an_epoch_applies_the_metric_and_saves_what_was_tested(overlap):
    saved = []
    trainer = trainer_of(
        (1, 2, 4),
        step_per_epoch=99,
        reward_metric=lambda rewards: rewards * 10,
        stop_fn=lambda reward: reward >= 60,
        save_best_fn=lambda policy: saved.append(policy.updates),
        overlap=overlap,
    )
    assert trainer.run()["best_reward"] == 100 and trainer.env_step == 6
    assert saved == [0, trainer.policy.updates]


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize(("rate", "updates"), [(0.05, 2), (0.25, 10), (0.3, 20), (2, 80)])
def test_a_small_update_rate_is_carried_forward(rate, updates, overlap):
    trainer = trainer_of(step_per_epoch=20, update_per_step=rate, overlap=overlap)
    trainer.run()
    assert trainer.gradient_step == trainer.policy.updates == updates


def test_tests_wait_for_the_training_return_but_the_last_is_always_made():
    for threshold, tested_at in ((6, [4, 8, 12]), (7, [12])):
        tape, saved = Tape(), []
        trainer_of(
            max_epoch=3, logger=tape, test_from_reward=threshold, save_best_fn=saved.append
        ).run()
        assert [step for step, _ in tape.series("test/reward")] == tested_at
        assert len(saved) == 1 + len(tested_at)


def test_halting_ends_with_a_checkpoint_and_a_test():
    checkpoints = []
    trainer = trainer_of(
        (1, 3), halt_fn=lambda: True, save_checkpoint_fn=lambda *args: checkpoints.append(args)
    )
    assert trainer.run()["best_reward"] == 6 and checkpoints == [(1, 2, 1)]


def test_what_is_logged():
    trainer_of(logger=(tape := Tape())).run()
    assert tape.series("train/reward") == [(4, 6), (6, 6)]  # nothing where no episode ended
    assert tape.series("test/reward") == [(0, 3), (4, 3), (8, 3)]
    assert tape.series("update/loss") == [(1, 1), (2, 1.5), (3, 2), (4, 2.5)]


def test_training_scores_are_those_of_whole_games():
    def edit(env, *result):
        return *result[:4], {"game_over": env.episode == 1, "game_score": 70.0, "game_steps": 6}

    trainer_of(train_envs=DummyVectorEnv([lambda: Scripted(edit)]), logger=(tape := Tape())).run()
    assert tape.series("train/reward") == [(6, 70)] and tape.series("train/length") == [(6, 6)]


def test_the_logger_is_flushed_when_a_hook_fails():
    tape = Tape()
    with pytest.raises(ZeroDivisionError):
        trainer_of(logger=tape, train_fn=lambda epoch, step: 1 / (step - 2)).run()
    assert tape.flushed == len(tape.lines) > 0


def test_resuming_from_the_log_keeps_the_earlier_best_and_the_epoch_limit(tmp_path):
    def run(test_lengths, max_epoch):
        saved = []
        with SummaryWriter(tmp_path) as writer:
            trainer = trainer_of(
                test_lengths,
                max_epoch=max_epoch,
                logger=TensorboardLogger(writer),
                resume_from_log=True,
                save_best_fn=saved.append,
                save_checkpoint_fn=lambda *_: None,
            )
            return trainer.run()["best_reward"], trainer.env_step, len(saved)

    assert run((4,), 2) == (10, 8, 3)
    assert run((2,), 2) == (10, 8, 0)
    assert run((2, 5), 3) == (15, 12, 1)


def test_a_trainer_goes_on_from_its_state(tmp_path):
    whole, first, second = (trainer_of((4,), update_per_step=0.2) for _ in range(3))
    next(first)
    second.set_state(through_a_file(first.get_state(), tmp_path))
    second.run()
    whole.run()
    for name in ("epoch", "env_step", "gradient_step", "best_reward", "best_epoch"):
        assert getattr(second, name) == getattr(whole, name)


def test_a_test_makes_no_needless_resets():
    policy, envs = Fixed(), counters([2], [3])
    collector = Collector(policy, envs)
    for _ in range(3):
        assert test_episode(policy, collector, None, 0, 2)["lens"].tolist() == [2, 3]
    assert envs.get_env_attr("resets") == [4, 4]


def test_testing_does_not_change_training():
    def trained(episodes):
        policy, train, test = cartpole_parts()
        offpolicy_trainer(policy, train, test, 3, 40, 4, episodes, 8, 0.5, verbose=False)
        return policy

    assert same_weights(trained(1), trained(5))


def test_progress_is_plain_lines_off_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr("time.monotonic", itertools.count(step=60).__next__)
    trainer_of().run()
    assert capsys.readouterr().err.splitlines()[-1] == "Epoch #2: env_step=8, return=6.0, loss=2.5"


def test_progress_is_a_bar_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    trainer_of().run()
    assert "Epoch #2:   0%|" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["step_per_epoch", "step_per_collect", "episode_per_test"])
def test_counts_must_be_positive(name):
    with pytest.raises(ValueError, match=name):
        trainer_of(**{name: 0})


def test_vector_rewards_go_through_the_metric():
    def edit(env, obs, rew, *rest):
        return obs, np.array([rew, -1]), *rest

    policy = Fixed()
    collector = Collector(policy, DummyVectorEnv([lambda: Scripted(edit)]))
    assert test_episode(policy, collector, None, 0, 2, reward_metric=lambda r: r[:, 1])["rew"] == -3


@pytest.mark.parametrize("test_in_train", [False, True])
def test_a_test_that_would_stop_training_must_hold_up_over_more_episodes(test_in_train):
    tape, tests = Tape(), []
    trainer = trainer_of(
        (1, 3, 1, 1, 3, 3, 3),  # scores of 1; then 6, 1 and 1; then 6, 6 and 6
        max_epoch=9,
        step_per_epoch=99 if test_in_train else 4,
        test_fn=lambda *args: tests.append(args),
        stop_fn=lambda reward: reward >= 6,
        test_in_train=test_in_train,
        confirm_episodes=2,
        logger=tape,
    )
    result = trainer.run()
    assert [reward for _, reward in tape.series("test/reward")] == [1, 8 / 3, 6]
    assert (result["best_reward"], result["test_episode"], len(tests)) == (6, 7, 3)


def rallies(*games):
    """An env whose games pay these rewards, in turn."""

    def pay(env, obs, _, terminated, truncated, info):
        return obs, games[env.episode % len(games)][env.t - 1], terminated, truncated, info

    return DummyVectorEnv([lambda: Scripted(pay, lengths=[len(game) for game in games])])


def to_three_points(*games, **options):
    trainer = trainer_of(**{"stop_fn": lambda reward: reward >= 2, "max_gain": 3, **options})
    trainer.test_collector = Collector(trainer.policy, rallies(*games))
    return trainer


def test_a_test_stops_once_the_goal_is_lost_but_the_last_is_played_out():
    logger = Tape()
    trainer = to_three_points([-1, 1, -1, 1, 1], test_in_train=False, logger=logger)
    result = trainer.run()
    assert result["test_step"] == 3 + 3 + 5 and result["best_reward"] == 1
    assert logger.series("test/reward") == [(8, 1)]


def test_a_test_that_can_just_reach_the_goal_goes_on():
    games = [-1, -1, 1, 1, 1], [1, 1, 1]
    trainer = to_three_points(*games, episode_per_test=2, test_in_train=False)
    assert trainer.run()["best_reward"] == 2 and trainer.reached_goal()


def test_a_confirmation_that_is_given_up_is_no_pass():
    games = [1, 1, 1], [-1, -1, -1, 1, 1, 1]
    trainer = to_three_points(*games, confirm_episodes=1, test_in_train=False)
    result = trainer.run()
    assert result["test_step"] == 6 + 6 + 9 and result["best_reward"] == 1.5


def test_no_test_is_given_up_if_there_is_no_goal_within_reach():
    trainer = to_three_points([-1, -1, 1], stop_fn=lambda reward: False)
    assert trainer.run()["test_step"] == 9


def test_a_max_gain_that_a_game_exceeds_is_refused():
    with pytest.raises(ValueError, match="max_gain is 3, but a game scored 4"):
        to_three_points([2, 2]).run()


@pytest.mark.parametrize(("least", "due"), [(1.5, [2, 3, 5]), (3, [3, 5])])
def test_with_a_max_gain_tests_wait_for_the_latest_rewards_or_for_the_goal(least, due):
    tested, rewards = [], [-1] * 4 + [1, 1, -1, 0] + [1, 1, 1, -1] + [0] * 99
    options = dict(test_from_reward=least, max_epoch=5, train_envs=rallies(rewards))
    to_three_points([-1, -1], test_fn=lambda epoch, _: tested.append(epoch), **options).run()
    assert tested == due  # the epochs' rewards make games of -3, 1.5 and 2, and then none
