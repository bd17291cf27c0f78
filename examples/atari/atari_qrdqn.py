"""Train QR-DQN on an Atari game: python examples/atari/atari_qrdqn.py --task PongNoFrameskip-v4"""

from dataclasses import dataclass
from typing import Annotated

import torch

from mylib.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.net.atari import QRDQN, CompactQRDQN
from mylib.policy import QRDQNPolicy
from mylib.run import AtariDQNSettings, Positive, Run, Training, needs, parse_settings
from mylib.trainer import OffpolicyTrainer


@dataclass(frozen=True)
class Settings(AtariDQNSettings):
    """QR-DQN on an Atari game. Steps are the agent's, summed over envs; each is 4 frames."""

    num_quantiles: Positive[int] = 32  # the number of quantiles for each action
    # prioritise by the TD error of the mean, and not by the distance between the quantiles
    td_priorities: Annotated[Training[bool], needs("prioritized")] = False


# fmt: off
# Rows with large errors are drawn more often, and no importance weights undo that. A low gain on
# what is still keeps the network from learning the score's digits by heart.
BOTH_PONGS = dict(
    prioritized=True, td_priorities=True, beta=0.0, beta_steps=None, advantage_learning=0.3,
    gains=(0.05, 3.0), gamma=0.98, n_step=12, eps_decay_steps=15_000, eps_train_final=0.005,
    eps_test=0.001, lr_final=2e-4,
)
PONG = dict(
    BOTH_PONGS, update_per_step=6 / 64, lr_decay_start=60_000, lr_decay_end=160_000,
    buffer_size=100_000, step_per_epoch=12_800, test_from_reward=17.0, max_gain=21.0,
    confirm_episodes=20,
)
STICKY_PONG = dict(BOTH_PONGS, lr_decay_start=100_000, lr_decay_end=400_000, test_from_reward=10.0)
# Tianshou's published settings.
REFERENCE = dict(
    network="nature", num_quantiles=200, lr=1e-4, lr_final=None, adam_eps=1e-8, n_step=3,
    double=True, target_update_freq=500, average_updates=0, eps_train_final=0.05,
    eps_decay_steps=1_000_000, warmup_steps=320, batch_size=32, training_num=10,
    step_per_collect=10, update_per_step=0.1, step_per_epoch=100_000,
    buffer_size=100_000,
)
# fmt: on
RECIPES = {"PongNoFrameskip-v4": PONG, "ALE/Pong-v5": STICKY_PONG}


def main(cfg: Settings) -> None:
    with Run(cfg, "qrdqn") as run:
        run.records_buffer(cfg.save_buffer_name, cfg.buffer_size, **cfg.layout())
        env, train_envs, test_envs = cfg.make_envs()
        run.closes(env, train_envs, test_envs)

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
            td_priorities=cfg.td_priorities,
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

        buffer_class = PrioritizedVectorReplayBuffer if cfg.prioritized else VectorReplayBuffer
        buffer = cfg.make_buffer(buffer_class, **cfg.layout())
        train_collector = Collector(policy, train_envs, buffer, exploration_noise=True)
        cfg.warm_up(run, train_collector)

        def train_fn(epoch: int, env_step: int) -> None:
            cfg.anneal(policy, buffer, env_step)
            if env_step % 1000 < cfg.step_per_collect:
                run.logger.write("train/env_step", env_step, {"train/eps": policy.eps})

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
