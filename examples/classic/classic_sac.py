"""Train SAC, TD3 or DDPG on continuous actions: python examples/classic/classic_sac.py"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import gymnasium as gym
import torch

from mylib.core import UsageError
from mylib.data import Collector, VectorReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.exploration import GaussianNoise, OUNoise
from mylib.net.common import Net
from mylib.net.continuous import Actor, ActorProb, Critic
from mylib.policy import BasePolicy, DDPGPolicy, SACPolicy, TD3Policy
from mylib.run import (
    RAW_UNITS,
    Fraction,
    GymSettings,
    Needs,
    NonNegative,
    OffPolicySettings,
    Output,
    Positive,
    Role,
    Run,
    Search,
    Training,
    UnitSettings,
    needs,
    parse_settings,
)
from mylib.trainer import OffpolicyTrainer

TD3 = needs("algo", "td3")
NOISE = Needs("--exploration-noise above 0", lambda cfg: cfg.exploration_noise)


@dataclass(frozen=True)
class Settings(OffPolicySettings, UnitSettings, GymSettings):
    """An actor-critic on a gymnasium task with continuous actions. Steps are summed over envs."""

    task: str = "Pendulum-v1"  # a gymnasium id, or module:Id for an env of your own
    algo: Literal["sac", "td3", "ddpg"] = "sac"  # the method
    threads: Positive[int] | None = 1  # for torch; a small network is fastest on one
    hidden_sizes: tuple[Positive[int], ...] = (256, 256)  # widths of each network's layers
    lr: NonNegative[float] = 3e-4  # Adam's learning rate
    n_step: Positive[int] = 1  # steps of real reward in a target
    # the fraction of the way that an update moves the target networks
    tau: Annotated[Training[Fraction], Search("log:0.002:0.05")] = 0.005
    # sac: the temperature, at first
    alpha: Annotated[Training[Positive[float]], needs("algo", "sac")] = 1.0
    # sac: learn it, so that each action axis has an entropy of -1
    auto_alpha: Annotated[bool, needs("algo", "sac")] = True
    # the deviation of the noise in training, where actions run from -1 to 1
    exploration_noise: Training[NonNegative[float]] = 0.1
    # ou drifts, over about 7 steps
    noise: Annotated[Training[Literal["gaussian", "ou"]], NOISE] = "gaussian"
    # td3: the deviation of the noise on a target's action
    policy_noise: Annotated[Training[NonNegative[float]], TD3] = 0.2
    noise_clip: Annotated[Training[NonNegative[float]], TD3] = 0.5  # td3: its bound
    # td3: updates between those of the actor
    update_actor_freq: Annotated[Training[Positive[int]], TD3] = 2
    buffer_size: Positive[int] = 1_000_000  # transitions kept
    warmup_steps: NonNegative[int] = 10_000  # random steps before learning starts
    batch_size: Positive[int] = 256  # transitions per update
    training_num: Positive[int] = 4  # envs to train on
    step_per_collect: Positive[int] = 4  # steps between rounds of updates
    update_per_step: NonNegative[float] = 1.0  # updates for each step
    step_per_epoch: Positive[int] = 10_000  # steps between tests
    # at the end, record --buffer-size steps to this file
    save_buffer_name: Output[str | None] = None
    # the share of those steps that take random actions
    random_share: Annotated[Fraction, Role.INCIDENTAL, needs("save_buffer_name")] = 0.0


# fmt: off
PENDULUM = dict(
    RAW_UNITS,
    hidden_sizes=(64, 64), lr=2e-3, gamma=0.98, n_step=3, tau=0.02, alpha=0.2, buffer_size=30_000,
    warmup_steps=1000, update_per_step=0.5, step_per_epoch=2000, epoch=14, test_num=50,
    stop_reward=-170.0,  # starts vary widely, so this leaves fresh episodes a margin above -200
)
# RL Baselines3 Zoo's settings for Pendulum.
ZOO = dict(RAW_UNITS, lr=1e-3, warmup_steps=100, training_num=1, step_per_collect=1, epoch=2)
ZOO_TD3 = dict(
    hidden_sizes=(400, 300), gamma=0.98, buffer_size=200_000, warmup_steps=10_000, epoch=1,
)
# fmt: on
RECIPES = {"Pendulum-v1": PENDULUM}
PRESETS = {"reference": ZOO, ("reference", "td3"): ZOO_TD3, ("reference", "ddpg"): ZOO_TD3}
ALGOS = {"sac": dict(exploration_noise=0.0)}


def make_policy(cfg: Settings, observations: Any, actions: Any) -> BasePolicy:
    if not isinstance(actions, gym.spaces.Box):
        raise UsageError(f"This needs a task with Box actions, not {actions}: see classic_dqn.py.")

    def mlp(**options: Any) -> Net:
        encoder = cfg.make_encoder(observations)
        return Net(encoder, hidden_sizes=cfg.hidden_sizes, device=cfg.device, **options)

    def adam(net: torch.nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam(net.to(cfg.device).parameters(), lr=cfg.lr, fused=True)

    def make_critic() -> Critic:
        return Critic(mlp(action_shape=actions.shape, concat=True), device=cfg.device)

    sigma = cfg.exploration_noise
    noise = OUNoise(sigma=sigma, dt=1.0) if cfg.noise == "ou" else GaussianNoise(sigma=sigma)
    shared: dict = dict(tau=cfg.tau, gamma=cfg.gamma, estimation_step=cfg.n_step)
    shared |= dict(exploration_noise=noise, action_space=actions, scale_rewards=cfg.scale_rewards)
    actor: torch.nn.Module
    if cfg.algo == "sac":
        gaussian: dict = dict(unbounded=True, conditioned_sigma=True)
        actor = ActorProb(mlp(), actions.shape, device=cfg.device, **gaussian)
    else:
        actor = Actor(mlp(), actions.shape, device=cfg.device)
    shared |= dict(actor=actor, actor_optim=adam(actor))
    if cfg.algo == "ddpg":
        critic = make_critic()
        return DDPGPolicy(critic=critic, critic_optim=adam(critic), **shared)
    one, two = make_critic(), make_critic()
    shared |= dict(critic1=one, critic1_optim=adam(one), critic2=two, critic2_optim=adam(two))
    if cfg.algo == "td3":
        shared |= dict(policy_noise=cfg.policy_noise, noise_clip=cfg.noise_clip)
        return TD3Policy(update_actor_freq=cfg.update_actor_freq, **shared)
    log_alpha = torch.tensor([cfg.alpha], device=cfg.device).log().requires_grad_()
    learned = (-actions.low.size, log_alpha, torch.optim.Adam([log_alpha], lr=cfg.lr))
    return SACPolicy(alpha=learned if cfg.auto_alpha else cfg.alpha, **shared)


def main(cfg: Settings) -> None:
    with Run(cfg, cfg.algo) as run:
        run.records_buffer(cfg.save_buffer_name, cfg.buffer_size, cfg.random_share)
        train_envs = DummyVectorEnv([cfg.make_env] * cfg.training_num)
        test_envs = DummyVectorEnv([cfg.make_env] * cfg.test_num)
        run.closes(train_envs, test_envs)
        train_envs.seed(run.seeds("train", cfg.training_num))
        test_envs.seed(run.seeds("test", cfg.test_num))

        policy = make_policy(cfg, train_envs.observation_space[0], train_envs.action_space[0])
        run.start(policy, cfg.make_env)

        test_collector = Collector(policy, test_envs, max_episode_steps=cfg.max_test_steps)
        if cfg.watch:
            return run.watch(test_collector)

        buffer = VectorReplayBuffer(cfg.buffer_size, cfg.training_num)
        train_collector = Collector(policy, train_envs, buffer, exploration_noise=True)
        cfg.warm_up(run, train_collector)

        trainer = OffpolicyTrainer(
            policy,
            train_collector,
            test_collector,
            save_best_fn=run.save_best,
            logger=run.logger,
            halt_fn=run.should_halt,
            **cfg.trainer_options(train_envs.spec[0].reward_threshold),
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, PRESETS, algos=ALGOS))
