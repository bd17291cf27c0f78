"""The settings of scripts that learn from a replay buffer."""

from dataclasses import dataclass
from typing import Any

from mylib.core import LinearSchedule
from mylib.data import PrioritizedVectorReplayBuffer, ReplayBuffer, VectorReplayBuffer
from mylib.data.base_collector import BaseCollector
from mylib.policy import DQNPolicy
from mylib.run.run import Run
from mylib.run.settings import Fraction, NonNegative, Positive, RunSettings, stop_fn_for


@dataclass(frozen=True)
class OffPolicySettings(RunSettings):
    """Steps are summed over envs."""

    lr: NonNegative[float] = 1e-3  # Adam's learning rate
    gamma: Fraction = 0.99  # discount per step
    n_step: Positive[int] = 5  # steps of real reward in a target
    buffer_size: Positive[int] = 100_000  # transitions kept
    warmup_steps: NonNegative[int] = 1000  # random steps before learning starts
    batch_size: Positive[int] = 64  # transitions per update
    training_num: Positive[int] = 10  # envs to train on
    step_per_collect: Positive[int] = 10  # steps between rounds of updates
    update_per_step: NonNegative[float] = 0.1  # updates for each step
    step_per_epoch: Positive[int] = 5000  # steps between tests
    overlap: bool = False  # collect on a second core while learning
    stop_reward: float | None = None  # stop at this test mean; by default, the env's threshold
    test_from_reward: float | None = None  # skip tests until training episodes average this
    confirm_episodes: NonNegative[int] = 0  # added to a test that would stop the run

    def warm_up(self, run: Run, collector: BaseCollector) -> None:
        """Play `warmup_steps` at random, unless the run goes on from a checkpoint."""
        if self.warmup_steps and not run.resumes:
            collector.collect(n_step=self.warmup_steps, random=True)

    def trainer_options(self, threshold: float | None = None) -> dict[str, Any]:
        """The counts and the stopping rule of an `OffpolicyTrainer`, given the env's own goal."""
        return dict(
            max_epoch=self.epoch,
            step_per_epoch=self.step_per_epoch,
            step_per_collect=self.step_per_collect,
            episode_per_test=self.test_num,
            batch_size=self.batch_size,
            update_per_step=self.update_per_step,
            stop_fn=stop_fn_for(self, self.stop_reward, threshold),
            test_in_train=False,
            test_from_reward=self.test_from_reward if self.early_stop else None,
            confirm_episodes=self.confirm_episodes,
            overlap=self.overlap,
        )


@dataclass(frozen=True)
class DQNSettings(OffPolicySettings):
    """For `DQNPolicy` and its variants."""

    double: bool = True  # use a double-Q target
    huber: bool = False  # use the Huber form of the loss; c51's has none
    target_update_freq: NonNegative[int] = 100  # updates between copies to the target network
    tau: Fraction = 1.0  # the fraction of the way that a copy moves it
    average_updates: NonNegative[int] = 0  # above 0, tests use the weights averaged over this many
    eps_train: Fraction = 1.0  # chance of a random action at first
    eps_train_final: Fraction = 0.05  # the same from --eps-decay-steps on
    eps_decay_steps: NonNegative[int] = 10_000  # steps over which it falls
    eps_test: Fraction = 0.0  # the same in tests
    lr_final: NonNegative[float] | None = None  # the learning rate at the end, if it is to fall
    lr_decay_start: NonNegative[int] = 200_000  # the step at which it starts to
    lr_decay_end: NonNegative[int] = 1_000_000  # the step at which it stops
    prioritized: bool = False  # draw rows with large errors more often
    alpha: NonNegative[float] = 0.5  # how much more often
    beta: Fraction = 0.5  # how much of that bias the loss undoes
    beta_steps: NonNegative[int] | None = None  # steps until it undoes all, if it is to rise

    def policy_options(self) -> dict[str, Any]:
        """The keywords for the targets and the loss."""
        return dict(
            discount_factor=self.gamma,
            estimation_step=self.n_step,
            target_update_freq=self.target_update_freq,
            is_double=self.double,
            clip_loss_grad=self.huber,
            tau=self.tau,
            average_updates=self.average_updates,
        )

    def make_buffer(self, **options: Any) -> ReplayBuffer:
        """With a ring for each training env. `options` are those of `ReplayBuffer`."""
        sizes = (self.buffer_size, self.training_num)
        if self.prioritized:
            return PrioritizedVectorReplayBuffer(*sizes, self.alpha, self.beta, **options)
        return VectorReplayBuffer(*sizes, **options)

    def anneal(self, policy: DQNPolicy, buffer: ReplayBuffer, env_step: int) -> None:
        """For a trainer's `train_fn`: set ε, the learning rate and β to their values by now."""
        eps = LinearSchedule(self.eps_train, self.eps_train_final, self.eps_decay_steps)
        policy.set_eps(eps(env_step))
        if self.lr_final is not None:
            lr = LinearSchedule(self.lr, self.lr_final, self.lr_decay_end, self.lr_decay_start)
            policy.optim.param_groups[0]["lr"] = lr(env_step)
        if self.prioritized and self.beta_steps is not None:
            buffer.set_beta(LinearSchedule(self.beta, 1.0, self.beta_steps)(env_step))
