"""The settings of scripts that train recurrent DQN, with or without a world model."""

from dataclasses import dataclass
from typing import Annotated, Any

import torch

from mylib.data import Collector, PrioritizedVectorReplayBuffer, ReplayBuffer, VectorReplayBuffer
from mylib.exploration import WorldModel
from mylib.net.recurrent import RecurrentQ
from mylib.policy import BasePolicy, RecurrentDQNPolicy
from mylib.run.settings.base import RunSettings, StartedRun, class_for, stop_fn_for
from mylib.run.settings.roles import Fraction, Goal, Needs, NonNegative, Positive, Role, Training

_WORLD_MODEL = Needs("an agent with a world model", lambda s: s.has_world_model())
_NOT_COMPILED = Needs("another algorithm than recurrent DQN", lambda s: not s.compile)
_PRETRAINS = Needs("--pretrain-updates above 0", lambda s: s.pretrain_updates)


@dataclass(frozen=True)
class RecurrentSettings(RunSettings):
    """Steps are summed over envs. The defaults are Ermolov and Sebe's for their labyrinth."""

    compile: Annotated[bool, Role.CALL, _NOT_COMPILED] = False  # not supported for recurrent DQN
    hidden_size: Positive[int] = 128  # the width of the Q-network's GRU and heads
    lr: Training[NonNegative[float]] = 5e-4  # the Q-network's learning rate
    adam_eps: Training[Positive[float]] = 1e-3  # the epsilon of the Q-network's Adam
    gamma: Training[Fraction] = 0.99  # the discount factor
    n_step: Training[Positive[int]] = 1  # the number of steps in an n-step return
    # the Polyak coefficient: how far each update moves the target network
    tau: Training[Fraction] = 0.05
    # steps at the start of a sequence that only warm up the hidden state
    burn_in: Training[NonNegative[int]] = 16
    # steps of a sequence, after the burn-in, that are learned from
    unroll: Training[Positive[int]] = 32
    # steps between the places at which a sequence may start
    window_stride: Training[Positive[int]] = 1
    batch_size: Training[Positive[int]] = 32  # sequences in each update
    # start each sequence from the hidden state that the actor had, and not from zeros
    stored_state: Training[bool] = False
    # test with the weights averaged over this many updates; 0 tests the latest weights
    average_updates: NonNegative[int] = 0
    carry_state: bool = True  # keep the hidden states from one episode to the next
    # treat the time limit as a termination, and do not bootstrap from it
    truncation_is_terminal: Training[bool] = True
    # the exponent of prioritised replay; 0 samples sequences uniformly
    alpha: Training[NonNegative[float]] = 0.0
    # the exponent of the importance weights
    beta: Annotated[Training[NonNegative[float]], Needs("--alpha above 0", lambda s: s.alpha)] = 0.6
    eps_test: Fraction = 0.01  # epsilon, the chance of a random action, in tests
    world_size: Annotated[Positive[int], _WORLD_MODEL] = 128  # the width of the world model's GRU
    # the world model's learning rate
    world_lr: Annotated[Training[NonNegative[float]], _WORLD_MODEL] = 5e-4
    # the momentum of the running statistics that standardise the world model's error
    momentum: Annotated[Training[Fraction], _WORLD_MODEL] = 0.99
    # the weight of the world model's bonus
    bonus_scale: Annotated[Training[NonNegative[float]], _WORLD_MODEL] = 1.0
    # pre-training updates of the world model
    pretrain_updates: Annotated[Training[NonNegative[int]], _WORLD_MODEL] = 1000
    # sequences in each pre-training update
    pretrain_batch_size: Annotated[Training[Positive[int]], _WORLD_MODEL, _PRETRAINS] = 64
    # steps in each pre-training sequence
    pretrain_window: Annotated[Training[Positive[int]], _WORLD_MODEL, _PRETRAINS] = 100
    buffer_size: Training[Positive[int]] = 100_000  # the replay buffer's size, in transitions
    warmup_steps: Training[Positive[int]] = 10_000  # random steps before learning starts
    training_num: Training[Positive[int]] = 8  # envs to train on
    step_per_collect: Training[Positive[int]] = 32  # env steps for each update
    step_per_epoch: Training[Positive[int]] = 10_000  # steps between tests
    stop_reward: Goal = None  # stop once a test's mean return reaches this

    def has_world_model(self) -> bool:
        """Whether the world model's settings have an effect."""
        return True

    def make_world_model(self, encoder: Any, actions: Any, **options: Any) -> WorldModel:
        return WorldModel(
            encoder,
            actions,
            self.world_size,
            lr=self.world_lr,
            momentum=self.momentum,
            scale=self.bonus_scale,
            carry_state=self.carry_state,
            batch_size=self.pretrain_batch_size,
            window=self.pretrain_window,
            **options,
        )

    def make_policy(
        self,
        net: RecurrentQ,
        bonus: WorldModel | None,
        policy_class: type[RecurrentDQNPolicy] = RecurrentDQNPolicy,
    ) -> RecurrentDQNPolicy:
        """On `device`, with its optimiser, and with the ε of tests."""
        policy = policy_class(
            net,
            torch.optim.Adam(net.to(self.device).parameters(), self.lr, eps=self.adam_eps),
            discount_factor=self.gamma,
            estimation_step=self.n_step,
            tau=self.tau,
            burn_in=self.burn_in,
            unroll=self.unroll,
            window_stride=self.window_stride,
            stored_state=self.stored_state,
            carry_state=self.carry_state,
            average_updates=self.average_updates,
            truncation_is_terminal=self.truncation_is_terminal,
            bonus=bonus,
        )
        policy.set_eps(self.eps_test)
        return policy.to(self.device)

    def make_buffer(
        self, buffer_class: type[ReplayBuffer] | None = None, **options: Any
    ) -> ReplayBuffer:
        """A vector buffer, which is prioritised if `alpha` is above 0."""
        options |= dict(alpha=self.alpha, beta=self.beta) if self.alpha else {}
        usual = PrioritizedVectorReplayBuffer if self.alpha else VectorReplayBuffer
        return class_for(buffer_class, usual)(self.buffer_size, self.training_num, **options)

    def warm_up(self, run: StartedRun, collector: Collector, encoder_updates: int = 0) -> None:
        """Play at random, and pre-train the policy's world model on that, if it has one."""
        if run.resumes:
            return
        collector.collect(n_step=self.warmup_steps, random=True)
        policy = collector.policy
        if isinstance(policy, BasePolicy) and isinstance(
            bonus := policy.exploration_bonus, WorldModel
        ):
            run.pretrain(bonus.pretrain(collector.buffer, encoder_updates, self.pretrain_updates))

    def trainer_options(self) -> dict[str, Any]:
        """The counts and the stopping rule of an `OffpolicyTrainer`."""
        return dict(
            max_epoch=self.epoch,
            step_per_epoch=self.step_per_epoch,
            step_per_collect=self.step_per_collect,
            episode_per_test=self.test_num,
            batch_size=self.batch_size,
            update_per_step=1 / self.step_per_collect,
            stop_fn=stop_fn_for(self, self.stop_reward),
            test_in_train=False,
        )
