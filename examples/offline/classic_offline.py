"""Learn from a file of vector observations and discrete actions, which classic_dqn.py can make:

python examples/offline/classic_offline.py --task CartPole-v1 --load-buffer-name expert.hdf5
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import gymnasium as gym
import torch

from mylib.core import UsageError
from mylib.data import Collector
from mylib.env import DummyVectorEnv, make_env
from mylib.net.common import Net
from mylib.net.discrete import Critic
from mylib.policy import (
    BasePolicy,
    DiscreteBCQPolicy,
    DiscreteCQLPolicy,
    DiscreteCRRPolicy,
    ImitationPolicy,
)
from mylib.run import (
    Fraction,
    GymSettings,
    NonNegative,
    OfflineSettings,
    Positive,
    Run,
    parse_settings,
)
from mylib.trainer import OfflineTrainer


@dataclass(frozen=True)
class Settings(OfflineSettings, GymSettings):
    """An offline method on a file of vector observations. Tests take the greedy action."""

    algo: Literal["cql", "bcq", "crr", "bc"] = "cql"  # bc imitates the recorded actions
    threads: Positive[int] | None = 1  # for torch; a small network is fastest on one
    epoch: NonNegative[int] = 20  # the most epochs to train for
    test_num: Positive[int] = 20  # episodes in a test
    hidden_sizes: tuple[Positive[int], ...] = (128, 128)  # widths of each network's layers
    lr: NonNegative[float] = 1e-3  # Adam's learning rate
    gamma: Fraction = 0.99  # discount per step
    n_step: Positive[int] = 1  # cql, bcq: steps of real reward in a target
    target_update_freq: Positive[int] = 100  # updates between copies to the target networks
    num_quantiles: Positive[int] = 32  # cql: per action
    min_q_weight: NonNegative[float] = 10.0  # cql, crr: the weight of CQL's term
    unlikely_action_threshold: Fraction = 0.3  # bcq: the least likelihood beside the likeliest's
    beta: Positive[float] = 1.0  # crr: the temperature of the advantages
    batch_size: Positive[int] = 128  # transitions per update
    update_per_epoch: Positive[int] = 500  # updates between tests
    stop_reward: float | None = None  # stop at this test mean; by default, the env's threshold


RECIPES = {"CartPole-v1": dict(stop_reward=500.0)}  # so that fresh episodes clear the threshold


def make_policy(cfg: Settings, observations: Any, actions: Any) -> BasePolicy:
    if not isinstance(actions, gym.spaces.Discrete):
        raise UsageError(f"This script needs discrete actions, but these are from {actions}.")
    count = int(actions.n)
    mlp = partial(Net, observations.shape, hidden_sizes=cfg.hidden_sizes, device=cfg.device)
    net = mlp(count, num_atoms=cfg.num_quantiles if cfg.algo == "cql" else 1)
    nets = torch.nn.ModuleList([net])
    if cfg.algo == "bcq":
        nets.append(mlp(count))
    if cfg.algo == "crr":
        nets.append(Critic(mlp(), last_size=count, device=cfg.device))
    optim = torch.optim.Adam(nets.to(cfg.device).parameters(), lr=cfg.lr, fused=True)
    if cfg.algo == "bc":
        return ImitationPolicy(net, optim, action_space=actions)
    shared: dict = dict(discount_factor=cfg.gamma, target_update_freq=cfg.target_update_freq)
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

        def env_fn(**options: str) -> gym.Env:
            env = make_env(cfg.task, **{**cfg.env_options(), **options})
            return gym.wrappers.FlattenObservation(env)

        env = env_fn() if cfg.task else None
        if not cfg.watch:
            buffer, held_out = run.load_buffer(env)
        source = env or buffer.origin
        policy = make_policy(cfg, source.observation_space, source.action_space).to(cfg.device)
        run.start(policy, env_fn)

        test_collector, goal = None, cfg.stop_reward
        if env is not None:
            test_envs = DummyVectorEnv([env_fn] * cfg.test_num)
            run.closes(env, test_envs)
            test_envs.seed(run.seeds("test", cfg.test_num))
            test_collector = Collector(policy, test_envs, max_episode_steps=cfg.max_test_steps)
            if cfg.watch:
                return run.watch(test_collector)
            goal = test_envs.spec[0].reward_threshold if goal is None else goal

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
