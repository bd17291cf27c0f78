"""The settings of scripts that learn from a replay buffer."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from mylib.core import LinearSchedule
from mylib.data import PrioritizedVectorReplayBuffer, ReplayBuffer, VectorReplayBuffer
from mylib.data.collect.base import BaseCollector
from mylib.policy import DQNPolicy
from mylib.run.settings.base import RunSettings, StartedRun, class_for, stop_fn_for
from mylib.run.settings.roles import (
    DISCOUNTS,
    TRAINING,
    Fraction,
    Goal,
    Needs,
    NonNegative,
    Positive,
    Role,
    Search,
    Stopping,
    Training,
    needs,
)

_HAS_TARGET = Needs("--target-update-freq above 0", lambda s: s.target_update_freq)
_FILLS_A_BUFFER = Needs(
    "a run that trains, or --save-buffer-name",
    lambda s: s.trains() or asdict(s).get("save_buffer_name"),
)
_EPS_HAS_TIME = Needs("--eps-decay-steps above 0", lambda s: s.eps_decay_steps)
_EPS_MOVES = Needs(
    "--eps-train and --eps-train-final to differ", lambda s: s.eps_train != s.eps_train_final
)
_LR_FALLS = Needs("--lr-final", lambda s: s.lr_final is not None)
_LR_HAS_TIME = Needs(
    "--lr-decay-start before the last epoch's end",
    lambda s: s.lr_final is None or s.lr_decay_start < s.epoch * s.step_per_epoch,
)
_PRIORITIZED = needs("prioritized")


@dataclass(frozen=True)
class OffPolicySettings(RunSettings):
    """Steps are summed over envs."""

    # Adam's learning rate
    lr: Annotated[Training[NonNegative[float]], Search("log:1e-4:3e-3")] = 1e-3
    gamma: Annotated[Training[Fraction], DISCOUNTS] = 0.99  # the discount factor
    # the number of steps in an n-step return
    n_step: Annotated[Training[Positive[int]], Search("1,3,5,10")] = 5
    # the replay buffer's size, in transitions
    buffer_size: Annotated[Positive[int], _FILLS_A_BUFFER] = 100_000
    warmup_steps: Training[NonNegative[int]] = 1000  # random steps before learning starts
    # transitions per update
    batch_size: Annotated[Training[Positive[int]], Search("64,128,256")] = 64
    training_num: Training[Positive[int]] = 10  # envs to train on
    step_per_collect: Training[Positive[int]] = 10  # steps between rounds of updates
    update_per_step: Training[NonNegative[float]] = 0.1  # gradient updates for each env step
    step_per_epoch: Training[Positive[int]] = 5000  # steps between tests
    overlap: Training[bool] = False  # collect on a second core while learning
    # stop once a test's mean return reaches this; by default, the env's threshold
    stop_reward: Goal = None
    # skip tests until the training episodes' mean return reaches this
    test_from_reward: Goal = None
    # the most that a game's positive rewards add up to; a test then stops once the goal is lost
    max_gain: Annotated[Stopping[Positive[float] | None], Role.GOAL] = None
    # further episodes that confirm a test which would stop the run
    confirm_episodes: Stopping[NonNegative[int]] = 0

    def warm_up(self, run: StartedRun, collector: BaseCollector) -> None:
        """Play `warmup_steps` at random, unless the run resumes from a checkpoint."""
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
            max_gain=self.max_gain if self.early_stop else None,
            confirm_episodes=self.confirm_episodes,
            overlap=self.overlap,
        )


@dataclass(frozen=True)
class DQNSettings(OffPolicySettings):
    """For `DQNPolicy` and its variants."""

    double: Annotated[bool, TRAINING, _HAS_TARGET] = True  # use a double-Q target
    huber: Training[bool] = False  # use the Huber loss
    # updates between copies to the target network
    target_update_freq: Annotated[NonNegative[int], Search("log:25:1000")] = 100
    # the Polyak coefficient of each copy to the target network; 1 is a hard update
    tau: Training[Fraction] = 1.0
    # test with the weights averaged over this many updates; 0 tests the latest weights
    average_updates: NonNegative[int] = 0
    # lower each target by this fraction of its action's gap to the best
    advantage_learning: Training[Fraction] = 0.0
    # the initial epsilon, which is the chance of a random action
    eps_train: Annotated[Fraction, TRAINING, _EPS_HAS_TIME] = 1.0
    # epsilon from --eps-decay-steps on
    eps_train_final: Annotated[Training[Fraction], Search("log:0.01:0.2")] = 0.05
    # steps over which epsilon falls
    eps_decay_steps: Annotated[NonNegative[int], TRAINING, _EPS_MOVES] = 10_000
    eps_test: Fraction = 0.0  # epsilon, the chance of a random action, in tests
    # the final learning rate; by default it is constant
    lr_final: Annotated[NonNegative[float] | None, TRAINING, _LR_HAS_TIME] = None
    # the step at which the learning rate starts to fall
    lr_decay_start: Annotated[NonNegative[int], TRAINING, _LR_FALLS] = 200_000
    # the step at which it reaches --lr-final
    lr_decay_end: Annotated[NonNegative[int], TRAINING, _LR_FALLS] = 1_000_000
    # use prioritised replay, which samples transitions with large errors more often
    prioritized: Training[bool] = False
    # the exponent of the priorities
    alpha: Annotated[NonNegative[float], TRAINING, _PRIORITIZED] = 0.5
    # the exponent of the importance weights
    beta: Annotated[Fraction, TRAINING, _PRIORITIZED] = 0.5
    # steps over which --beta rises to 1; by default it is constant
    beta_steps: Annotated[NonNegative[int] | None, TRAINING, _PRIORITIZED] = None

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
            advantage_learning=self.advantage_learning,
        )

    def make_buffer(
        self, buffer_class: type[ReplayBuffer] | None = None, **options: Any
    ) -> ReplayBuffer:
        """With a sub-buffer for each training env. `options` are those of `ReplayBuffer`.

        `buffer_class` is the vector buffer that `prioritized` asks for, or your own subclass of it.
        """
        options |= dict(alpha=self.alpha, beta=self.beta) if self.prioritized else {}
        usual = PrioritizedVectorReplayBuffer if self.prioritized else VectorReplayBuffer
        return class_for(buffer_class, usual)(self.buffer_size, self.training_num, **options)

    def anneal(self, policy: DQNPolicy, buffer: ReplayBuffer, env_step: int) -> None:
        """For a trainer's `train_fn`: set ε, the learning rate and β to their values by now."""
        eps = LinearSchedule(self.eps_train, self.eps_train_final, self.eps_decay_steps)
        policy.set_eps(eps(env_step))
        if self.lr_final is not None:
            lr = LinearSchedule(self.lr, self.lr_final, self.lr_decay_end, self.lr_decay_start)
            policy.optim.param_groups[0]["lr"] = lr(env_step)
        if self.prioritized and self.beta_steps is not None:
            buffer.set_beta(LinearSchedule(self.beta, 1.0, self.beta_steps)(env_step))
