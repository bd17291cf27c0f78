"""Training from a replay buffer that is being filled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from mylib.data import Collector
from mylib.data.collect.base import BaseCollector
from mylib.logger import BaseLogger, LazyLogger
from mylib.logger.base import CheckpointFn
from mylib.policy import BasePolicy
from mylib.trainer.base import Trainer, require_not_negative, require_positive
from mylib.trainer.checkpoint.checkpoints import Checkpoints
from mylib.trainer.overlap import Overlap
from mylib.trainer.spellings import accepts_older_keywords
from mylib.trainer.testing import RewardMetric


@accepts_older_keywords
@dataclass(eq=False, repr=False)
class OffpolicyTrainer(Trainer):
    """Collects `step_per_collect` steps, makes `update_per_step` updates for each, and repeats.

    Args:
        train_collector: a `Collector` or a `RayCollector`.
        test_collector: None skips all testing.
        update_per_step: as in Tianshou, each collect's updates are rounded to a whole number. If
            that would be none, the fractions add up until they make one.
        train_fn: called with the epoch and env step before each collect.
        test_fn: called likewise before each test.
        stop_fn: given a mean return, says whether it is good enough to stop.
        save_best_fn: called with the policy at the start, and after each test that is at
            least as good as all before it.
        save_checkpoint_fn: called with the epoch, env step and gradient step after each epoch.
        resume_from_log: take those counters from the logger.
        reward_metric: turns an array of episode returns, perhaps vectors, into one number each.
        test_in_train: test as soon as a training episode satisfies `stop_fn`.
        test_from_reward: skip tests, except the last, while the mean of the last ten training
            games is below this.
        max_gain: the most that the positive rewards of a test game can add up to, as 21 in Pong.
            A test, except the last, is then stopped once it can no longer satisfy `stop_fn`, and
            gives no score. `test_from_reward` then goes by the last epoch's rewards, as the score
            of a game to that many points.
        confirm_episodes: a test that satisfies `stop_fn` goes on for this many more episodes, and
            they all count. A few lucky episodes then cannot end training.
        halt_fn: asked after each collect. True ends training, after a checkpoint and a test.
        checkpoints: where to save the whole of training, and to resume from.
        overlap: collect on a second thread, from weights one collect old, while this one learns.
            Runs still repeat from a seed, and hooks are called while neither thread is working.

    Examples:
        >>> net, envs = Net(4, 2, [16]), DummyVectorEnv([lambda: gym.make("CartPole-v1")])
        >>> policy = DQNPolicy(net, torch.optim.Adam(net.parameters()))
        >>> collector = Collector(policy, envs, ReplayBuffer(100), exploration_noise=True)
        >>> trainer = OffpolicyTrainer(
        ...     policy, collector, test_collector=None, max_epoch=2, step_per_epoch=20,
        ...     step_per_collect=10, episode_per_test=0, batch_size=8, show_progress=False,
        ... )
        >>> trainer.run()["train_step"]
        40
    """

    policy: BasePolicy
    train_collector: BaseCollector
    test_collector: Collector | None
    max_epoch: int
    step_per_epoch: int
    step_per_collect: int = field()  # it is required here, whatever the base has
    episode_per_test: int
    batch_size: int
    update_per_step: float = 1
    train_fn: Callable[[int, int], Any] | None = None
    test_fn: Callable[[int, Any], Any] | None = None
    stop_fn: Callable[[float], bool] | None = None
    save_best_fn: Callable[[BasePolicy], Any] | None = None
    save_checkpoint_fn: CheckpointFn | None = None
    resume_from_log: bool = False
    reward_metric: RewardMetric | None = None
    logger: BaseLogger = field(default_factory=LazyLogger)
    verbose: bool = True
    show_progress: bool = True
    test_in_train: bool = True
    _: KW_ONLY
    test_from_reward: float | None = None
    max_gain: float | None = None
    confirm_episodes: int = 0
    halt_fn: Callable[[], bool] | None = None
    checkpoints: Checkpoints | None = None
    overlap: bool = False

    def __post_init__(self) -> None:
        require_positive(step_per_collect=self.step_per_collect)
        require_not_negative(update_per_step=self.update_per_step, batch_size=self.batch_size)
        super().__post_init__()
        if self.overlap:
            self._refuse_own_steps(OffpolicyTrainer)
        self._update_credit = 0.0
        self._overlap = (
            Overlap(self.policy, self.train_collector, self.batch_size) if self.overlap else None
        )

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "update_credit": self._update_credit}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._update_credit = state["update_credit"]

    def get_data_state(self) -> dict[str, Any]:
        owed = self._overlap.owed() if self._overlap else {"owed_updates": 0}
        return super().get_data_state() | owed

    def set_data_state(self, state: dict[str, Any]) -> None:
        super().set_data_state(state)
        if self._overlap:
            self._overlap.owe(state["owed_updates"])

    def policy_update_fn(self, data: dict[str, Any], result: dict[str, Any]) -> None:
        count, buffer = self._updates_for(result["n/st"]), self.train_collector.buffer
        for losses in self.policy.update_round(count, self.batch_size, buffer):
            self.gradient_step += 1
            self.log_update_data(data, losses)

    def _step(self) -> int:
        if not self._overlap:
            return super()._step()
        if self._unlearned_steps:
            return self._test_in_training()
        self._after_collect(result := self._collect_ahead(self._overlap))
        return result["n/st"]

    def _collect_ahead(self, overlap: Overlap) -> dict[str, Any]:
        with self._reporting_errors():
            self._before_collect()
        losses, collected = overlap.round(self.step_per_collect, self._updates_for)
        for loss in losses:
            self._after_update(loss)
        with self._reporting_errors():
            return collected()

    def _updates_for(self, steps: int) -> int:
        due = self.update_per_step * steps
        if due > 0.5:
            return round(due)
        # Rounding would give none, ever. The margin lets ten tenths make one.
        self._update_credit += due
        count = int(self._update_credit + 1e-9)
        self._update_credit -= count
        return count

    @contextmanager
    def _epoch_scope(self) -> Iterator[None]:
        if not self._overlap:
            yield
            return
        with self._overlap.running():
            yield
            if not self._finished:  # else the weights must stay those that passed the test
                for loss in self._overlap.finish_updates():
                    self._after_update(loss)

    def _seconds_overlapped(self) -> float:
        return self._overlap.seconds_overlapped if self._overlap else 0.0


offpolicy_trainer_iter = OffpolicyTrainer


def offpolicy_trainer(*args: Any, **kwargs: Any) -> dict[str, Any]:
    """Run an `OffpolicyTrainer` with these arguments to its end, and return its result."""
    return OffpolicyTrainer(*args, **kwargs).run()
