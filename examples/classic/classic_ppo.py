"""Train PPO or a relative on any gymnasium task: python examples/classic/classic_ppo.py"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import gymnasium as gym
from torch import nn
from torch.optim import Adam

from mylib.core import UsageError
from mylib.data import Collector, Origin, VectorReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.env.normalize import standardized_leaves
from mylib.net import continuous
from mylib.net.common import Net
from mylib.net.continuous import ActorProb
from mylib.net.discrete import Actor, Critic, NoisyLinear
from mylib.net.encoders import Standardize, make_encoder
from mylib.net.initialize import init_actor_critic
from mylib.net.masks import features_of
from mylib.net.memory import Memory
from mylib.policy import A2CPolicy, GAILPolicy, NPGPolicy, PPOPolicy, TRPOPolicy
from mylib.run import (
    GymSettings,
    NonNegative,
    OnPolicySettings,
    Positive,
    RolloutBonusSettings,
    Run,
    Search,
    Training,
    load_expert,
    needs,
    parse_settings,
)
from mylib.trainer import OnpolicyTrainer


@dataclass(frozen=True)
class Settings(OnPolicySettings, RolloutBonusSettings, GymSettings):
    """For discrete, multi-discrete or continuous actions. Steps are summed over envs."""

    task: str = "CartPole-v1"  # a gymnasium id, or module:Id for an env of your own
    # npg and trpo step along the natural gradient; gail is ppo that imitates an --expert
    algo: Literal["ppo", "a2c", "npg", "trpo", "gail"] = "ppo"  # type: ignore[assignment]
    device: str = "cpu"  # cpu, cuda or cuda:N; a small network is faster on the CPU than on a GPU
    threads: Positive[int] | None = 1  # torch's threads; a small network is fastest on one
    test_num: Positive[int] = 20  # episodes in a test
    greedy_test: bool = True  # take the likeliest action in tests, and not a sampled one
    hidden_sizes: tuple[Positive[int], ...] = (64, 64)  # widths of each network's layers
    activation: Literal["tanh", "relu"] = "tanh"  # the activation of the hidden layers
    # steps in a rollout
    step_per_collect: Annotated[Positive[int], Search("256,512,1024,2048")] = 2048
    log_std: Training[float] = 0.0  # the initial log standard deviation of continuous actions
    # standardise observations by running statistics, except discrete parts and masks
    norm_obs: bool = True
    scale_rewards: bool = True  # divide rewards by the standard deviation of the discounted return
    # npg: the size of the actor's step
    actor_step_size: Annotated[Training[Positive[float]], needs("algo", "npg")] = 0.5
    # trpo: the largest KL divergence of a step
    max_kl: Annotated[Training[Positive[float]], needs("algo", "trpo")] = 0.01
    # npg, trpo: steps of the critic for each step of the actor
    optim_critic_iters: Annotated[Training[Positive[int]], needs("algo", "npg", "trpo")] = 20
    # gail: a buffer file of the expert's episodes
    expert: Annotated[Training[str], needs("algo", "gail")] = ""
    # gail: the discriminator's learning rate
    disc_lr: Annotated[Training[NonNegative[float]], needs("algo", "gail")] = 1e-3
    # gail: the discriminator's updates for each rollout
    disc_update_num: Annotated[Training[Positive[int]], needs("algo", "gail")] = 4


# fmt: off
CARTPOLE = dict(
    step_per_collect=256, batch_size=256, repeat_per_collect=20, gamma=0.98, gae_lambda=0.8,
    lr=1e-3, lr_decay=True, clip_decay=True, norm_obs=False, scale_rewards=False,
    step_per_epoch=5120, epoch=19, stop_reward=500.0,
)
NO_VELOCITY = dict(
    CARTPOLE, memory_size=64, hidden_sizes=(64,), norm_obs=True, scale_rewards=True,
    repeat_per_collect=10, epoch=40,
)
PENDULUM = dict(
    gamma=0.9, lr=1e-3, batch_size=128, lr_decay=True, epoch=29, test_num=50, stop_reward=-160.0,
)
HOPPER = dict(
    batch_size=128, lr=5e-4, lr_decay=True, vf_coef=0.25, log_std=-0.5, step_per_epoch=20_480,
    epoch=48, test_num=10, test_from_reward=1500.0, stop_reward=2500.0,
)
MAZE = dict(
    training_num=32, step_per_collect=2048, batch_size=512, repeat_per_collect=4, lr=2e-3,
    ent_coef=0.1, norm_obs=False, scale_rewards=False, greedy_test=False, bonus_discount=0.99,
    bonus_width=64, bonus_lr=2e-3, vae_kl_weight=0.001, step_per_epoch=20_480, epoch=40,
    test_num=20, stop_reward=0.95,
)
A2C = dict(
    optimizer="rmsprop", lr=7e-4, gamma=0.99, gae_lambda=1.0, step_per_collect=40, batch_size=40,
    repeat_per_collect=1, lr_decay=False, epoch=100,
)
NATURAL = dict(
    step_per_collect=2048, batch_size=2048, repeat_per_collect=1, lr=3e-3, lr_decay=False,
    vf_coef=1.0, max_grad_norm=None,
)
# Stable-Baselines3's defaults.
REFERENCE = dict(training_num=1, norm_obs=False, scale_rewards=False)
WIDE = dict(
    hidden_sizes=(512, 512), activation="relu", max_grad_norm=5.0, clip_apart=True, batch_size=32,
    ent_coef=0.01, vf_coef=1.0, stop_count=10,
)
# fmt: on
RECIPES = {
    "CartPole-v1": CARTPOLE,
    "mylib/CartPoleNoVelocity-v0": NO_VELOCITY,
    "Pendulum-v1": PENDULUM,
    ("Pendulum-v1", "gail"): dict(gamma=0.95),
    "Hopper-v5": HOPPER,
    "mylib/Maze-v0": MAZE,
    # Convolutions on so small a picture take far longer, and have nothing to generalise.
    "mylib/PixelMaze-v0": dict(MAZE, wrappers=("FlattenObservation",), bonus_width=128, epoch=20),
}
PRESETS = {"reference": REFERENCE, "wide": WIDE}
ALGOS = {"a2c": A2C, "npg": NATURAL, "trpo": NATURAL}
CLASSES: dict = dict(ppo=PPOPolicy, a2c=A2CPolicy, npg=NPGPolicy, trpo=TRPOPolicy, gail=GAILPolicy)


def make_networks(cfg: Settings, observations: Any, actions: Any) -> tuple[nn.Module, nn.Module]:
    layers: dict = dict(
        hidden_sizes=cfg.hidden_sizes,
        activation=nn.Tanh if cfg.activation == "tanh" else nn.ReLU,
        linear_layer=partial(NoisyLinear, noisy_std=cfg.noisy_std) if cfg.noisy_std else nn.Linear,
    )
    encoder = partial(make_encoder, observations, scale_bytes=not cfg.norm_obs)
    trunks: list[Any] = [Net(encoder(), **layers, device=cfg.device) for _ in "ac"]
    head: dict = dict(device=cfg.device)
    if cfg.memory_size:
        trunks = [Memory(trunks[0], cfg.memory_size)] * 2
        head["hidden_sizes"] = cfg.hidden_sizes[-1:]
    actor: nn.Module
    if isinstance(actions, gym.spaces.Box):
        actor = ActorProb(trunks[0], actions.shape, unbounded=True, **head)
        nn.init.constant_(actor.sigma_param, cfg.log_std)
    elif isinstance(actions, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        cfg.refuse("log_std", needs=f"continuous actions, not {actions}")
        choices = actions.n if isinstance(actions, gym.spaces.Discrete) else actions.nvec.sum()
        actor = Actor(trunks[0], int(choices), softmax_output=False, **head)
    else:
        raise UsageError(
            f"This script needs Discrete, MultiDiscrete or Box actions, not {actions}."
        )
    critic = Critic(trunks[1], last_size=1 if cfg.second_discount() is None else 2, **head)
    init_actor_critic(actor, critic)
    return actor, critic


def own_options(cfg: Settings, observations: Any, actions: Any) -> dict[str, Any]:
    """The keywords that only this --algo takes."""
    if cfg.algo in ("npg", "trpo"):
        step = (
            dict(max_kl=cfg.max_kl)
            if cfg.algo == "trpo"
            else dict(actor_step_size=cfg.actor_step_size)
        )
        return dict(optim_critic_iters=cfg.optim_critic_iters, **step)
    if cfg.algo != "gail":
        return {}
    encoder, expert = Standardize(make_encoder(observations)), None
    if not cfg.watch:
        expert = load_expert(cfg.expert, Origin(cfg.task, observations, actions))
        encoder.fit(features_of(expert.sample(4096)[0].obs))
    size = int(actions.n) if isinstance(actions, gym.spaces.Discrete) else actions.shape
    trunk = Net(encoder, size, cfg.hidden_sizes, concat=True, device=cfg.device)
    judge = continuous.Critic(trunk, device=cfg.device).to(cfg.device)
    own = dict(
        disc_optim=Adam(judge.parameters(), cfg.disc_lr), disc_update_num=cfg.disc_update_num
    )
    return dict(dist_fn=None, expert_buffer=expert, disc_net=judge, **own)


def main(cfg: Settings) -> None:
    with Run(cfg, cfg.algo if cfg.bonus == "none" else f"{cfg.algo}-{cfg.bonus}") as run:
        train_envs = DummyVectorEnv([cfg.make_env] * cfg.training_num)
        test_envs = DummyVectorEnv([cfg.make_env] * cfg.test_num)
        run.closes(train_envs, test_envs)
        train_envs.seed(run.seeds("train", cfg.training_num))
        test_envs.seed(run.seeds("test", cfg.test_num))

        observations, actions = train_envs.observation_space[0], train_envs.action_space[0]
        norm_obs = cfg.norm_obs and bool(standardized_leaves(observations))
        if cfg.norm_obs and not norm_obs:
            cfg.refuse("norm_obs", needs=f"a Box among the observations, not {observations}")
        actor, critic = make_networks(cfg, observations, actions)
        policy = cfg.make_policy(
            actor,
            critic,
            policy_class=CLASSES[cfg.algo],
            observation_space=observations,
            action_space=actions,
            norm_obs=norm_obs,
            bonus=cfg.make_bonus(observations, actions),
            bonus_discount=cfg.second_discount(),
            **own_options(cfg, observations, actions),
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
            **cfg.trainer_options(train_envs.spec[0].reward_threshold),
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, PRESETS, algos=ALGOS))
