"""Train SAC or another off-policy actor-critic: python examples/classic/classic_sac.py"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import gymnasium as gym
import torch
from torch import nn

from mylib.core import UsageError
from mylib.data import Collector, HERVectorReplayBuffer, VectorReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.exploration import GaussianNoise, OUNoise
from mylib.net import discrete
from mylib.net.common import EnsembleLinear, Net
from mylib.net.continuous import Actor, ActorProb, Critic
from mylib.policy import (
    BasePolicy,
    CrossQPolicy,
    DDPGPolicy,
    DiscreteSACPolicy,
    REDQPolicy,
    SACPolicy,
    TD3Policy,
    TQCPolicy,
)
from mylib.run import (
    RAW_UNITS,
    Fraction,
    HindsightSettings,
    Needs,
    NonNegative,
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

TD3, SOFT = needs("algo", "td3"), needs("algo", "sac", "redq", "tqc", "crossq")
TARGETS = Needs("another --algo than crossq", lambda cfg: cfg.algo != "crossq")
NOISE = Needs("--exploration-noise above 0", lambda cfg: cfg.exploration_noise)


@dataclass(frozen=True)
class Settings(UnitSettings, HindsightSettings):
    """For continuous actions and, with sac, discrete ones too. Steps are summed over envs."""

    task: str = "Pendulum-v1"  # a gymnasium id, or module:Id for an env of your own
    algo: Literal["sac", "td3", "ddpg", "redq", "tqc", "crossq"] = "sac"  # the algorithm
    device: str = "cpu"  # cpu, cuda or cuda:N; a small network is faster on the CPU than on a GPU
    threads: Positive[int] | None = 1  # torch's threads; a small network is fastest on one
    hidden_sizes: tuple[Positive[int], ...] = (256, 256)  # widths of each network's layers
    lr: NonNegative[float] = 3e-4  # Adam's learning rate
    n_step: Positive[int] = 1  # the number of steps in an n-step return
    # the Polyak coefficient: how far each update moves the target networks
    tau: Annotated[Training[Fraction], TARGETS, Search("log:0.002:0.05")] = 0.005
    alpha: Annotated[Training[Positive[float]], SOFT] = 1.0  # the initial entropy temperature
    # learn the temperature; the target entropy is -1 for each action axis, or half the maximum for
    # learn the temperature; the target entropy is -1 for each action axis, or half the maximum for
    # discrete actions
    auto_alpha: Annotated[bool, SOFT] = True
    # the number of critics
    ensemble_size: Annotated[Positive[int], needs("algo", "redq", "tqc")] = 2
    # tqc: the number of quantiles in each critic
    num_quantiles: Annotated[Positive[int], needs("algo", "tqc")] = 25
    # tqc: how many of each critic's highest quantiles a target drops
    dropped_quantiles: Annotated[Training[NonNegative[int]], needs("algo", "tqc")] = 2
    # the standard deviation of the action noise in training, on a scale from -1 to 1
    exploration_noise: Training[NonNegative[float]] = 0.1
    # the kind of action noise; ou is Ornstein-Uhlenbeck, correlated over about 7 steps
    noise: Annotated[Training[Literal["gaussian", "ou"]], NOISE] = "gaussian"
    # td3: the standard deviation of the target policy's smoothing noise
    policy_noise: Annotated[Training[NonNegative[float]], TD3] = 0.2
    # td3: the bound on that smoothing noise
    noise_clip: Annotated[Training[NonNegative[float]], TD3] = 0.5
    # updates of the critics for each update of the actor
    update_actor_freq: Annotated[
        Training[Positive[int]], needs("algo", "td3", "redq", "crossq")
    ] = 2
    buffer_size: Positive[int] = 1_000_000  # the replay buffer's size, in transitions
    warmup_steps: NonNegative[int] = 10_000  # random steps before learning starts
    batch_size: Positive[int] = 256  # transitions per update
    training_num: Positive[int] = 4  # envs to train on
    step_per_collect: Positive[int] = 4  # steps between rounds of updates
    update_per_step: NonNegative[float] = 1.0  # gradient updates for each env step
    step_per_epoch: Positive[int] = 10_000  # steps between tests
    # at the end, record --buffer-size steps to this file
    save_buffer_name: Output[str | None] = None
    # the share of a recording's steps that take random actions
    random_share: Annotated[Fraction, Role.INCIDENTAL, needs("save_buffer_name")] = 0.0


# fmt: off
PENDULUM = dict(
    RAW_UNITS,
    hidden_sizes=(64, 64), lr=2e-3, gamma=0.98, n_step=3, tau=0.02, alpha=0.2, buffer_size=30_000,
    warmup_steps=1000, update_per_step=0.5, step_per_epoch=2000, epoch=14, test_num=50,
    stop_reward=-170.0,  # starts vary widely, so this leaves fresh episodes a margin above -200
)
CARTPOLE = dict(
    RAW_UNITS, hidden_sizes=(64, 64), lr=2e-3, n_step=10, tau=0.02, alpha=0.1, batch_size=128,
    warmup_steps=1000, update_per_step=0.125, step_per_collect=8, step_per_epoch=2500, epoch=39,
    test_num=20, stop_reward=500.0,
)
FETCH_REACH = dict(
    hidden_sizes=(64, 64), lr=1e-3, gamma=0.95, tau=0.02, alpha=0.1, buffer_size=100_000,
    warmup_steps=1000, update_per_step=0.5, step_per_epoch=2000, epoch=14, test_num=20,
    stop_reward=-4.0, log_info="is_success:last", scale_rewards=False,
)
# RL Baselines3 Zoo's settings for Pendulum.
ZOO = dict(RAW_UNITS, lr=1e-3, warmup_steps=100, training_num=1, step_per_collect=1, epoch=2)
ZOO_TD3 = dict(
    hidden_sizes=(400, 300), gamma=0.98, buffer_size=200_000, warmup_steps=10_000, epoch=1,
)
# fmt: on
RECIPES = {"Pendulum-v1": PENDULUM, "CartPole-v1": CARTPOLE, "FetchReach-v4": FETCH_REACH}
PRESETS = {"reference": ZOO, ("reference", "td3"): ZOO_TD3, ("reference", "ddpg"): ZOO_TD3}
ALGOS = {
    "sac": dict(exploration_noise=0.0),
    "tqc": dict(exploration_noise=0.0),
    "crossq": dict(exploration_noise=0.0, update_actor_freq=3, update_per_step=1.0),
    "redq": dict(exploration_noise=0.0, ensemble_size=10, update_actor_freq=4, update_per_step=2.0),
}


def adam(cfg: Settings, *nets: nn.Module) -> torch.optim.Optimizer:
    weights = nn.ModuleList(nets).to(cfg.device).parameters()
    betas = (0.5 if cfg.algo == "crossq" else 0.9, 0.999)
    return torch.optim.Adam(weights, lr=cfg.lr, betas=betas, fused=True)


def with_optims(cfg: Settings, *nets: nn.Module) -> Any:
    """Each network followed by its optimiser, as the policies take them."""
    return [part for net in nets for part in (net, adam(cfg, net))]


def temperature(cfg: Settings, entropy: float) -> Any:
    log_alpha = torch.tensor([cfg.alpha], device=cfg.device).log().requires_grad_()
    learned = (entropy, log_alpha, torch.optim.Adam([log_alpha], lr=cfg.lr))
    return learned if cfg.auto_alpha else cfg.alpha


def make_policy(cfg: Settings, observations: Any, actions: Any) -> BasePolicy:
    def mlp(**options: Any) -> Net:
        encoder = cfg.make_encoder(observations)
        return Net(encoder, hidden_sizes=cfg.hidden_sizes, device=cfg.device, **options)

    def critic(**options: Any) -> Critic:
        return Critic(mlp(action_shape=actions.shape, concat=True, **options), device=cfg.device)

    shared: dict = dict(gamma=cfg.gamma, estimation_step=cfg.n_step)
    shared |= dict(action_space=actions, scale_rewards=cfg.scale_rewards)
    shared |= {} if cfg.algo == "crossq" else dict(tau=cfg.tau)
    if isinstance(actions, gym.spaces.Discrete) and cfg.algo == "sac":
        cfg.refuse("exploration_noise", needs="continuous actions")
        count = int(actions.n)
        critics = [discrete.Critic(mlp(), last_size=count, device=cfg.device) for _ in range(2)]
        parts = with_optims(cfg, mlp(action_shape=count), *critics)
        shared["alpha"] = temperature(cfg, math.log(count) / 2)
        return DiscreteSACPolicy(*parts, **shared)
    if not isinstance(actions, gym.spaces.Box):
        raise UsageError(
            f"This script needs a task with Box actions, not {actions}: see classic_dqn.py."
        )

    sigma = cfg.exploration_noise
    noise = OUNoise(sigma=sigma, dt=1.0) if cfg.noise == "ou" else GaussianNoise(sigma=sigma)
    shared["exploration_noise"] = noise
    if cfg.algo in ("ddpg", "td3"):
        parts = with_optims(cfg, Actor(mlp(), actions.shape, device=cfg.device), critic())
        if cfg.algo == "ddpg":
            return DDPGPolicy(*parts, **shared)
        shared |= dict(policy_noise=cfg.policy_noise, noise_clip=cfg.noise_clip)
        shared["update_actor_freq"] = cfg.update_actor_freq
        return TD3Policy(*parts, *with_optims(cfg, critic()), **shared)

    gaussian: dict = dict(device=cfg.device, unbounded=True, conditioned_sigma=True)
    parts = with_optims(cfg, ActorProb(mlp(), actions.shape, **gaussian))
    shared["alpha"] = temperature(cfg, -actions.low.size)
    if cfg.algo == "sac":
        return SACPolicy(*parts, *with_optims(cfg, critic(), critic()), **shared)
    if cfg.algo == "crossq":
        twins = [critic(norm_layer=nn.BatchNorm1d) for _ in range(2)]
        parts += [*twins, adam(cfg, *twins)]
        shared["actor_delay"] = cfg.update_actor_freq
        return CrossQPolicy(*parts, **shared)
    linear = partial(EnsembleLinear, cfg.ensemble_size)
    trunk = mlp(action_shape=actions.shape, concat=True, linear_layer=linear)
    head: dict = dict(device=cfg.device, linear_layer=linear, flatten_input=False)
    head["last_size"] = cfg.num_quantiles if cfg.algo == "tqc" else 1
    parts += with_optims(cfg, Critic(trunk, **head))
    if cfg.algo == "tqc":
        shared["dropped_per_critic"] = cfg.dropped_quantiles
        return TQCPolicy(*parts, **shared)
    shared |= dict(ensemble_size=cfg.ensemble_size, subset_size=min(2, cfg.ensemble_size))
    shared["actor_delay"] = cfg.update_actor_freq
    return REDQPolicy(*parts, **shared)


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

        buffer = (
            cfg.make_hindsight_buffer(HERVectorReplayBuffer, train_envs)
            if cfg.her
            else VectorReplayBuffer(cfg.buffer_size, cfg.training_num)
        )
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
