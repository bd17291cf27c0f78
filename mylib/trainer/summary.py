"""A trainer's result: its counts, its best reward, and where its time went."""

import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mylib.trainer.base import Trainer


def summary(trainer: "Trainer") -> dict[str, Any]:
    duration = time.perf_counter() - trainer._began
    result: dict[str, Any] = {"duration": f"{duration:.2f}s"}
    training = model = duration
    if (tester := trainer.test_collector) is not None:
        training = model = duration - tester.collect_time
        result |= {
            "test_step": tester.collect_step,
            "test_episode": tester.collect_episode,
            "test_time": f"{tester.collect_time:.2f}s",
            "test_speed": _speed(tester.collect_step, tester.collect_time),
            "best_reward": trainer.best_reward,
            "best_result": f"{trainer.best_reward:.2f} ± {trainer.best_reward_std:.2f}",
        }
    if (player := trainer.train_collector) is not None:
        model -= player.collect_time - trainer._seconds_overlapped()
        result |= {
            "train_step": player.collect_step,
            "train_episode": player.collect_episode,
            "train_time/collector": f"{player.collect_time:.2f}s",
            "train_time/emulator": f"{player.times.emulating.seconds:.2f}s",
            "train_time/acting": f"{player.times.acting.seconds:.2f}s",
            "train_speed": _speed(player.collect_step, training),
        }
    if trainer.checkpoints:
        result["checkpoint_time"] = f"{trainer.checkpoints._seconds_saving:.2f}s"
    learning = (
        trainer.policy.update_times.learning.seconds
        + trainer.policy.update_times.learning_ahead.seconds
    )
    return result | {
        "train_time/model": f"{max(model, 0):.2f}s",
        "train_time/sampling": f"{trainer.policy.update_times.sampling.seconds:.2f}s",
        "train_time/learning": f"{learning:.2f}s",
    }


def _speed(steps: int, seconds: float) -> str:
    return f"{steps / seconds if seconds > 0 else 0:.2f} step/s"
