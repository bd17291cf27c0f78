"""Learn from a file such as classic_dqn.py and classic_sac.py can make:

python examples/offline/classic_offline.py --task CartPole-v1 --load-buffer-name expert.hdf5
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import gymnasium as gym
import torch

from mylib.core import UsageError
from mylib.data import Collector, ReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.net import continuous, discrete
from mylib.net.common import Net
from mylib.net.encoders import Standardize, make_encoder
from mylib.policy import (
    BasePolicy,
    DiscreteBCQPolicy,
    DiscreteCQLPolicy,
    DiscreteCRRPolicy,
    ImitationPolicy,
    TD3BCPolicy,
)
from mylib.run import (
    RAW_UNITS,
    Fraction,
    Goal,
    GymSettings,
    NonNegative,
    OfflineSettings,
    Positive,
    Run,
    Search,
    Training,
    UnitSettings,
    needs,
    parse_settings,
)
from mylib.trainer import OfflineTrainer


@dataclass(frozen=True)
class Settings(OfflineSettings, UnitSettings, GymSettings):
    """An offline method on a file of transitions. Tests take the greedy action."""

    algo: Literal["cql", "bcq", "crr", "bc", "td3bc"] = "cql"  # bc imitates; td3bc is continuous
    threads: Positive[int] | None = 1  # for torch; a small network is fastest on one
    epoch: NonNegative[int] = 20  # the most epochs to train for
    test_num: Positive[int] = 20  # episodes in a test
    hidden_sizes: tuple[Positive[int], ...] = (128, 128)  # widths of each network's layers
    # Adam's learning rate
    lr: Annotated[Training[NonNegative[float]], Search("log:1e-4:3e-3")] = 1e-3
    # divide rewards by their usual size
    scale_rewards: Annotated[bool, needs("algo", "cql", "bcq", "crr", "td3bc")] = True
    # discount per step
    gamma: Annotated[Training[Fraction], needs("algo", "cql", "bcq", "crr", "td3bc")] = 0.99
    # cql, bcq, td3bc: steps of real reward in a target
    n_step: Annotated[Training[Positive[int]], needs("algo", "cql", "bcq", "td3bc")] = 1
    # updates between copies to the target networks
    target_update_freq: Annotated[Training[Positive[int]], needs("algo", "cql", "bcq", "crr")] = 100
    num_quantiles: Annotated[Positive[int], needs("algo", "cql")] = 32  # cql: per action
    # cql, crr: the weight of CQL's term
    min_q_weight: Annotated[
        Training[NonNegative[float]], needs("algo", "cql", "crr"), Search("log:0.1:30")
    ] = 10.0
    # bcq: the least likelihood beside the likeliest's
    unlikely_action_threshold: Annotated[Fraction, needs("algo", "bcq"), Search("0.05:0.7")] = 0.3
    # crr: the temperature of the advantages
    beta: Annotated[Training[Positive[float]], needs("algo", "crr")] = 1.0
    # td3bc: the weight of the values beside imitation
    alpha: Annotated[Training[NonNegative[float]], needs("algo", "td3bc"), Search("log:1:100")] = (
        2.5
    )
    # td3bc: how far an update moves the target networks
    tau: Annotated[Training[Fraction], needs("algo", "td3bc")] = 0.005
    batch_size: Training[Positive[int]] = 128  # transitions per update
    update_per_epoch: Training[Positive[int]] = 500  # updates between tests
    # stop at this test mean; by default, the env's threshold
    stop_reward: Annotated[Goal, needs("task")] = None


CARTPOLE = dict(RAW_UNITS, stop_reward=500.0)  # so that fresh episodes clear the threshold
# At the paper's alpha, imitating random play holds the agent back.
PENDULUM = dict(
    hidden_sizes=(64, 64),
    gamma=0.98,
    tau=0.02,
    alpha=50.0,
    epoch=10,
    test_num=50,
    scale_rewards=False,
)
RECIPES = {"CartPole-v1": CARTPOLE, "Pendulum-v1": PENDULUM}


def continuous_policy(
    cfg: Settings, observations: Any, actions: Any, buffer: ReplayBuffer | None
) -> BasePolicy:
    if cfg.algo not in ("bc", "td3bc"):
        raise UsageError(f"These actions are from {actions}, so use --algo td3bc or bc.")
    cfg.refuse("norm_obs", needs="discrete actions, as with others it is always on")

    def mlp(**options: Any) -> Net:
        encoder = Standardize(make_encoder(observations))
        if buffer is not None and not cfg.resume_path:
            encoder.fit(buffer.sample(4096)[0].obs)
        return Net(encoder, hidden_sizes=cfg.hidden_sizes, device=cfg.device, **options)

    def adam(net: torch.nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam(net.to(cfg.device).parameters(), lr=cfg.lr, fused=True)

    actor = continuous.Actor(mlp(), actions.shape, device=cfg.device)
    if cfg.algo == "bc":
        return ImitationPolicy(actor, adam(actor), action_space=actions, action_scaling=True)
    one, two = (
        continuous.Critic(mlp(action_shape=actions.shape, concat=True), device=cfg.device)
        for _ in range(2)
    )
    own: dict = dict(critic1=one, critic1_optim=adam(one), critic2=two, critic2_optim=adam(two))
    own |= dict(tau=cfg.tau, gamma=cfg.gamma, alpha=cfg.alpha, estimation_step=cfg.n_step)
    own |= dict(action_space=actions, scale_rewards=cfg.scale_rewards)
    return TD3BCPolicy(actor, adam(actor), **own)


def discrete_policy(cfg: Settings, observations: Any, actions: Any) -> BasePolicy:
    if not isinstance(actions, gym.spaces.Discrete) or cfg.algo == "td3bc":
        raise UsageError(f"--algo {cfg.algo} cannot learn actions that are from {actions}.")
    count = int(actions.n)

    def mlp(outputs: int = 0, **options: Any) -> Net:
        encoder = cfg.make_encoder(observations)
        return Net(encoder, outputs, cfg.hidden_sizes, device=cfg.device, **options)

    net = mlp(count, num_atoms=cfg.num_quantiles if cfg.algo == "cql" else 1)
    nets = torch.nn.ModuleList([net])
    if cfg.algo == "bcq":
        nets.append(mlp(count))
    if cfg.algo == "crr":
        nets.append(discrete.Critic(mlp(), last_size=count, device=cfg.device))
    optim = torch.optim.Adam(nets.to(cfg.device).parameters(), lr=cfg.lr, fused=True)
    if cfg.algo == "bc":
        return ImitationPolicy(net, optim, action_space=actions)
    shared: dict = dict(discount_factor=cfg.gamma, target_update_freq=cfg.target_update_freq)
    shared |= dict(action_space=actions, scale_rewards=cfg.scale_rewards)
    if cfg.algo == "crr":
        own: dict = dict(beta=cfg.beta, min_q_weight=cfg.min_q_weight, deterministic_eval=True)
        return DiscreteCRRPolicy(net, nets[1], optim, **shared, **own)
    shared["estimation_step"] = cfg.n_step
    if cfg.algo == "bcq":
        own = dict(unlikely_action_threshold=cfg.unlikely_action_threshold)
        return DiscreteBCQPolicy(net, nets[1], optim, **shared, **own)
    own = dict(num_quantiles=cfg.num_quantiles, min_q_weight=cfg.min_q_weight)
    return DiscreteCQLPolicy(net, optim, **shared, **own)


def main(cfg: Settings) -> None:
    with Run(cfg, cfg.algo) as run:
        env = cfg.make_env() if cfg.task else None
        if not cfg.watch:
            buffer, held_out = run.load_buffer(env)
        source = env or buffer.origin
        observations, actions = source.observation_space, source.action_space
        if isinstance(actions, gym.spaces.Box):
            policy = continuous_policy(cfg, observations, actions, None if cfg.watch else buffer)
        else:
            policy = discrete_policy(cfg, observations, actions)
        run.start(policy.to(cfg.device), cfg.make_env)

        test_collector, goal = None, cfg.stop_reward
        if env is not None:
            test_envs = DummyVectorEnv([cfg.make_env] * cfg.test_num)
            run.closes(env, test_envs)
            test_envs.seed(run.seeds("test", cfg.test_num))
            test_collector = Collector(policy, test_envs, max_episode_steps=cfg.max_test_steps)
            if cfg.watch:
                return run.watch(test_collector)
            goal = test_envs.spec[0].reward_threshold if goal is None else goal

        if goal is None and cfg.early_stop:
            cfg.refuse("early_stop", needs="a --task with a goal, or --stop-reward")

        trainer = OfflineTrainer(
            policy,
            buffer,
            test_collector,
            max_epoch=cfg.epoch,
            update_per_epoch=cfg.update_per_epoch,
            episode_per_test=cfg.test_num,
            batch_size=cfg.batch_size,
            stop_fn=lambda reward: cfg.early_stop and goal is not None and reward >= goal,
            save_best_fn=run.save_best,
            logger=run.logger,
            held_out=held_out,
            halt_fn=run.should_halt,
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES))
