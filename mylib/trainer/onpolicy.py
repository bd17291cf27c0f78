"""Training on each rollout once, as it comes."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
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


@accepts_older_keywords
@dataclass(eq=False, repr=False)
class OnpolicyTrainer(Trainer):
    """Collects a rollout, updates the policy on all of it, empties the buffer, and repeats.

    The buffer grows if a rollout does not fit. Other arguments are those of `OffpolicyTrainer`.

    Args:
        repeat_per_collect: passes over each rollout.
        batch_size: rows in each gradient step of a pass.
        step_per_collect: the rollout's steps, summed over envs.
        episode_per_collect: or else its episodes.
        stop_count: the tests that must satisfy `stop_fn`.
        bonus_warmup: rollouts of random play that train only the policy's bonus, before the rest.
            Their steps are not counted.

    Examples:
        >>> actor = discrete.Actor(Net(4, hidden_sizes=[16]), 2, softmax_output=False)
        >>> optim, moves = torch.optim.Adam(actor.parameters()), gym.spaces.Discrete(2)
        >>> policy = PGPolicy(actor, optim, action_space=moves)
        >>> envs = DummyVectorEnv([lambda: gym.make("CartPole-v1")])
        >>> trainer = OnpolicyTrainer(
        ...     policy, Collector(policy, envs, ReplayBuffer(20)), test_collector=None,
        ...     max_epoch=2, step_per_epoch=20, step_per_collect=20, repeat_per_collect=1,
        ...     episode_per_test=0, batch_size=20, show_progress=False,
        ... )
        >>> trainer.run()["train_step"]
        40
    """

    policy: BasePolicy
    train_collector: Collector
    test_collector: Collector | None
    max_epoch: int
    step_per_epoch: int
    repeat_per_collect: int
    episode_per_test: int
    batch_size: int
    step_per_collect: int | None = None
    episode_per_collect: int | None = None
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
    confirm_episodes: int = 0
    halt_fn: Callable[[], bool] | None = None
    checkpoints: Checkpoints | None = None
    stop_count: int = 1
    bonus_warmup: int = 0

    def __post_init__(self) -> None:
        collector: object = self.train_collector
        if isinstance(collector, BaseCollector) and not isinstance(collector, Collector):
            raise UsageError("remote workers play with old weights: use a RayVectorEnv instead")
        if (self.step_per_collect is None) == (self.episode_per_collect is None):
            raise UsageError("give either step_per_collect or episode_per_collect")
        if self.episode_per_collect is not None:
            require_positive(episode_per_collect=self.episode_per_collect)
        if self.step_per_collect is not None:
            require_positive(step_per_collect=self.step_per_collect)
        require_positive(repeat_per_collect=self.repeat_per_collect, batch_size=self.batch_size)
        require_not_negative(bonus_warmup=self.bonus_warmup)
        super().__post_init__()
        self._warmups_left = 0 if self.policy.exploration_bonus is None else self.bonus_warmup
        if self._warmups_left != self.bonus_warmup:
            warnings.warn("bonus_warmup is skipped, as the policy has no bonus.", stacklevel=4)

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "warmups_left": self._warmups_left}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._warmups_left = state["warmups_left"]

    def policy_update_fn(self, data: dict[str, Any], result: dict[str, Any] | None = None) -> None:
        collector = self.train_collector
        losses = self.policy.update(
            0, collector.buffer, batch_size=self.batch_size, repeat=self.repeat_per_collect
        )
        collector.reset_buffer(keep_statistics=True)
        steps = max([1, *(len(values) for values in losses.values() if isinstance(values, list))])
        # A figure for the whole rollout is averaged over as many recent steps as the others are.
        self.gradient_step += steps
        figures = {key: [one] * steps if np.isscalar(one) else one for key, one in losses.items()}
        self.log_update_data(data, figures)

    def _step(self) -> int:
        return self._warm_up_bonus() if self._warmups_left > 0 else super()._step()

    def _collect(self) -> dict[str, Any]:
        with self._reporting_errors():
            self._before_collect()
            try:
                return self._play_rollout()
            except Exception:  # part of a rollout would be joined to the next one
                self.train_collector.reset_buffer(keep_statistics=True)
                raise

    def _play_rollout(self, random: bool = False) -> dict[str, Any]:
        store = self.train_collector.buffer.row_store
        store.grows = True
        try:
            return self.train_collector.collect(
                n_step=self.step_per_collect, n_episode=self.episode_per_collect, random=random
            )
        finally:
            store.grows = False

    def _warm_up_bonus(self) -> int:
        collector, bonus = self.train_collector, self.policy.exploration_bonus
        assert bonus is not None
        self._play_rollout(random=True)
        bonus.warm_up(collector.buffer[:])
        self._warmups_left -= 1
        if self._warmups_left:
            collector.reset_buffer(keep_statistics=True)
        else:  # so that no reported episode began at random
            collector.reset()
        return 0


onpolicy_trainer_iter = OnpolicyTrainer


def onpolicy_trainer(*args: Any, **kwargs: Any) -> dict[str, Any]:
    """Run an `OnpolicyTrainer` with these arguments to its end, and return its result."""
    return OnpolicyTrainer(*args, **kwargs).run()
