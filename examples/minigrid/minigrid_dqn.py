"""Train DQN on MiniGrid's pixels: python examples/minigrid/minigrid_dqn.py"""

from dataclasses import dataclass
from typing import Literal

import torch

from mylib.core import UsageError
from mylib.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.net.atari import CompactDQN
from mylib.net.common import Net
from mylib.net.encoders import make_encoder
from mylib.policy import DQNPolicy
from mylib.run import (
    BonusSettings,
    DQNSettings,
    Fraction,
    MiniGridSettings,
    NonNegative,
    Positive,
    Run,
    parse_settings,
)
from mylib.trainer import OffpolicyTrainer


@dataclass(frozen=True)
class Settings(DQNSettings, BonusSettings, MiniGridSettings):
    """Dueling double DQN on a MiniGrid or BabyAI task. Steps are summed over envs."""

    task: str = "MiniGrid-Empty-8x8-v0"  # a MiniGrid or BabyAI id
    # what the agent observes: the cells' codes or a picture, ahead of it or everywhere
    view: Literal["symbolic", "full", "partial-rgb", "full-rgb"] = "full-rgb"
    warp: bool = True  # resize pictures to 84 x 84
    layout_seed: NonNegative[int] | None = 0  # use the layout that this seed gives in every episode
    threads: Positive[int] | None = 1  # torch's threads; the compact network gains little from more
    # the network; compact needs --warp, and fitted is built for any view
    network: Literal["compact", "fitted"] = "compact"
    hidden_size: Positive[int] = 128  # the width of the layer before the Q-values
    lr: NonNegative[float] = 5e-4  # Adam's learning rate
    gamma: Fraction = 0.9  # the discount factor
    n_step: Positive[int] = 3  # the number of steps in an n-step return
    target_update_freq: NonNegative[int] = 50  # updates between copies to the target network
    eps_train_final: Fraction = 0.1  # epsilon from --eps-decay-steps on
    eps_decay_steps: NonNegative[int] = 20_000  # steps over which epsilon falls
    eps_test: Fraction = 0.01  # epsilon, the chance of a random action, in tests
    buffer_size: Positive[int] = 50_000  # the replay buffer's size, in transitions
    warmup_steps: NonNegative[int] = 4000  # random steps before learning starts
    training_num: Positive[int] = 8  # envs to train on
    step_per_collect: Positive[int] = 8  # steps between rounds of updates
    update_per_step: NonNegative[float] = 0.125  # gradient updates for each env step
    step_per_epoch: Positive[int] = 4000  # steps between tests
    stop_reward: float | None = 0.93  # stop once a test's mean return reaches this


# The convolutions, stack, discount and one-step targets of Mnih et al. 2015.
REFERENCE = dict(network="fitted", hidden_size=512, frames_stack=4, lr=1e-4, gamma=0.99, n_step=1)
RECIPES: dict = {}


def main(cfg: Settings) -> None:
    with Run(cfg, "dqn" if cfg.bonus == "none" else f"dqn-{cfg.bonus}") as run:
        train_envs = DummyVectorEnv([cfg.make_env] * cfg.training_num)
        test_envs = DummyVectorEnv([cfg.make_env] * cfg.test_num)
        run.closes(train_envs, test_envs)
        train_envs.seed(run.seeds("train", cfg.training_num))
        test_envs.seed(run.seeds("test", cfg.test_num))

        observations, actions = train_envs.observation_space[0], train_envs.action_space[0]
        net: torch.nn.Module
        if cfg.network == "fitted":
            encoder, hidden = make_encoder(observations), [cfg.hidden_size]
            net = Net(encoder, actions.n, hidden, device=cfg.device, dueling_param=({}, {}))
        elif cfg.frame_channels():
            c, h, w = observations.shape
            net = CompactDQN(c, h, w, actions.n, cfg.device, hidden_size=cfg.hidden_size)
            net.set_background(test_envs.reset()[0])
        else:
            raise UsageError("Without --warp, or with a mission, use --network fitted.")
        policy = DQNPolicy(
            net,
            torch.optim.Adam(net.to(cfg.device).parameters(), lr=cfg.lr),
            bonus=cfg.make_bonus(observations, actions, cfg.frame_channels()),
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
        buffer = cfg.make_buffer(buffer_class, ignore_obs_next=True)
        train_collector = Collector(policy, train_envs, buffer, exploration_noise=True)
        cfg.warm_up(run, train_collector)

        trainer = OffpolicyTrainer(
            policy,
            train_collector,
            test_collector,
            train_fn=lambda epoch, env_step: cfg.anneal(policy, buffer, env_step),
            test_fn=lambda epoch, env_step: policy.set_eps(cfg.eps_test),
            save_best_fn=run.save_best,
            logger=run.logger,
            halt_fn=run.should_halt,
            **cfg.trainer_options(),
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, {"reference": REFERENCE}))
