"""Train PPO on MiniGrid, with or without a bonus: python examples/minigrid/minigrid_ppo.py"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from torch import nn

from mylib.core import UsageError
from mylib.data import Collector, VectorReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.net.atari import CompactFeatures
from mylib.net.common import Net
from mylib.net.discrete import Actor, Critic, NoisyLinear
from mylib.net.encoders import make_encoder
from mylib.net.initialize import init_actor_critic
from mylib.net.memory import Memory
from mylib.policy import A2CPolicy, PPOPolicy
from mylib.run import (
    MiniGridSettings,
    NonNegative,
    OnPolicySettings,
    Positive,
    RolloutBonusSettings,
    Run,
    parse_settings,
)
from mylib.trainer import OnpolicyTrainer


@dataclass(frozen=True)
class Settings(OnPolicySettings, RolloutBonusSettings, MiniGridSettings):
    """PPO on a MiniGrid or BabyAI task. Steps are summed over envs."""

    task: str = "MiniGrid-DoorKey-5x5-v0"  # a MiniGrid or BabyAI id
    threads: Positive[int] | None = 1  # torch's threads; a small network is fastest on one
    test_num: Positive[int] = 50  # episodes in a test
    # the network; fitted is built for any view, and compact needs --warp
    network: Literal["fitted", "compact"] = "fitted"
    # the width of the shared layer; each head has a layer of half that width
    hidden_size: Positive[int] = 128
    lr: NonNegative[float] = 1e-3  # learning rate
    ent_coef: NonNegative[float] = 0.01  # the weight of the entropy bonus
    training_num: Positive[int] = 16  # envs to train on
    # passes over each rollout, which PPO's paper calls epochs
    repeat_per_collect: Positive[int] = 4
    batch_size: Positive[int] = 256  # transitions in each minibatch
    stop_reward: float | None = 0.93  # stop once a test's mean return reaches this


# fmt: off
MULTI_ROOM = dict(
    ent_coef=5e-4, bonus_width=64, truncation_is_terminal=True,
    step_per_epoch=20_480, epoch=10, test_from_reward=0.4, stop_reward=0.6,
)
# One grey frame of the whole grid, in one layout, with two value heads.
PIXELS = dict(
    task="MiniGrid-Empty-8x8-v0", view="full-rgb", warp=True, layout_seed=0, network="compact",
    bonus="rnd", bonus_discount=0.99, bonus_warmup=2, bonus_width=64, bonus_batch_size=64,
    step_per_collect=512, batch_size=128, step_per_epoch=2048, test_num=10, test_from_reward=0.85,
)
# The learning rates of Andres et al. 2022 for counts, on this script's network.
REFERENCE = dict(
    lr=1e-4, ent_coef=5e-4, norm_adv=False, truncation_is_terminal=True, hidden_size=256,
)
# fmt: on
RECIPES = {"MiniGrid-MultiRoom-N4-S5-v1": MULTI_ROOM}
PRESETS = {"pixels": PIXELS, "reference": REFERENCE}
ALGOS = {"a2c": dict(optimizer="rmsprop", step_per_collect=80, batch_size=80, repeat_per_collect=1)}


def make_networks(cfg: Settings, envs: Any, value_heads: int) -> tuple[nn.Module, nn.Module]:
    observations, actions = envs.observation_space[0], envs.action_space[0]
    linear = partial(NoisyLinear, noisy_std=cfg.noisy_std) if cfg.noisy_std else nn.Linear
    trunk: nn.Module
    if cfg.network == "compact":
        if not cfg.frame_channels():
            raise UsageError("--network compact needs --warp, and no mission.")
        c, h, w = observations.shape
        trunk = CompactFeatures(c, h, w, cfg.device, cfg.hidden_size, linear_layer=linear)
        trunk.set_background(envs.reset()[0])
    else:
        encoder = make_encoder(observations)
        trunk = Net(encoder, hidden_sizes=[cfg.hidden_size], device=cfg.device, linear_layer=linear)
    if cfg.memory_size:
        trunk = Memory(trunk, cfg.memory_size)
    hidden = [-(-cfg.hidden_size // 2)]
    actor = Actor(trunk, actions.n, hidden, softmax_output=False, device=cfg.device)
    critic = Critic(trunk, hidden, last_size=value_heads, device=cfg.device)
    init_actor_critic(actor, critic, value_gain=0.01)
    return actor, critic


def main(cfg: Settings) -> None:
    with Run(cfg, cfg.algo if cfg.bonus == "none" else f"{cfg.algo}-{cfg.bonus}") as run:
        train_envs = DummyVectorEnv([cfg.make_env] * cfg.training_num)
        test_envs = DummyVectorEnv([cfg.make_env] * cfg.test_num)
        run.closes(train_envs, test_envs)
        train_envs.seed(run.seeds("train", cfg.training_num))
        test_envs.seed(run.seeds("test", cfg.test_num))

        observations, actions = train_envs.observation_space[0], train_envs.action_space[0]
        discount = cfg.second_discount()
        actor, critic = make_networks(cfg, test_envs, value_heads=1 if discount is None else 2)
        policy = cfg.make_policy(
            actor,
            critic,
            policy_class=PPOPolicy if cfg.algo == "ppo" else A2CPolicy,
            action_space=actions,
            bonus=cfg.make_bonus(observations, actions, cfg.frame_channels()),
            bonus_discount=discount,
        )
        run.start(policy, cfg.make_env)

        test_collector = Collector(policy, test_envs, max_episode_steps=cfg.max_test_steps)
        if cfg.watch:
            return run.watch(test_collector)

        buffer = VectorReplayBuffer(cfg.rollout_rows(), cfg.training_num)
        trainer = OnpolicyTrainer(
            policy,
            Collector(policy, train_envs, buffer),
            test_collector,
            train_fn=lambda epoch, env_step: cfg.anneal(policy, env_step),
            save_best_fn=run.save_best,
            logger=run.logger,
            halt_fn=run.should_halt,
            bonus_warmup=cfg.warmup_rollouts(),
            **cfg.trainer_options(threshold=None),
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, PRESETS, algos=ALGOS))
