"""Train PSRL on a task with numbered states: python examples/classic/classic_psrl.py"""

from dataclasses import dataclass
from typing import Annotated

import gymnasium as gym
import numpy as np

from mylib.core import UsageError
from mylib.data import Collector, ReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.policy import PSRLPolicy
from mylib.run import (
    Fraction,
    GymSettings,
    NonNegative,
    Positive,
    Run,
    Search,
    Training,
    parse_settings,
)
from mylib.trainer import OnpolicyTrainer

MOST_TRANSITIONS = 4_000_000  # each has a count in agent.json


@dataclass(frozen=True)
class Settings(GymSettings):
    """Posterior sampling, which draws a whole MDP before each episode. It needs no network."""

    task: str = "mylib/Chain-v0"  # a gymnasium id whose observations and actions are Discrete
    threads: Positive[int] | None = 1  # torch's threads
    epoch: NonNegative[int] = 5  # epochs to train for
    step_per_epoch: Training[Positive[int]] = 1000  # steps between tests
    gamma: Fraction = 0.98  # the discount factor
    # the prior's pseudo-count for each state and action, spread over all next states
    prior_visits: Annotated[Positive[float], Search("log:0.1:10")] = 1.0
    rew_mean_prior: float = 0.0  # the prior mean of each reward
    rew_std_prior: Positive[float] = 1.0  # the prior standard deviation of each reward


def main(cfg: Settings) -> None:
    with Run(cfg, "psrl") as run:
        train_envs = DummyVectorEnv([cfg.make_env])
        test_envs = DummyVectorEnv([cfg.make_env] * cfg.test_num)
        run.closes(train_envs, test_envs)
        train_envs.seed(run.seeds("train", 1))
        test_envs.seed(run.seeds("test", cfg.test_num))
        cfg.refuse("early_stop", needs="a goal, which this script has none of")

        states, actions = train_envs.observation_space[0], train_envs.action_space[0]
        if not all(isinstance(space, gym.spaces.Discrete) for space in (states, actions)):
            raise UsageError(f"PSRL needs Discrete states and actions, not {states} and {actions}.")
        if (size := int(states.n) ** 2 * int(actions.n)) > MOST_TRANSITIONS:
            raise UsageError(f"The task has {size:,} possible transitions; the limit is 4,000,000.")
        pairs = np.ones((states.n, actions.n))
        policy = PSRLPolicy(
            trans_count_prior=np.full(
                (*pairs.shape, states.n), round(cfg.prior_visits / states.n, 6)
            ),
            rew_mean_prior=cfg.rew_mean_prior * pairs,
            rew_std_prior=cfg.rew_std_prior * pairs,
            discount_factor=cfg.gamma,
            add_done_loop=True,
            action_space=actions,
        )
        run.start(policy, cfg.make_env)

        test_collector = Collector(policy, test_envs, max_episode_steps=cfg.max_test_steps)
        if cfg.watch:
            return run.watch(test_collector)

        trainer = OnpolicyTrainer(
            policy,
            Collector(policy, train_envs, ReplayBuffer(1000), max_episode_steps=cfg.max_test_steps),
            test_collector,
            max_epoch=cfg.epoch,
            step_per_epoch=cfg.step_per_epoch,
            repeat_per_collect=1,
            episode_per_test=cfg.test_num,
            batch_size=1,
            episode_per_collect=1,
            save_best_fn=run.save_best,
            logger=run.logger,
            halt_fn=run.should_halt,
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings))
