"""Train PPO on Atari or another game's pixels: python examples/atari/atari_ppo.py"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import gymnasium as gym
from torch import nn

from mylib import env as games
from mylib.core import UsageError
from mylib.data import Collector, VectorReplayBuffer
from mylib.net.atari import CompactFeatures
from mylib.net.common import Net
from mylib.net.discrete import Actor, Critic, NoisyLinear
from mylib.net.encoders import make_encoder
from mylib.net.initialize import init_actor_critic
from mylib.net.memory import Memory
from mylib.policy import A2CPolicy, PPOPolicy
from mylib.run import (
    Needs,
    NonNegative,
    OnPolicySettings,
    Positive,
    Role,
    RolloutBonusSettings,
    Run,
    needs,
    parse_settings,
)
from mylib.trainer import OnpolicyTrainer

ATARI = Needs("an Atari game", lambda cfg: games.is_atari(cfg.task))
OTHER_GAME = Needs("a game that is not Atari's", lambda cfg: not games.is_atari(cfg.task))


@dataclass(frozen=True)
class Settings(OnPolicySettings, RolloutBonusSettings):
    """PPO on a game. Steps are the agent's, summed over envs; on Atari each is 4 frames."""

    task: str = "PongNoFrameskip-v4"  # an Atari id, or that of any game with discrete actions
    wandb_project: str | None = "atari.benchmark"  # the wandb project to log to
    # the convolutional network; nature is Mnih et al.'s, and is far slower
    network: Literal["compact", "nature"] = "compact"
    # compact: the factors on the still and on the moving part of the frames
    gains: Annotated[tuple[float, float], needs("network", "compact")] = (0.2, 2.0)
    frames_stack: Positive[int] = 4  # frames in an observation
    frame_size: Positive[int] = 84  # pixels to a frame's side
    # not for Atari: the number of times that each action is repeated
    action_repeat: Annotated[Positive[int] | None, OTHER_GAME] = None
    # not for Atari: the most agent steps in an episode
    max_steps: Annotated[Positive[int], OTHER_GAME] = 1000
    lr: NonNegative[float] = 1e-3  # learning rate
    ent_coef: NonNegative[float] = 0.01  # the weight of the entropy bonus
    training_num: Positive[int] = 16  # envs to train on
    # Atari: the emulator's threads, by default one per core; they change only the speed
    env_threads: Annotated[Positive[int] | None, Role.INCIDENTAL, ATARI] = None
    step_per_collect: Positive[int] = 1024  # steps in a rollout
    # passes over each rollout, which PPO's paper calls epochs
    repeat_per_collect: Positive[int] = 4
    batch_size: Positive[int] = 128  # transitions in each minibatch
    step_per_epoch: Positive[int] = 51_200  # steps between tests


# fmt: off
PONG = dict(
    gains=(1.0, 1.0), gae_lambda=0.9, lr_decay=True, step_per_epoch=20_480, epoch=146,
    test_from_reward=2.0, stop_reward=20.0,
)
# RL Baselines3 Zoo's settings, for 10,000,000 steps.
REFERENCE = dict(
    network="nature", training_num=8, batch_size=256, lr=2.5e-4, lr_decay=True,
    eps_clip=0.1, clip_decay=True, step_per_epoch=100_000,
)
# Small frames, long rollouts, and a learning rate each for the actor, the critic and the bonus.
ICM = dict(
    bonus="icm", network="nature", frame_size=64, training_num=8, lr=2.5e-4,
    critic_lr=5e-4, bonus_lr=1e-3, step_per_collect=2000, batch_size=250, step_per_epoch=20_000,
    bonus_scale=0.01, bonus_normalize="none",
)
# Burda et al.'s settings, on a quarter of their envs.
RND = dict(
    bonus="rnd", network="nature", training_num=32, step_per_collect=4096,
    batch_size=1024, lr=1e-4, eps_clip=0.1, ent_coef=0.001, gamma=0.999, bonus_discount=0.99,
    bonus_scale=1.0, bonus_normalize="return", bonus_warmup=50, norm_adv=False,
)
# fmt: on
RECIPES = {"PongNoFrameskip-v4": PONG}
PRESETS = {"reference": REFERENCE, "icm": ICM, "rnd": RND}
ALGOS = {"a2c": dict(optimizer="rmsprop", step_per_collect=80, batch_size=80, repeat_per_collect=1)}


def make_envs(cfg: Settings) -> tuple[Any, Any, Any]:
    """A function that makes one test env, then the training envs and the test envs."""
    if games.is_atari(cfg.task):
        frames: dict = dict(frame_stack=cfg.frames_stack, frame_size=cfg.frame_size)
        env, train_envs, test_envs = games.make_atari_env(
            cfg.task,
            cfg.seed,
            cfg.training_num,
            cfg.test_num,
            env_threads=cfg.env_threads,
            **frames,
        )
        env.close()
        whole_games = partial(games.wrap_deepmind, cfg.task, episode_life=False, clip_rewards=False)
        return partial(whole_games, **frames), train_envs, test_envs

    def one(**options: Any) -> gym.Env:
        env = games.make_game_env(
            cfg.task, None, cfg.max_steps, repeat=cfg.action_repeat, **options
        )
        return games.WarpFrames(env, cfg.frame_size, stack=cfg.frames_stack)

    clipped = games.DummyVectorEnv([lambda: games.ClipRewards(one())] * cfg.training_num)
    return one, clipped, games.DummyVectorEnv([one] * cfg.test_num)


def make_networks(cfg: Settings, envs: Any, value_heads: int) -> tuple[nn.Module, nn.Module]:
    frames, actions = envs.observation_space[0], envs.action_space[0]
    if not isinstance(actions, gym.spaces.Discrete):
        raise UsageError(f"This script needs a game with Discrete actions, not {actions}.")
    linear = partial(NoisyLinear, noisy_std=cfg.noisy_std) if cfg.noisy_std else nn.Linear
    trunk: nn.Module
    if cfg.network == "nature":
        trunk = Net(
            make_encoder(frames), hidden_sizes=[512], device=cfg.device, linear_layer=linear
        )
    else:
        c, h, w = frames.shape
        trunk = CompactFeatures(c, h, w, cfg.device, gains=cfg.gains, linear_layer=linear)
        trunk.set_background(envs.reset()[0])
    if cfg.memory_size:
        trunk = Memory(trunk, cfg.memory_size)
    actor = Actor(trunk, int(actions.n), softmax_output=False, device=cfg.device)
    critic = Critic(trunk, last_size=value_heads, device=cfg.device)
    init_actor_critic(actor, critic, value_gain=0.01)
    return actor, critic


def main(cfg: Settings) -> None:
    with Run(cfg, cfg.algo if cfg.bonus == "none" else f"{cfg.algo}-{cfg.bonus}") as run:
        env_fn, train_envs, test_envs = make_envs(cfg)
        run.closes(train_envs, test_envs)
        train_envs.seed(run.seeds("train", cfg.training_num))
        test_envs.seed(run.seeds("test", cfg.test_num))

        frames, actions = train_envs.observation_space[0], train_envs.action_space[0]
        discount = cfg.second_discount()
        actor, critic = make_networks(cfg, test_envs, value_heads=1 if discount is None else 2)
        policy = cfg.make_policy(
            actor,
            critic,
            policy_class=PPOPolicy if cfg.algo == "ppo" else A2CPolicy,
            action_space=actions,
            bonus=cfg.make_bonus(frames, actions, newest=1),
            bonus_discount=discount,
        )
        run.start(policy, env_fn)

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
            **cfg.trainer_options(train_envs.spec[0].reward_threshold),
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, PRESETS, algos=ALGOS))
