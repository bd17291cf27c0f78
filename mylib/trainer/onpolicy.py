"""Training on each rollout once, as it comes."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from mylib.core import UsageError
from mylib.data import Collector
from mylib.data.collect.base import BaseCollector
from mylib.logger import BaseLogger, LazyLogger
from mylib.logger.base import CheckpointFn
from mylib.policy import BasePolicy
from mylib.trainer.base import Trainer, require_not_negative, require_positive
from mylib.trainer.checkpoint.checkpoints import Checkpoints
from mylib.trainer.spellings import accepts_older_keywords
from mylib.trainer.testing import RewardMetric


class OnpolicyTrainer(Trainer):
    """Collects a rollout, updates the policy on all of it, empties the buffer, and repeats.

    Other arguments are those of `OffpolicyTrainer`.

    Args:
        repeat_per_collect: passes over each rollout.
        batch_size: rows in each gradient step of a pass.
        step_per_collect: the rollout's steps, summed over envs.
        episode_per_collect: or else its episodes.
        stop_count: the tests that must satisfy `stop_fn`.
        bonus_warmup: rollouts of random play that train only the policy's bonus, before the rest.
            Their steps are not counted.
    """

    train_collector: Collector

    @accepts_older_keywords
    def __init__(
        self,
        policy: BasePolicy,
        train_collector: Collector,
        test_collector: Collector | None,
        max_epoch: int,
        step_per_epoch: int,
        repeat_per_collect: int,
        episode_per_test: int,
        batch_size: int,
        step_per_collect: int | None = None,
        episode_per_collect: int | None = None,
        train_fn: Callable[[int, int], Any] | None = None,
        test_fn: Callable[[int, Any], Any] | None = None,
        stop_fn: Callable[[float], bool] | None = None,
        save_best_fn: Callable[[BasePolicy], Any] | None = None,
        save_checkpoint_fn: CheckpointFn | None = None,
        resume_from_log: bool = False,
        reward_metric: RewardMetric | None = None,
        logger: BaseLogger | None = None,
        verbose: bool = True,
        show_progress: bool = True,
        test_in_train: bool = True,
        *,
        test_from_reward: float | None = None,
        confirm_episodes: int = 0,
        halt_fn: Callable[[], bool] | None = None,
        checkpoints: Checkpoints | None = None,
        stop_count: int = 1,
        bonus_warmup: int = 0,
    ) -> None:
        if isinstance(train_collector, BaseCollector) and not hasattr(train_collector, "env"):
            raise UsageError("remote workers play with old weights: use a RayVectorEnv instead")
        counts = {"step_per_collect": step_per_collect, "episode_per_collect": episode_per_collect}
        if len(given := {name: n for name, n in counts.items() if n is not None}) != 1:
            raise UsageError("give either step_per_collect or episode_per_collect")
        require_positive(repeat_per_collect=repeat_per_collect, batch_size=batch_size, **given)
        require_positive(stop_count=stop_count)
        require_not_negative(bonus_warmup=bonus_warmup)
        if bonus_warmup and policy.exploration_bonus is None:
            warnings.warn("bonus_warmup is skipped, as the policy has no bonus.", stacklevel=3)
        if step_per_collect is not None:
            _require_room(train_collector, step_per_collect)
        super().__init__(
            policy=policy,
            train_collector=train_collector,
            test_collector=test_collector,
            max_epoch=max_epoch,
            step_per_epoch=step_per_epoch,
            episode_per_test=episode_per_test,
            train_fn=train_fn,
            test_fn=test_fn,
            stop_fn=stop_fn,
            save_best_fn=save_best_fn,
            save_checkpoint_fn=save_checkpoint_fn,
            resume_from_log=resume_from_log,
            reward_metric=reward_metric,
            logger=logger or LazyLogger(),
            verbose=verbose,
            show_progress=show_progress,
            test_in_train=test_in_train,
            test_from_reward=test_from_reward,
            confirm_episodes=confirm_episodes,
            halt_fn=halt_fn,
            checkpoints=checkpoints,
            stop_count=stop_count,
        )
        self.step_per_collect, self.episode_per_collect = step_per_collect, episode_per_collect
        self.repeat_per_collect, self.batch_size = repeat_per_collect, batch_size
        self._warmups_left = bonus_warmup if policy.exploration_bonus is not None else 0

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "warmups_left": self._warmups_left}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._warmups_left = state["warmups_left"]

    def _step(self) -> int:
        collector = self.train_collector
        if self._warmups_left > 0:
            return self._warm_up_bonus()
        collected = self._test_in_training() if self._unlearned_steps else self._collect()
        if self._finished:
            return collected
        if len(collector.buffer) < collected:  # the length of episodes cannot be checked before
            message = "A rollout outgrew the buffer, which lost its first steps. Use a larger one."
            warnings.warn(message, stacklevel=2)
        losses = self.policy.update(
            0, collector.buffer, batch_size=self.batch_size, repeat=self.repeat_per_collect
        )
        collector.reset_buffer(keep_statistics=True)
        steps = max([1, *(len(values) for values in losses.values() if isinstance(values, list))])
        # A figure for the whole rollout is averaged over as many recent steps as the others are.
        self._after_update(
            {key: [one] * steps if np.isscalar(one) else one for key, one in losses.items()}, steps
        )
        return collected

    def _collect(self) -> int:
        with self._saving_on_error():
            self._before_collect()
            try:
                result = self.train_collector.collect(
                    n_step=self.step_per_collect, n_episode=self.episode_per_collect
                )
            except Exception:  # part of a rollout would be joined to the next one
                self.train_collector.reset_buffer(keep_statistics=True)
                raise
        self._after_collect(result)
        return result["n/st"]

    def _warm_up_bonus(self) -> int:
        collector, bonus = self.train_collector, self.policy.exploration_bonus
        assert bonus is not None
        collector.collect(self.step_per_collect, self.episode_per_collect, random=True)
        bonus.warm_up(collector.buffer[:])
        self._warmups_left -= 1
        if self._warmups_left:
            collector.reset_buffer(keep_statistics=True)
        else:  # so that no reported episode began at random
            collector.reset()
        return 0


def _require_room(collector: Collector, steps: int) -> None:
    buffer, each = collector.buffer, -(-steps // collector.env_num)
    if buffer.maxsize // buffer.buffer_num < each:
        raise UsageError(
            f"A rollout of {steps:,} steps does not fit a buffer of {buffer.maxsize:,} rows. Use "
            f"one of at least {each * buffer.buffer_num:,}, or a smaller step_per_collect."
        )


onpolicy_trainer_iter = OnpolicyTrainer


def onpolicy_trainer(*args: Any, **kwargs: Any) -> dict[str, Any]:
    """Run an `OnpolicyTrainer` with these arguments to its end, and return its result."""
    return OnpolicyTrainer(*args, **kwargs).run()
