"""A trainer's result: its counts, its best reward, and where its time went."""

from typing import Any

from mylib.trainer.hooks import Training
from mylib.trainer.testing import Score


def summary(trainer: Training, best: Score, duration: float, overlapped: float) -> dict[str, Any]:
    """`overlapped` is the seconds of collecting during which the model was learning too."""
    result: dict[str, Any] = {"duration": f"{duration:.2f}s"}
    training = model = duration
    if (tester := trainer.test_collector) is not None:
        training = model = duration - tester.collect_time
        result |= {
            "test_step": tester.collect_step,
            "test_episode": tester.collect_episode,
            "test_time": f"{tester.collect_time:.2f}s",
            "test_speed": _speed(tester.collect_step, tester.collect_time),
            "best_reward": best.reward,
            "best_result": f"{best.reward:.2f} ± {best.reward_std:.2f}",
        }
    if (player := trainer.train_collector) is not None:
        model -= player.collect_time - overlapped
        result |= {
            "train_step": player.collect_step,
            "train_episode": player.collect_episode,
            "train_time/collector": f"{player.collect_time:.2f}s",
            "train_time/emulator": f"{player.times.emulating.seconds:.2f}s",
            "train_time/acting": f"{player.times.acting.seconds:.2f}s",
            "train_speed": _speed(player.collect_step, training),
        }
    times = trainer.policy.update_times
    return result | {
        "train_time/model": f"{max(model, 0):.2f}s",
        "train_time/sampling": f"{times.sampling.seconds:.2f}s",
        "train_time/learning": f"{times.learning.seconds + times.learning_ahead.seconds:.2f}s",
    }


def _speed(steps: int, seconds: float) -> str:
    return f"{steps / seconds if seconds > 0 else 0:.2f} step/s"
