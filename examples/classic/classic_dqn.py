"""Train DQN on a task with discrete actions: python examples/classic/classic_dqn.py"""

from dataclasses import dataclass

import gymnasium as gym
import torch

from mylib.core import LinearSchedule
from mylib.data import Collector, VectorReplayBuffer
from mylib.env import DummyVectorEnv, make_env
from mylib.net.common import Net
from mylib.policy import DQNPolicy
from mylib.run import Fraction, GymSettings, NonNegative, Positive, Run, parse_settings
from mylib.trainer import OffpolicyTrainer


@dataclass(frozen=True)
class Settings(GymSettings):
    """DQN on a gymnasium task with discrete actions. Steps are summed over envs."""

    task: str = "CartPole-v1"  # a gymnasium id, or module:Id for an env of your own
    threads: Positive[int] | None = 1  # for torch; a small network is fastest on one
    epoch: NonNegative[int] = 50  # the most epochs to train for
    test_num: Positive[int] = 20  # episodes in a test
    hidden_sizes: tuple[Positive[int], ...] = (128, 128)  # widths of the network's layers
    dueling: bool = True  # learn the state's value and the actions' advantages apart
    lr: NonNegative[float] = 1e-3  # Adam's learning rate
    gamma: Fraction = 0.99  # discount per step
    n_step: Positive[int] = 5  # steps of real reward in a target
    target_update_freq: NonNegative[int] = 100  # updates between copies to the target network
    average_updates: NonNegative[int] = 25  # tests use the weights averaged over this many; or 0
    eps_train: Fraction = 1.0  # chance of a random action at first
    eps_train_final: Fraction = 0.05  # the same from --eps-decay-steps on
    eps_decay_steps: NonNegative[int] = 10_000  # steps over which it falls
    eps_test: Fraction = 0.0  # the same in tests
    buffer_size: Positive[int] = 100_000  # transitions kept
    warmup_steps: NonNegative[int] = 1000  # random steps before learning starts
    batch_size: Positive[int] = 128  # transitions per update
    training_num: Positive[int] = 10  # envs to train on
    step_per_collect: Positive[int] = 10  # steps between rounds of updates
    update_per_step: NonNegative[float] = 0.1  # updates for each step
    step_per_epoch: Positive[int] = 5000  # steps between tests
    stop_reward: float | None = None  # stop at this test mean; by default, the env's threshold
    save_buffer_name: str | None = None  # at the end, record --buffer-size steps to this file


# fmt: off
CARTPOLE = dict(
    hidden_sizes=(64, 64), lr=3e-3, batch_size=256, buffer_size=10_000, eps_decay_steps=5000,
    n_step=50, gamma=0.995,  # a cart that drifts off the track does so over hundreds of steps
    step_per_epoch=2500, stop_reward=500.0,  # above the threshold, so fresh episodes clear it too
)
# Tianshou's settings for its own CartPole test.
REFERENCE = dict(
    hidden_sizes=(128, 128, 128, 128), dueling=False, gamma=0.9, n_step=3, target_update_freq=320,
    average_updates=0, eps_train=0.1, eps_train_final=0.01, eps_decay_steps=50_000, eps_test=0.05,
    buffer_size=20_000, batch_size=64, step_per_epoch=10_000,
)
# fmt: on
RECIPES = {"CartPole-v1": CARTPOLE}


def main(cfg: Settings) -> None:
    with Run(cfg, "dqn") as run:
        run.records_buffer(cfg.save_buffer_name, cfg.buffer_size)

        def env_fn(**options: str) -> gym.Env:
            env = make_env(cfg.task, **{**cfg.env_options(), **options})
            return gym.wrappers.FlattenObservation(env)

        train_envs = DummyVectorEnv([env_fn] * cfg.training_num)
        test_envs = DummyVectorEnv([env_fn] * cfg.test_num)
        run.closes(train_envs, test_envs)
        train_envs.seed(run.seeds("train", cfg.training_num))
        test_envs.seed(run.seeds("test", cfg.test_num))

        observations, actions = train_envs.observation_space[0], train_envs.action_space[0]
        heads: tuple[dict, dict] | None = ({}, {}) if cfg.dueling else None
        shape = (observations.shape, gym.spaces.flatdim(actions), cfg.hidden_sizes)
        net = Net(*shape, device=cfg.device, dueling_param=heads)
        optim = torch.optim.Adam(net.to(cfg.device).parameters(), lr=cfg.lr, fused=True)
        policy = DQNPolicy(
            net,
            optim,
            cfg.gamma,
            cfg.n_step,
            cfg.target_update_freq,
            action_space=actions,
            average_updates=cfg.average_updates,
        )
        run.start(policy, env_fn)

        test_collector = Collector(
            policy, test_envs, exploration_noise=True, max_episode_steps=cfg.max_test_steps
        )
        if cfg.watch:
            policy.set_eps(cfg.eps_test)
            return run.watch(test_collector)

        buffer = VectorReplayBuffer(cfg.buffer_size, cfg.training_num)
        train_collector = Collector(policy, train_envs, buffer, exploration_noise=True)
        if cfg.warmup_steps:
            train_collector.collect(n_step=cfg.warmup_steps, random=True)

        eps = LinearSchedule(cfg.eps_train, cfg.eps_train_final, cfg.eps_decay_steps)
        goal = train_envs.spec[0].reward_threshold if cfg.stop_reward is None else cfg.stop_reward
        trainer = OffpolicyTrainer(
            policy,
            train_collector,
            test_collector,
            max_epoch=cfg.epoch,
            step_per_epoch=cfg.step_per_epoch,
            step_per_collect=cfg.step_per_collect,
            episode_per_test=cfg.test_num,
            batch_size=cfg.batch_size,
            update_per_step=cfg.update_per_step,
            train_fn=lambda epoch, env_step: policy.set_eps(eps(env_step)),
            test_fn=lambda epoch, env_step: policy.set_eps(cfg.eps_test),
            stop_fn=lambda reward: cfg.early_stop and goal is not None and reward >= goal,
            save_best_fn=run.save_best,
            logger=run.logger,
            test_in_train=False,
            halt_fn=run.should_halt,
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, {"reference": REFERENCE}))
