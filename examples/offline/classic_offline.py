"""Learn from a file, such as `mylib convert` makes of a table and classic_dqn.py can record:

python examples/offline/classic_offline.py --task CartPole-v1 --load-buffer-name expert.hdf5
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import gymnasium as gym
import numpy as np
import torch

from mylib.core import UsageError
from mylib.data import Collector, ReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.net import continuous, discrete
from mylib.net.common import MLP, Net
from mylib.net.encoders import Standardize, make_encoder
from mylib.policy import (
    BasePolicy,
    BCQPolicy,
    CQLPolicy,
    DiscreteBCQPolicy,
    DiscreteCQLPolicy,
    DiscreteCRRPolicy,
    DiscreteIQLPolicy,
    ImitationPolicy,
    IQLPolicy,
    TD3BCPolicy,
)
from mylib.run import (
    RAW_UNITS,
    Fraction,
    Goal,
    GymSettings,
    Needs,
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

_NOT_IMITATING = Needs("another --algo than bc", lambda s: s.algo != "bc")
_DISCOUNTS = Needs("another --algo than bc, or no --task", lambda s: s.algo != "bc" or not s.task)
_PULLS = Needs("--algo td3bc without --alpha", lambda s: s.algo == "td3bc" and s.alpha is None)


@dataclass(frozen=True)
class Settings(OfflineSettings, UnitSettings, GymSettings):
    """An offline method on a file of transitions. Tests take the greedy action."""

    # the algorithm; bc is behaviour cloning, crr needs discrete actions, and td3bc continuous ones
    algo: Literal["cql", "iql", "bcq", "crr", "bc", "td3bc"] = "cql"
    threads: Positive[int] | None = 1  # torch's threads; a small network is fastest on one
    epoch: NonNegative[int] = 20  # the most epochs to train for
    test_num: Positive[int] = 20  # episodes in a test
    hidden_sizes: tuple[Positive[int], ...] = (128, 128)  # widths of each network's layers
    # Adam's learning rate
    lr: Annotated[Training[NonNegative[float]], Search("log:1e-4:3e-3")] = 1e-3
    # divide rewards by their typical magnitude
    scale_rewards: Annotated[bool, _NOT_IMITATING] = True
    gamma: Annotated[Training[Fraction], _DISCOUNTS] = 0.99  # the discount factor
    # the number of steps in an n-step return
    n_step: Annotated[Training[Positive[int]], needs("algo", "cql", "iql", "bcq", "td3bc")] = 1
    # cql, bcq, crr: with discrete actions, updates between copies to the target networks
    target_update_freq: Annotated[Training[Positive[int]], needs("algo", "cql", "bcq", "crr")] = 100
    # cql: the number of quantiles for each action
    num_quantiles: Annotated[Positive[int], needs("algo", "cql")] = 32
    # cql, crr: the weight of the conservative term; continuous actions use a 50th of it
    min_q_weight: Annotated[
        Training[NonNegative[float]], needs("algo", "cql", "crr"), Search("log:0.1:30")
    ] = 10.0
    # bcq: the least probability of an allowed action, relative to the likeliest's
    unlikely_action_threshold: Annotated[Fraction, needs("algo", "bcq"), Search("0.05:0.7")] = 0.3
    # crr: the temperature of the advantage weights; iql: the inverse temperature
    beta: Annotated[Training[Positive[float]], needs("algo", "crr", "iql"), Search("log:1:10")] = (
        1.0
    )
    # iql: the expectile of the value; 0.5 values the data's own policy, and 1 its best actions
    expectile: Annotated[Training[Fraction], needs("algo", "iql"), Search("0.6:0.95")] = 0.8
    # td3bc: how far the values may pull an action from the data's, on a scale from -1 to 1
    pull: Annotated[Training[NonNegative[float]], _PULLS, Search("log:0.1:2")] = 0.7
    # td3bc: use the paper's rule with this alpha (2.5 there), in place of --pull
    alpha: Annotated[Training[NonNegative[float] | None], needs("algo", "td3bc")] = None
    # iql, or with continuous actions: the Polyak coefficient of the target networks
    tau: Annotated[Training[Fraction], needs("algo", "iql", "td3bc", "cql", "bcq")] = 0.02
    batch_size: Training[Positive[int]] = 128  # transitions per update
    update_per_epoch: Training[Positive[int]] = 500  # updates between tests
    # stop once a test's mean return reaches this; by default, the env's threshold
    stop_reward: Annotated[Goal, needs("task")] = None


CARTPOLE = dict(RAW_UNITS, stop_reward=500.0)  # so that fresh episodes clear the threshold
RECIPES = {"CartPole-v1": CARTPOLE}
ALGOS = {"iql": dict(beta=3.0, batch_size=256, hidden_sizes=(64, 64), epoch=12)}


def adam(cfg: Settings, net: torch.nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(net.to(cfg.device).parameters(), lr=cfg.lr, fused=True)


def with_optims(cfg: Settings, *nets: torch.nn.Module) -> Any:
    """Each network followed by its optimiser, as the policies take them."""
    return [part for net in nets for part in (net, adam(cfg, net))]


def continuous_policy(
    cfg: Settings, observations: Any, actions: Any, buffer: ReplayBuffer | None
) -> BasePolicy:
    if cfg.algo == "crr":
        raise UsageError(f"These actions are from {actions}, and crr is for discrete ones.")
    cfg.refuse("norm_obs", needs="discrete actions, as with others it is always on")
    discrete_only = ("target_update_freq", "num_quantiles", "unlikely_action_threshold")
    cfg.refuse(*discrete_only, needs="discrete actions")

    def encoder() -> Standardize:
        made = Standardize(make_encoder(observations))
        if buffer is not None and not cfg.resume_path:
            made.fit(buffer.sample(4096)[0].obs)
        return made

    def mlp(inputs: Any = None, **options: Any) -> Net:
        return Net(inputs or encoder(), hidden_sizes=cfg.hidden_sizes, device=cfg.device, **options)

    def critic(inputs: Any = None) -> continuous.Critic:
        return continuous.Critic(
            mlp(inputs, action_shape=actions.shape, concat=True), device=cfg.device
        )

    shared: dict = dict(tau=cfg.tau, gamma=cfg.gamma, scale_rewards=cfg.scale_rewards)
    shared |= dict(action_space=actions, action_scaling=True)
    if cfg.algo == "bcq":
        cfg.refuse("n_step", needs="discrete actions, or another --algo")
        states, size, widths = encoder(), int(np.prod(actions.shape)), cfg.hidden_sizes
        inputs = states.output_dim
        adjuster = continuous.Perturbation(
            MLP(inputs + size, size, widths), max_action=1.0, phi=0.25
        )
        coder, decoder = MLP(inputs + size, 0, widths), MLP(inputs + 2 * size, size, widths)
        vae = continuous.VAE(coder, decoder, coder.output_dim, 2 * size, max_action=1.0)
        parts = with_optims(cfg, adjuster, critic(inputs), critic(inputs), vae)
        shared |= dict(forward_sampled_times=16, num_sampled_action=5, state_encoder=states)
        return BCQPolicy(*parts, **shared)
    shared["estimation_step"] = cfg.n_step
    if cfg.algo == "cql":
        free: dict = dict(device=cfg.device, unbounded=True, conditioned_sigma=True)
        gaussian = continuous.ActorProb(mlp(), actions.shape, **free)
        shared |= dict(cql_weight=cfg.min_q_weight / 50, with_lagrange=False, num_repeat_actions=4)
        shared["alpha"] = 0.05
        return CQLPolicy(*with_optims(cfg, gaussian, critic(), critic()), **shared)
    actor = continuous.Actor(mlp(), actions.shape, device=cfg.device)
    if cfg.algo == "bc":
        return ImitationPolicy(actor, adam(cfg, actor), action_space=actions, action_scaling=True)
    parts = with_optims(cfg, actor, critic(), critic())
    if cfg.algo == "iql":
        parts += with_optims(cfg, continuous.Critic(mlp(), device=cfg.device))
        shared |= dict(expectile=cfg.expectile, beta=cfg.beta)
        return IQLPolicy(*parts, **shared)
    shared |= dict(pull=cfg.pull) if cfg.alpha is None else dict(alpha=cfg.alpha)
    return TD3BCPolicy(*parts, **shared)


def discrete_policy(cfg: Settings, observations: Any, actions: Any) -> BasePolicy:
    if not isinstance(actions, gym.spaces.Discrete) or cfg.algo == "td3bc":
        raise UsageError(f"--algo {cfg.algo} cannot learn actions that are from {actions}.")
    count = int(actions.n)

    def mlp(outputs: int = 0, **options: Any) -> Net:
        encoder = cfg.make_encoder(observations)
        return Net(encoder, outputs, cfg.hidden_sizes, device=cfg.device, **options)

    def critic(outputs: int) -> discrete.Critic:
        return discrete.Critic(mlp(), last_size=outputs, device=cfg.device)

    net = mlp(count, num_atoms=cfg.num_quantiles if cfg.algo == "cql" else 1)
    shared: dict = dict(action_space=actions, scale_rewards=cfg.scale_rewards)
    if cfg.algo == "iql":
        parts = with_optims(cfg, net, critic(count), critic(count), critic(1))
        shared |= dict(tau=cfg.tau, gamma=cfg.gamma, estimation_step=cfg.n_step)
        shared |= dict(expectile=cfg.expectile, beta=cfg.beta)
        return DiscreteIQLPolicy(*parts, **shared)
    cfg.refuse("tau", needs="continuous actions, or --algo iql")
    nets = torch.nn.ModuleList([net])
    if cfg.algo == "bcq":
        nets.append(mlp(count))
    if cfg.algo == "crr":
        nets.append(critic(count))
    optim = adam(cfg, nets)
    if cfg.algo == "bc":
        return ImitationPolicy(net, optim, action_space=actions)
    shared |= dict(discount_factor=cfg.gamma, target_update_freq=cfg.target_update_freq)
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
    main(parse_settings(Settings, RECIPES, algos=ALGOS))
