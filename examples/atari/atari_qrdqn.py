"""Train QR-DQN on an Atari game: python examples/atari/atari_qrdqn.py --task PongNoFrameskip-v4"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch

from mylib.core import LinearSchedule
from mylib.data import Collector, VectorReplayBuffer
from mylib.env import make_atari_env, wrap_deepmind
from mylib.net.atari import QRDQN, CompactQRDQN
from mylib.policy import QRDQNPolicy
from mylib.run import BonusSettings, Fraction, NonNegative, Positive, Run, parse_settings
from mylib.trainer import OffpolicyTrainer


@dataclass(frozen=True)
class Settings(BonusSettings):
    """QR-DQN on an Atari game. Steps are the agent's, summed over envs; each is 4 frames."""

    task: str = "PongNoFrameskip-v4"  # a NoFrameskip-v4 or ALE/...-v5 id
    threads: Positive[int] | None = 1  # for torch; the compact network gains little from more
    wandb_project: str | None = "atari.benchmark"  # the project to log to
    network: Literal["compact", "nature"] = "compact"  # nature is Mnih et al.'s, and far slower
    num_quantiles: Positive[int] = 32  # per action
    gains: tuple[float, float] = (0.2, 2.0)  # compact: on what is still, and on what moves
    frames_stack: Positive[int] = 4  # frames in an observation
    scale_obs: int = 0  # 1 gives pixels from 0 to 1, which take four times the memory
    lr: NonNegative[float] = 1e-3  # learning rate at first
    lr_final: NonNegative[float] | None = 1e-4  # and at the end; None keeps it constant
    lr_decay_start: NonNegative[int] = 200_000  # the step at which the rate starts to fall
    lr_decay_end: NonNegative[int] = 1_000_000  # the step at which it stops
    adam_eps: Positive[float] = 1e-4  # added to Adam's denominator
    gamma: Fraction = 0.99  # discount per step
    n_step: Positive[int] = 5  # steps of real reward in a target
    double: bool = False  # use a double-Q target
    target_update_freq: NonNegative[int] = 100  # updates between copies to the target network
    average_updates: NonNegative[int] = 100  # tests use the weights averaged over this many; or 0
    eps_train: Fraction = 1.0  # chance of a random action at first
    eps_train_final: Fraction = 0.01  # the same from --eps-decay-steps on
    eps_decay_steps: NonNegative[int] = 100_000  # steps over which it falls
    eps_test: Fraction = 0.005  # the same in tests
    buffer_size: Positive[int] = 300_000  # transitions kept, at 7 kB each
    warmup_steps: NonNegative[int] = 3200  # random steps before learning starts
    batch_size: Positive[int] = 64  # transitions per update
    training_num: Positive[int] = 16  # envs to train on
    env_threads: Positive[int] = 2  # to emulate them; this changes only the speed
    step_per_collect: Positive[int] = 64  # steps between rounds of updates
    update_per_step: NonNegative[float] = 0.0625  # updates for each step
    step_per_epoch: Positive[int] = 50_000  # steps between tests
    overlap: bool = True  # collect on a second core while learning
    stop_reward: float | None = None  # stop at this test mean; by default 20 for Pong
    test_from_reward: float | None = None  # skip tests until training games average this
    confirm_num: NonNegative[int] = 0  # games added to a test that would stop the run
    bonus_scale: NonNegative[float] | None = 0.01  # the bonus's weight
    save_buffer_name: str | None = None  # at the end, record --buffer-size steps to this file


# fmt: off
PONG = dict(
    n_step=8, lr_final=2e-4, lr_decay_start=130_000, lr_decay_end=300_000, eps_decay_steps=35_000,
    step_per_epoch=16_000, test_from_reward=8.0, confirm_num=20, gains=(1.0, 1.0),
    eps_test=0.001, buffer_size=100_000,
)
# Tianshou's published settings.
REFERENCE = dict(
    network="nature", num_quantiles=200, lr=1e-4, lr_final=None, adam_eps=1e-8, n_step=3,
    double=True, target_update_freq=500, average_updates=0, eps_train_final=0.05,
    eps_decay_steps=1_000_000, warmup_steps=320, batch_size=32, training_num=10,
    step_per_collect=10, update_per_step=0.1, step_per_epoch=100_000,
    buffer_size=100_000, threads=None,
)
# fmt: on
RECIPES = {"PongNoFrameskip-v4": PONG}


def main(cfg: Settings) -> None:
    with Run(cfg, "qrdqn") as run:
        layout = dict(stack_num=cfg.frames_stack, ignore_obs_next=True, save_only_last_obs=True)
        run.records_buffer(cfg.save_buffer_name, cfg.buffer_size, **layout)
        frames: dict = {"frame_stack": cfg.frames_stack, "scale": bool(cfg.scale_obs)}
        env, train_envs, test_envs = make_atari_env(
            cfg.task,
            cfg.seed,
            cfg.training_num,
            cfg.test_num,
            training_threads=cfg.env_threads,
            **frames,
        )
        run.closes(env, train_envs, test_envs)

        c, h, w = env.observation_space.shape
        shape = (c, h, w, env.action_space.n, cfg.num_quantiles, cfg.device)
        net: torch.nn.Module
        if cfg.network == "nature":
            net = QRDQN(*shape)
        else:
            net = CompactQRDQN(*shape, white=1.0 if cfg.scale_obs else 255.0, gains=cfg.gains)
            net.set_background(test_envs.reset()[0])
        net.to(cfg.device)
        optim = torch.optim.Adam(net.parameters(), lr=cfg.lr, eps=cfg.adam_eps, fused=True)
        policy = QRDQNPolicy(
            net,
            optim,
            cfg.gamma,
            cfg.num_quantiles,
            cfg.n_step,
            cfg.target_update_freq,
            is_double=cfg.double,
            average_updates=cfg.average_updates,
            bonus=cfg.make_bonus(env.observation_space, env.action_space, newest=1),
        ).to(cfg.device)
        run.start(policy, partial(wrap_deepmind, cfg.task, False, False, **frames))

        test_collector = Collector(
            policy, test_envs, exploration_noise=True, max_episode_steps=cfg.max_test_steps
        )
        if cfg.watch:
            policy.set_eps(cfg.eps_test)
            return run.watch(test_collector)

        buffer = VectorReplayBuffer(cfg.buffer_size, cfg.training_num, **layout)
        train_collector = Collector(policy, train_envs, buffer, exploration_noise=True)
        if cfg.warmup_steps and not run.resumes:
            train_collector.collect(n_step=cfg.warmup_steps, random=True)

        eps = LinearSchedule(cfg.eps_train, cfg.eps_train_final, cfg.eps_decay_steps)
        lr_final = cfg.lr if cfg.lr_final is None else cfg.lr_final
        lr = LinearSchedule(cfg.lr, lr_final, cfg.lr_decay_end, cfg.lr_decay_start)

        def train_fn(epoch: int, env_step: int) -> None:
            policy.set_eps(eps(env_step))
            optim.param_groups[0]["lr"] = lr(env_step)
            if env_step % 1000 < cfg.step_per_collect:
                run.logger.write("train/env_step", env_step, {"train/eps": eps(env_step)})

        threshold = 20 if "Pong" in cfg.task else env.spec.reward_threshold
        goal = threshold if cfg.stop_reward is None else cfg.stop_reward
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
            train_fn=train_fn,
            test_fn=lambda epoch, env_step: policy.set_eps(cfg.eps_test),
            stop_fn=lambda reward: cfg.early_stop and goal is not None and reward >= goal,
            save_best_fn=run.save_best,
            logger=run.logger,
            test_in_train=False,
            test_from_reward=cfg.test_from_reward if cfg.early_stop else None,
            confirm_episodes=cfg.confirm_num,
            halt_fn=run.should_halt,
            overlap=cfg.overlap,
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, {"reference": REFERENCE}))
