"""Train on Atari with many workers, as Ape-X does: python examples/distributed/atari_apex.py"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch

from mylib.core import UsageError
from mylib.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.distributed import RayCollector, connect
from mylib.exploration import spread_eps
from mylib.net.atari import QRDQN, CompactQRDQN
from mylib.policy import QRDQNPolicy
from mylib.run import (
    AtariDQNSettings,
    Fraction,
    Needs,
    NonNegative,
    Positive,
    Role,
    Run,
    Training,
    parse_settings,
)
from mylib.trainer import OffpolicyTrainer

WORKERS = Needs("several --workers", lambda cfg: cfg.workers > 1)


@dataclass(frozen=True)
class Settings(AtariDQNSettings):
    """Prioritised QR-DQN, fed by Ray's workers. Steps are summed over all of their envs."""

    # HOST:PORT or auto, to join a cluster; by default, Ray starts on this machine
    ray_address: Annotated[Training[str | None], Role.CALL] = None
    # the number of workers, which share the --training-num envs
    workers: Training[Positive[int]] = 2
    threads: Positive[int] | None = 1  # the learner's threads; it shares its cores with the workers
    env_threads: Positive[int] = 1  # the emulator's threads in each worker
    # the first worker's epsilon, once the shared one has fallen below it
    eps_highest: Training[Fraction] = 0.4
    # the last worker's epsilon is --eps-highest to the power of 1 + this
    eps_power: Annotated[Training[NonNegative[float]], WORKERS] = 7.0
    eps_train_final: Fraction = 0.0  # the least epsilon of any worker
    # batches of --step-per-collect that a worker may play ahead
    queue_size: Training[Positive[int]] = 2
    sync_steps: Training[NonNegative[int]] = 256  # steps between broadcasts of the weights
    # later batches that may overtake a slow worker's; with 0, a run repeats from its seed
    max_lag: Training[NonNegative[int] | None] = None
    num_quantiles: Positive[int] = 32  # the number of quantiles for each action
    # use prioritised replay, which samples transitions with large errors more often
    prioritized: bool = True
    overlap: bool = False  # must stay off, as the workers play while the learner learns


# fmt: off
# Long returns are biased by random actions, so the workers take few.
PONG = dict(
    n_step=8, lr_final=2e-4, lr_decay_start=130_000, lr_decay_end=300_000, eps_decay_steps=35_000,
    step_per_epoch=16_000, test_from_reward=10.0, confirm_episodes=10, gains=(1.0, 1.0),
    eps_test=0.001, buffer_size=100_000, eps_highest=0.02, eps_power=0.5, stop_reward=19.0,
)
# The learning settings of Horgan et al. 2018, on 8 workers in place of 360.
REFERENCE = dict(
    network="nature", threads=None, workers=8, training_num=8, n_step=3, double=True,
    batch_size=512, lr=6.25e-5, lr_final=None, target_update_freq=2500, average_updates=0,
    alpha=0.6, beta_steps=None, eps_decay_steps=0, warmup_steps=50_000, buffer_size=2_000_000,
    step_per_collect=50, update_per_step=0.0015, sync_steps=3200,
)
# fmt: on
RECIPES = {"PongNoFrameskip-v4": PONG}


def main(cfg: Settings) -> None:
    with Run(cfg, "apex") as run:
        if cfg.training_num % cfg.workers:
            raise UsageError(f"{cfg.workers} workers cannot share {cfg.training_num} envs equally.")
        run.records_buffer(cfg.save_buffer_name, cfg.buffer_size, **cfg.layout())
        env, unused, test_envs = cfg.make_envs()
        run.closes(env, unused, test_envs)
        if not cfg.watch:
            connect(cfg.ray_address)

        (c, h, w), actions = env.observation_space.shape, env.action_space.n
        net: torch.nn.Module
        if cfg.network == "nature":
            net = QRDQN(c, h, w, actions, cfg.num_quantiles, device=cfg.device)
        else:
            net = CompactQRDQN(c, h, w, actions, cfg.num_quantiles, cfg.device, **cfg.pixels())
            net.set_background(test_envs.reset()[0])
        net.to(cfg.device)
        optim = torch.optim.Adam(net.parameters(), lr=cfg.lr, eps=cfg.adam_eps, fused=True)
        policy = QRDQNPolicy(
            net,
            optim,
            num_quantiles=cfg.num_quantiles,
            bonus=cfg.make_bonus(env.observation_space, env.action_space, newest=1),
            **cfg.policy_options(),
        ).to(cfg.device)
        run.start(policy, cfg.make_env)

        test_collector = Collector(
            policy, test_envs, exploration_noise=True, max_episode_steps=cfg.max_test_steps
        )
        if cfg.watch:
            policy.set_eps(cfg.eps_test)
            return run.watch(test_collector)

        def envs_fn() -> Any:  # each worker calls this
            return cfg.make_envs(cfg.training_num // cfg.workers)[1]

        buffer_class = PrioritizedVectorReplayBuffer if cfg.prioritized else VectorReplayBuffer
        buffer = cfg.make_buffer(buffer_class, **cfg.layout())
        train_collector = RayCollector(
            policy,
            envs_fn,
            buffer,
            cfg.workers,
            exploration_noise=True,
            batch_steps=cfg.step_per_collect,
            queue_size=cfg.queue_size,
            sync_steps=cfg.sync_steps,
            max_lag=cfg.max_lag,
        )
        run.closes(train_collector)
        cfg.warm_up(run, train_collector)

        ladder = spread_eps(cfg.workers, cfg.eps_highest, cfg.eps_power)

        def train_fn(epoch: int, env_step: int) -> None:
            cfg.anneal(policy, buffer, env_step)
            train_collector.eps = np.maximum(ladder, policy.eps)

        trainer = OffpolicyTrainer(
            policy,
            train_collector,
            test_collector,
            train_fn=train_fn,
            test_fn=lambda epoch, env_step: policy.set_eps(cfg.eps_test),
            save_best_fn=run.save_best,
            logger=run.logger,
            halt_fn=run.should_halt,
            **cfg.trainer_options(),
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, {"reference": REFERENCE}))
