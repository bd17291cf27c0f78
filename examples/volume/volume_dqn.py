"""Train DQN with 3-D convolutions on volumes: python examples/volume/volume_dqn.py"""

from dataclasses import dataclass
from typing import Literal

import gymnasium as gym
import torch

from mylib.core import UsageError
from mylib.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.net.volume import VolumeDQN, save_pack
from mylib.policy import BasePolicy, DQNPolicy
from mylib.run import DQNSettings, Fraction, GymSettings, NonNegative, Positive, Run, parse_settings
from mylib.trainer import OffpolicyTrainer


@dataclass(frozen=True)
class Settings(DQNSettings, GymSettings):
    """DQN on a task whose observations are (C, D, H, W). Steps are summed over envs."""

    task: str = "mylib/Volume-v0"  # a gymnasium id, or module:Id for an env of your own
    test_num: Positive[int] = 20  # episodes in a test
    channels: tuple[Positive[int], ...] = (32, 64, 64)  # the output channels of each convolution
    kernels: tuple[Positive[int], ...] = (8, 4, 3)  # the kernel size of each convolution
    strides: tuple[Positive[int], ...] = (4, 2, 1)  # the stride of each convolution
    # what follows the convolutions; moments keeps only where each channel is active
    pooling: Literal["none", "moments"] = "none"
    hidden_sizes: tuple[Positive[int], ...] = (512,)  # widths of the layers after the convolutions
    white: Positive[float] = 255.0  # voxels are divided by this
    lr: NonNegative[float] = 2.5e-4  # Adam's learning rate
    n_step: Positive[int] = 3  # the number of steps in an n-step return
    huber: bool = True  # use the Huber loss
    target_update_freq: NonNegative[int] = 500  # updates between copies to the target network
    eps_train_final: Fraction = 0.1  # epsilon from --eps-decay-steps on
    eps_decay_steps: NonNegative[int] = 100_000  # steps over which epsilon falls
    # the replay buffer's size, in transitions of 47 kB for 36 × 36 × 36 bytes
    buffer_size: Positive[int] = 20_000
    # use prioritised replay, which samples transitions with large errors more often
    prioritized: bool = True
    alpha: NonNegative[float] = 0.6  # the exponent of the priorities
    beta: Fraction = 0.4  # the exponent of the importance weights
    warmup_steps: NonNegative[int] = 4000  # random steps before learning starts
    batch_size: Positive[int] = 32  # transitions per update
    training_num: Positive[int] = 16  # envs to train on
    step_per_collect: Positive[int] = 32  # steps between rounds of updates
    update_per_step: NonNegative[float] = 0.125  # gradient updates for each env step
    step_per_epoch: Positive[int] = 8000  # steps between tests, and between checkpoints
    overlap: bool = True  # collect on a second core while learning


# fmt: off
BLOCKS = dict(
    channels=(16,), kernels=(4,), strides=(4,), pooling="moments", hidden_sizes=(128, 128),
    lr=1e-3, gamma=0.9, n_step=5, target_update_freq=50, buffer_size=50_000, batch_size=64,
    update_per_step=0.0625, test_num=100, stop_reward=0.95, threads=1,
)
# DQN's first Atari settings. Their buffer of 1,000,000 rows would take 47 GB.
REFERENCE = dict(
    white=1.0, n_step=1, double=False, target_update_freq=10_000, eps_decay_steps=1_000_000,
    buffer_size=100_000, warmup_steps=50_000, training_num=4, step_per_collect=4,
    update_per_step=0.25, step_per_epoch=40_000, prioritized=False,
)
# fmt: on
RECIPES = {"mylib/Volume-v0": BLOCKS}


def main(cfg: Settings) -> None:
    with Run(cfg, "dqn") as run:
        train_envs = DummyVectorEnv([cfg.make_env] * cfg.training_num)
        test_envs = DummyVectorEnv([cfg.make_env] * cfg.test_num)
        run.closes(train_envs, test_envs)
        train_envs.seed(run.seeds("train", cfg.training_num))
        test_envs.seed(run.seeds("test", cfg.test_num))

        observations, actions = train_envs.observation_space[0], train_envs.action_space[0]
        if not isinstance(actions, gym.spaces.Discrete):
            raise UsageError(f"This script needs a task with Discrete actions, not {actions}.")
        volumes = observations["obs"] if cfg.mask_key else observations
        net = VolumeDQN(
            volumes.shape or (),
            int(actions.n),
            device=cfg.device,
            channels=cfg.channels,
            kernels=cfg.kernels,
            strides=cfg.strides,
            hidden_sizes=cfg.hidden_sizes,
            white=cfg.white,
            pooling=cfg.pooling,
        ).to(cfg.device)
        optim = torch.optim.Adam(net.parameters(), lr=cfg.lr, fused=True)
        policy = DQNPolicy(net, optim, action_space=actions, **cfg.policy_options())
        run.start(policy, cfg.make_env)

        test_collector = Collector(
            policy, test_envs, exploration_noise=True, max_episode_steps=cfg.max_test_steps
        )
        if cfg.watch:
            policy.set_eps(cfg.eps_test)
            return run.watch(test_collector)

        buffer_class = PrioritizedVectorReplayBuffer if cfg.prioritized else VectorReplayBuffer
        buffer = cfg.make_buffer(buffer_class, ignore_obs_next=True)
        train_collector = Collector(policy, train_envs, buffer, exploration_noise=True)
        cfg.warm_up(run, train_collector)

        def save_best(policy: BasePolicy) -> None:
            run.save_best(policy)
            save_pack(net.state_dict(), f"{run.directory}/best.pack")

        def save_checkpoint(epoch: int, env_step: int, gradient_step: int) -> str:
            save_pack(net.state_dict(), path := f"{run.directory}/last.pack")
            return path

        trainer = OffpolicyTrainer(
            policy,
            train_collector,
            test_collector,
            train_fn=lambda epoch, env_step: cfg.anneal(policy, buffer, env_step),
            test_fn=lambda epoch, env_step: policy.set_eps(cfg.eps_test),
            save_best_fn=save_best,
            save_checkpoint_fn=save_checkpoint,
            logger=run.logger,
            halt_fn=run.should_halt,
            **cfg.trainer_options(train_envs.spec[0].reward_threshold),
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, {"reference": REFERENCE}))
