"""The settings of scripts that play Atari games from stacks of frames."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import gymnasium as gym

from mylib.env import make_atari_env, wrap_deepmind
from mylib.run.settings.bonuses import BonusSettings
from mylib.run.settings.offpolicy import DQNSettings
from mylib.run.settings.roles import (
    Fraction,
    Incidental,
    Needs,
    NonNegative,
    Output,
    Positive,
    Training,
    needs,
)


@dataclass(frozen=True)
class AtariDQNSettings(DQNSettings, BonusSettings):
    """A recipe for any game. Steps are the agent's, summed over envs; each is 4 frames."""

    task: str = "PongNoFrameskip-v4"  # a NoFrameskip-v4 or ALE/...-v5 id
    wandb_project: str | None = "atari.benchmark"  # the wandb project to log to
    # the convolutional network; nature is Mnih et al.'s, and is far slower
    network: Literal["compact", "nature"] = "compact"
    # compact: the factors on the still and on the moving part of the frames
    gains: Annotated[tuple[float, float], needs("network", "compact")] = (0.2, 2.0)
    frames_stack: Positive[int] = 4  # frames in an observation
    # 1 gives pixels from 0 to 1, which take four times the memory
    scale_obs: Annotated[int, Needs("the value 0 or 1", lambda s: s.scale_obs in (0, 1))] = 0
    lr_final: NonNegative[float] | None = 1e-4  # the final learning rate; by default it is constant
    adam_eps: Training[Positive[float]] = 1e-4  # Adam's epsilon
    double: bool = False  # use a double-Q target
    huber: bool = True  # use the Huber loss
    # test with the weights averaged over this many updates; 0 tests the latest weights
    average_updates: NonNegative[int] = 100
    eps_train_final: Fraction = 0.01  # epsilon from --eps-decay-steps on
    eps_decay_steps: NonNegative[int] = 100_000  # steps over which epsilon falls
    eps_test: Fraction = 0.005  # epsilon, the chance of a random action, in tests
    buffer_size: Positive[int] = 300_000  # the replay buffer's size, in transitions of 7 kB each
    beta: Fraction = 0.4  # the initial exponent of the importance weights
    beta_steps: NonNegative[int] | None = 1_000_000  # steps over which --beta rises to 1
    warmup_steps: NonNegative[int] = 3200  # random steps before learning starts
    training_num: Positive[int] = 16  # envs to train on
    # the emulator's threads, by default one per core; they change only the speed
    env_threads: Incidental[Positive[int] | None] = None
    step_per_collect: Positive[int] = 64  # steps between rounds of updates
    update_per_step: NonNegative[float] = 0.0625  # gradient updates for each env step
    step_per_epoch: Positive[int] = 50_000  # steps between tests
    overlap: bool = True  # collect on a second core while learning
    # stop once a test's mean return reaches this; by default, 20 for Pong
    stop_reward: float | None = None
    # at the end, record --buffer-size steps to this file
    save_buffer_name: Output[str | None] = None

    def make_envs(self, training_num: int | None = None) -> tuple[Any, Any, Any]:
        """What `make_atari_env` gives: a single env, the training envs and the test envs."""
        options = dict(env_threads=self.env_threads, **self._frames())
        count = training_num or self.training_num
        return make_atari_env(self.task, self.seed, count, self.test_num, **options)

    def make_env(self, **options: Any) -> gym.Env[Any, Any]:
        """One env that plays whole games for raw scores. `options` are for `wrap_deepmind`."""
        return wrap_deepmind(
            self.task, episode_life=False, clip_rewards=False, **self._frames(), **options
        )

    def layout(self) -> dict[str, Any]:
        """The options with which a buffer keeps each frame once."""
        return dict(stack_num=self.frames_stack, ignore_obs_next=True, save_only_last_obs=True)

    def pixels(self) -> dict[str, Any]:
        """The keywords that tell a compact network how to read frames."""
        return dict(white=1.0 if self.scale_obs else 255.0, gains=self.gains)

    def trainer_options(self, threshold: float | None = None) -> dict[str, Any]:
        """Pong's goal is 20. Other games have none of their own."""
        return super().trainer_options(20 if "Pong" in self.task else threshold)

    def _frames(self) -> dict[str, Any]:
        return {"frame_stack": self.frames_stack, "scale": bool(self.scale_obs)}
