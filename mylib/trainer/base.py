"""The one training loop. A kind of trainer says only what a step does."""

import math
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import islice
from typing import Any, Self

from mylib.core import MovAvg, UsageError
from mylib.core.errors import require_keys
from mylib.core.plain import from_plain, to_plain
from mylib.data.collect.outcome import summarize
from mylib.logger import LazyLogger
from mylib.logger.base import CheckpointFn
from mylib.policy import BasePolicy
from mylib.trainer.checkpoint.checkpoints import Checkpoints
from mylib.trainer.hooks import Hooks, Training
from mylib.trainer.progress import Progress
from mylib.trainer.spellings import base_arguments
from mylib.trainer.summary import summary
from mylib.trainer.testing import (
    GoalTest,
    RewardMetric,
    Score,
    projected_score,
    test_episode,
    with_metric,
)

Epoch = tuple[int, dict[str, Any], dict[str, Any]]

_RECENT_GAMES = 10
_LOSSES_SHOWN = 5


class Trainer(Training):
    """Epochs of steps, each followed by a checkpoint and a test.

    Iterating yields `(epoch, stats, result)` after each epoch; `run` goes through them all.

    A subclass may override `reset`, `train_step`, `policy_update_fn`, `log_update_data` and
    `test_step`, as in Tianshou, where this class is `BaseTrainer`.

    Each kind is a dataclass that lists its arguments in Tianshou's order. The loop reads those
    below, and a kind may leave out the ones that have a value here.

    Args:
        learning_type: any name for the kind of learning.
    """

    max_epoch: int
    step_per_epoch: int
    episode_per_test: int
    test_fn: Callable[[int, Any], Any] | None
    stop_fn: Callable[[float], bool] | None
    save_checkpoint_fn: CheckpointFn | None
    resume_from_log: bool
    reward_metric: RewardMetric | None
    show_progress: bool
    confirm_episodes: int
    checkpoints: Checkpoints | None
    train_fn: Callable[[int, int], Any] | None = None
    test_in_train: bool = False
    test_from_reward: float | None = None
    max_gain: float | None = None
    stop_count: int = 1
    step_per_collect: int | None = None
    episode_per_collect: int | None = None

    def __init__(
        self,
        learning_type: str,
        policy: BasePolicy,
        max_epoch: int,
        batch_size: int,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """For a subclass that writes `policy_update_fn`. It takes Tianshou's arguments."""
        vars(self).update(base_arguments(args, kwargs), checkpoints=None, halt_fn=None)
        self.learning_type, self.policy, self.confirm_episodes = learning_type, policy, 0
        self.max_epoch, self.batch_size = max_epoch, batch_size
        self.__post_init__()

    def __post_init__(self) -> None:
        self.logger = self.logger or LazyLogger()
        require_positive(step_per_epoch=self.step_per_epoch, stop_count=self.stop_count)
        require_not_negative(max_epoch=self.max_epoch, confirm_episodes=self.confirm_episodes)
        if self.resume_from_log and type(self.logger) is LazyLogger:
            raise UsageError("resume_from_log needs the logger that wrote the log: give logger=")
        if self.max_gain is not None:
            require_positive(max_gain=self.max_gain)
            if self.reward_metric is not None:
                raise UsageError("max_gain bounds plain returns, and not those of a reward_metric")
        if self.test_collector is not None:
            require_positive(episode_per_test=self.episode_per_test)
        self._is_open = self._was_resumed = False
        self._hooks = Hooks()
        self._clear()

    def _clear(self) -> None:
        self.epoch, self.env_step, self.gradient_step = 0, 0, 0
        self._best = Score()
        self._losses: defaultdict[str, MovAvg] = defaultdict(MovAvg)
        self._recent_reward = MovAvg(_RECENT_GAMES)
        self._latest: dict[str, Any] = {"rew": 0.0, "len": 0, "n/ep": 0, "n/st": 0}
        self._games = self._tests_passed = 0
        self._started = self._finished = self.halted = False
        self._steps_in_epoch: int | None = None  # None between epochs
        self._untested_stats: dict[str, Any] | None = None  # from an epoch's last step to its test
        self._unlearned_steps = 0  # during a test between a collect and its updates
        self.history: list[dict[str, Any]] = []  # each epoch's stats
        self._began = time.perf_counter()
        self._progress = Progress(self.show_progress, self._describe)

    @classmethod
    def gen_doc(cls, learning_type: str) -> str:
        return f"A trainer for {learning_type} learning. {Trainer.__doc__}"

    @property
    def stat(self) -> defaultdict[str, MovAvg]:
        """The moving average of each loss."""
        return self._losses

    @property
    def last_rew(self) -> float:
        return self._latest["rew"]

    @property
    def last_len(self) -> int:
        return self._latest["len"]

    @property
    def stop_fn_flag(self) -> bool:
        """Whether training is over. A hook may set it."""
        return self._finished

    @stop_fn_flag.setter
    def stop_fn_flag(self, is_over: bool) -> None:
        self._finished = is_over

    @property
    def best_reward(self) -> float:
        return self._best.reward

    @property
    def best_reward_std(self) -> float:
        return self._best.reward_std

    @property
    def best_epoch(self) -> int:
        return self._best.epoch

    def reached_goal(self) -> bool:
        """Whether the best reward satisfies `stop_fn`, and enough tests have."""
        return max(1, self._tests_passed) >= self.stop_count and self._is_enough(self.best_reward)

    def run(self) -> dict[str, Any]:
        """Train to the end, and return the counts, times and best reward."""
        for _ in self:
            pass
        return self._summary()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Epoch:
        self._hooks = self.checkpoints or Hooks()
        try:
            with self._hooks.around_epoch(self):
                if not (self._is_open or self._started):
                    self._resume()
                if not self._is_open:
                    self._was_resumed = self._started
                    self.reset()
                    self._is_open = self._started = True
                epoch = self._run_epoch() if self.has_work() else None
        finally:
            self.logger.flush()
        if epoch is None:
            raise StopIteration
        return epoch

    def reset(self) -> None:
        """Start counting, and make the opening test. It is called before the first epoch."""
        if self._was_resumed:  # whose counters are already in place
            self._was_resumed = False
            return
        if self._started:
            self._clear()
        elif not self._is_open and self.checkpoints and self._hooks is not self.checkpoints:
            return  # the first epoch will start, or resume, with its checkpoints at hand
        self._start()
        self._is_open = True

    def train_step(self) -> tuple[dict[str, Any], dict[str, Any], bool]:
        """Collect once. Returns the progress, the collector's result, and whether to stop."""
        result = self._collect()
        self._after_collect(result)
        return {"env_step": self.env_step, **self._latest}, result, self._finished

    @abstractmethod
    def policy_update_fn(self, data: dict[str, Any], result: dict[str, Any]) -> None:
        """Learn from what `train_step` gave. Count `gradient_step`, and call `log_update_data`."""

    def log_update_data(self, data: dict[str, Any], losses: dict[str, Any]) -> None:
        """Log an update's figures, as moving averages, which `data` gains too."""
        averages = {key: self._losses[key].add(value) for key, value in losses.items()}
        # A delayed actor reports in only some updates, which may never be the ones that are logged.
        averages |= {key: one.get() for key, one in self._losses.items() if key not in losses}
        data.update(averages)
        self.logger.log_update_data(averages, self.gradient_step)
        bonus = self.policy.exploration_bonus
        if bonus is not None and (picture := bonus.take_picture()) is not None:
            self.logger.write_image("update/bonus/picture", self.gradient_step, picture)

    def test_step(self) -> tuple[dict[str, Any], bool]:
        """Test after an epoch, and keep the best. Returns its stats, and whether to stop."""
        return self._test_after_epoch(self.halted or self.epoch >= self.max_epoch), self._finished

    def get_state(self) -> dict[str, Any]:
        """The loop's own counters and averages. Its parts each hold their own."""
        return {
            "counters": to_plain([self.epoch, self.env_step, self.gradient_step, self._games]),
            "best": to_plain(self._best._asdict()),
            "losses": {key: average.get_state() for key, average in self._losses.items()},
            "recent_reward": self._recent_reward.get_state(),
            "latest": to_plain(self._latest),
            "history": to_plain(self.history),
            "started": self._started,
            "tests_passed": self._tests_passed,
            "steps_in_epoch": self._steps_in_epoch,
            "untested_stats": to_plain(self._untested_stats),
            "unlearned_steps": int(self._unlearned_steps),
            "reached_goal": self._tests_passed > 0 and self.reached_goal(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Resume from where `get_state` was called."""
        require_keys(state, self.get_state(), "the trainer's state")
        require_keys(state["best"], Score._fields, "the trainer's best score")
        self.epoch, self.env_step, self.gradient_step, self._games = state["counters"]
        self._best = Score(**state["best"])
        for key, average in state["losses"].items():
            self._losses[key].set_state(average)
        self._recent_reward.set_state(state["recent_reward"])
        self._latest, self.history = from_plain(state["latest"]), from_plain(state["history"])
        self._started = state["started"]
        self._tests_passed, self._steps_in_epoch = state["tests_passed"], state["steps_in_epoch"]
        self._untested_stats = from_plain(state["untested_stats"])
        self._unlearned_steps = state["unlearned_steps"]
        self._finished = state["reached_goal"] and self.reached_goal()  # it may have been raised

    def has_work(self) -> bool:
        is_midway = self._steps_in_epoch is not None or self._untested_stats is not None
        return not self._finished and (is_midway or self.epoch < self.max_epoch)

    def get_data_state(self) -> dict[str, Any]:
        assert self.train_collector is not None
        buffer = self.train_collector.buffer
        return {"length": len(buffer), "generator": buffer.row_store.rng.bit_generator.state}

    def set_data_state(self, state: dict[str, Any]) -> None:
        assert self.train_collector is not None
        self.train_collector.buffer.row_store.rng.bit_generator.state = state["generator"]

    def _step(self) -> int:
        """Do one round of work, and return how many of the epoch's steps it covered."""
        if self.train_collector is None:
            self.policy_update_fn({}, {"n/ep": 0, "n/st": self.gradient_step})
            return 1
        if self._unlearned_steps:  # a checkpoint was saved during the test that followed them
            data, result = dict[str, Any](), {"n/ep": 0, "n/st": self._test_in_training()}
        else:
            data, result, stops = self.train_step()
            self._finished = self._finished or stops
        if not self._finished:
            self.policy_update_fn(data, result)
        return result["n/st"]

    def _collect(self) -> dict[str, Any]:
        assert self.train_collector is not None
        try:  # as `_reporting_errors` does, without its cost in every step
            self._before_collect()
            if self.episode_per_collect is None:
                return self.train_collector.collect(n_step=self.step_per_collect)
            return self.train_collector.collect(self.step_per_collect, self.episode_per_collect)
        except Exception as error:
            self._hooks.on_error(self, error)
            raise

    def _refuse_own_steps(self, kind: type) -> None:
        """With `overlap`, collecting and learning are no longer one after the other."""
        for name in ("train_step", "policy_update_fn"):
            if getattr(type(self), name) is not getattr(kind, name):
                raise UsageError(f"overlap=True would never call your {name}: leave it off")

    def _epoch_scope(self) -> AbstractContextManager[Any]:
        """Surrounds the steps of each epoch."""
        return nullcontext()

    def _validate(self) -> dict[str, float]:
        """More figures for the stats of the epoch that has just ended."""
        return {}

    def _seconds_overlapped(self) -> float:
        """The part of the collector's time during which the model was learning too."""
        return 0.0

    def _resume(self) -> None:
        best, refill_steps = self._hooks.before_start(self)
        if best is not None and best.reward >= self._best.reward:
            self._best = best
        if refill_steps and (collector := self.train_collector) is not None:
            self.policy.train()  # play as in training, but learn, count and log nothing
            self._before_collect()
            collector.collect(n_step=-(-refill_steps // collector.env_num) * collector.env_num)

    def _start(self) -> None:
        self._began = time.perf_counter()
        if self.resume_from_log:
            self.epoch, self.env_step, self.gradient_step = self.logger.restore_data()
            if (best := self.logger.best_test_reward()) is not None and not math.isnan(best):
                self._best = Score(best, 0.0, self.epoch)
        for collector in self.collectors().values():
            collector.reset_stat()
        self.policy.update_times.reset()
        # A resumed run must not replace the file of an earlier best that it cannot compare with.
        has_best = self._best.epoch >= 0
        if self._test_is_due() and (result := self._test(may_give_up=True)):
            self._keep_if_best(result, may_save=not self.epoch or has_best)
        elif self.save_best_fn and not self.epoch and not has_best:
            self.save_best_fn(self.policy)
        self._started = True
        self._hooks.after_start(self)

    def _run_epoch(self) -> Epoch:
        if (stats := self._untested_stats) is None:
            self._run_steps()
            stats = self._untested_stats = self._stats()
            if not self._finished:
                with self._reporting_errors():
                    self.logger.save_data(
                        self.epoch, self.env_step, self.gradient_step, self.save_checkpoint_fn
                    )
        is_last = self.halted or self.epoch >= self.max_epoch
        if not self._finished and self._test_is_due(last_chance=is_last):
            tested, stops = self.test_step()
            stats, self._finished = stats | tested, self._finished or stops
        self._untested_stats = None
        self.history.append(stats)
        self.halted = self.halted or self._hooks.after_epoch(self)
        self._finished = self._finished or self.halted
        return self.epoch, stats, self._summary()

    def _run_steps(self) -> None:
        """Those of a new epoch, or the rest of a resumed one's."""
        if self._steps_in_epoch is None:
            self.epoch, self._steps_in_epoch = self.epoch + 1, 0
        self.policy.train()
        self._progress.begin(f"Epoch #{self.epoch}", self.step_per_epoch - self._steps_in_epoch)
        try:
            with self._epoch_scope():
                while self._steps_in_epoch < self.step_per_epoch and not self.halted:
                    self._steps_in_epoch += (covered := self._step())
                    self._progress.advance(covered)
                    if self._finished:
                        break
                    self.halted = self._hooks.after_step(self)
        finally:
            self._progress.end()
        self._steps_in_epoch = None

    def _test_is_due(self, last_chance: bool = False) -> bool:
        if self.test_collector is None:
            return False
        if last_chance or self.test_from_reward is None:
            return True
        if self.max_gain is not None and self.train_collector is not None:
            buffer, steps = self.train_collector.buffer, self.step_per_epoch
            score = projected_score(buffer, steps, self.max_gain)
            return score >= self.test_from_reward or self._is_enough(score)
        return self._games > 0 and self._recent_reward.get() >= self.test_from_reward

    def _test(self, may_give_up: bool) -> dict[str, Any] | None:
        """None if it was given up, as it could no longer satisfy `stop_fn`."""
        assert self.test_collector is not None
        play = partial(
            test_episode,
            self.policy,
            self.test_collector,
            epoch=self.epoch,
            global_step=self.env_step,
            reward_metric=self.reward_metric,
        )
        test = GoalTest(play, self._is_enough, self.max_gain, may_give_up)
        with self._hooks.around_test(self):
            result = test.run(self.test_fn, self.episode_per_test, self.confirm_episodes)
        if result:
            self.logger.log_test_data(result, self.env_step)
        return result

    def _test_after_epoch(self, is_last: bool) -> dict[str, Any]:
        if (result := self._test(may_give_up=not is_last)) is None:
            if self.verbose:
                print(
                    f"Epoch #{self.epoch}: the test was stopped, as it could not reach the goal",
                    flush=True,
                )
            return {}
        self._keep_if_best(result)
        if self.verbose:
            print(
                f"Epoch #{self.epoch}: test_reward: {result['rew']:.6f} ± {result['rew_std']:.6f}, "
                f"best_reward: {self.best_reward:.6f} ± {self.best_reward_std:.6f} "
                f"in #{self.best_epoch}",
                flush=True,
            )
        # As in Tianshou, a single pass may also be the opening test's.
        if self._is_enough(self.best_reward if self.stop_count == 1 else result["rew"]):
            self._finished = self._count_a_pass() or self._finished
        return {
            "test_reward": result["rew"],
            "test_reward_std": result["rew_std"],
            "best_reward": self.best_reward,
            "best_reward_std": self.best_reward_std,
            "best_epoch": self.best_epoch,
        }

    def _is_enough(self, reward: float) -> bool:
        return self.stop_fn is not None and bool(self.stop_fn(reward))

    def _count_a_pass(self) -> bool:
        """Note a test that satisfied `stop_fn`, and say whether enough have."""
        self._tests_passed += 1
        return self._tests_passed >= self.stop_count

    def _keep_if_best(self, result: dict[str, Any], may_save: bool = True) -> None:
        """A tie goes to the later policy, which has learned more. NaN is the lowest score."""
        reward = -math.inf if math.isnan(result["rew"]) else result["rew"]
        if reward < self._best.reward:
            return
        score = Score(reward, result["rew_std"], self.epoch)
        if self.save_best_fn and may_save:
            with self._reporting_errors(), self._hooks.around_save_best(self, score):
                self.save_best_fn(self.policy)
        self._best = score

    def _before_collect(self) -> None:
        if self.train_fn:
            self.train_fn(self.epoch, self.env_step)

    def _after_collect(self, result: dict[str, Any]) -> None:
        """Count and log what was collected. If it looks good enough, test whether to stop."""
        assert self.train_collector is not None
        self.env_step += result["n/st"]
        self._latest["n/ep"], self._latest["n/st"] = result["n/ep"], result["n/st"]
        if result["n/ep"]:  # report whole games, whatever the buffer calls an episode
            games = summarize(result["game_rews"], result["game_lens"])
            result = with_metric({**result, **games}, self.reward_metric)
        self.logger.log_train_data(result, self.env_step)
        if not result["n/ep"]:
            return
        self._games += result["n/ep"]
        self._recent_reward.add(result["rews"])
        self._latest |= {"rew": result["rew"], "len": int(result["len"])}
        may_test = self.test_in_train and self.test_collector is not None
        is_own_play = self.train_collector.policy is self.policy
        if may_test and is_own_play and self._is_enough(result["rew"]):
            self._unlearned_steps = result["n/st"]
            self._test_in_training()

    def _test_in_training(self) -> int:
        """Test between a collect and its updates, and return the steps that await those."""
        test = self._test(may_give_up=True)
        if test and self._is_enough(test["rew"]) and self._count_a_pass():
            self._best, self._finished = Score(), True
            self._keep_if_best(test)
        else:
            self.policy.train()
        steps, self._unlearned_steps = self._unlearned_steps, 0
        return steps

    def _after_update(self, losses: dict[str, Any], gradient_steps: int = 1) -> None:
        self.gradient_step += gradient_steps
        self.log_update_data({}, losses)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """Surrounds work that leaves learning sound even if it fails."""
        try:
            yield
        except Exception as error:
            self._hooks.on_error(self, error)
            raise

    def _stats(self) -> dict[str, Any]:
        losses = {key: mean.get() for key, mean in self._losses.items()} | self._validate()
        counts = {"gradient_step": self.gradient_step, "env_step": self.env_step}
        return losses | counts | self._latest

    def _summary(self) -> dict[str, Any]:
        duration = time.perf_counter() - self._began
        result = summary(self, self._best, duration, self._seconds_overlapped())
        if self.checkpoints:
            result["checkpoint_time"] = f"{self.checkpoints.saving.seconds:.2f}s"
        return result

    def _describe(self) -> str:
        online = self.train_collector is not None
        parts = [f"env_step={self.env_step:,}" if online else f"updates={self.gradient_step:,}"]
        parts += [f"return={self._recent_reward.get():.1f}"] if self._games else []
        shown = islice(self._losses.items(), _LOSSES_SHOWN)
        parts += [f"{key}={average.get():.3g}" for key, average in shown]
        return ", ".join(parts)


BaseTrainer = Trainer


def require_positive(**counts: float) -> None:
    for name, count in counts.items():
        if not count > 0:
            raise UsageError(f"{name} must be positive, got {count}")


def require_not_negative(**counts: float) -> None:
    for name, count in counts.items():
        if not count >= 0:
            raise UsageError(f"{name} must be 0 or more, got {count}")
