"""A trainer's result: its counts, its best reward, and where its time went."""

import time
from typing import Any

from mylib.data.collect.base import BaseCollector
from mylib.trainer.hooks import Training
from mylib.trainer.testing import Score


def summary(trainer: Training, best: Score, duration: float, overlapped: float) -> dict[str, Any]:
    """`overlapped` is the seconds of collecting during which the model was learning too."""
    times = trainer.policy.update_times
    return _collected(
        trainer.train_collector, trainer.test_collector, best, duration, overlapped
    ) | {
        "train_time/sampling": f"{times.sampling.seconds:.2f}s",
        "train_time/learning": f"{times.learning.seconds + times.learning_ahead.seconds:.2f}s",
    }


def gather_info(
    start_time: float,
    train_collector: BaseCollector | None,
    test_collector: BaseCollector | None,
    best_reward: float,
    best_reward_std: float,
) -> dict[str, Any]:
    """A trainer's result, for a loop of your own that began at `start_time`, a `time.time()`.

    Args:
        best_reward, best_reward_std: the mean and standard deviation of the best test.
    """
    best = Score(best_reward, best_reward_std)
    return _collected(train_collector, test_collector, best, time.time() - start_time, 0.0)


def _collected(
    player: BaseCollector | None,
    tester: BaseCollector | None,
    best: Score,
    duration: float,
    overlapped: float,
) -> dict[str, Any]:
    result: dict[str, Any] = {"duration": f"{duration:.2f}s"}
    training = model = duration
    if tester is not None:
        training = model = duration - tester.collect_time
        result |= {
            "test_step": tester.collect_step,
            "test_episode": tester.collect_episode,
            "test_time": f"{tester.collect_time:.2f}s",
            "test_speed": _speed(tester.collect_step, tester.collect_time),
            "best_reward": best.reward,
            "best_result": f"{best.reward:.2f} ± {best.reward_std:.2f}",
        }
    if player is not None:
        model -= player.collect_time - overlapped
        result |= {
            "train_step": player.collect_step,
            "train_episode": player.collect_episode,
            "train_time/collector": f"{player.collect_time:.2f}s",
            "train_time/emulator": f"{player.times.emulating.seconds:.2f}s",
            "train_time/acting": f"{player.times.acting.seconds:.2f}s",
            "train_speed": _speed(player.collect_step, training),
        }
    return result | {"train_time/model": f"{max(model, 0):.2f}s"}


def _speed(steps: int, seconds: float) -> str:
    return f"{steps / seconds if seconds > 0 else 0:.2f} step/s"
