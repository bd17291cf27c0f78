"""Explore a labyrinth with a world model's bonus: python examples/labyrinth/labyrinth_lwm.py"""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Annotated, Any, Literal

from mylib.core import UsageError
from mylib.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.env import DummyVectorEnv, make_env
from mylib.net.encoders import make_encoder
from mylib.net.recurrent import RecurrentQ
from mylib.policy import BasePolicy, RandomPolicy, RecurrentDQNPolicy
from mylib.run import (
    Fraction,
    Needs,
    NonNegative,
    Positive,
    RecurrentSettings,
    Role,
    Run,
    Training,
    needs,
    parse_settings,
)
from mylib.trainer import OffpolicyTrainer

NETWORK = needs("agent", "lwm", "dqn")
IN_TERMINAL = Needs("--watch without --render", lambda cfg: cfg.watch and not cfg.render)


@dataclass(frozen=True)
class Settings(RecurrentSettings):
    """Recurrent DQN in the partially observable labyrinth. Steps are summed over envs."""

    # the env's id; one of your own must take a size and observe binary flags
    task: str = "mylib/Labyrinth-v0"
    size: Positive[int] = 3  # the number of cells on each side
    # also train on every smaller size from this one, which size 5 needs; tests keep to --size
    least_size: Training[Positive[int] | None] = None
    # lwm adds a world model's bonus to recurrent DQN, dqn has none, and random acts at random
    agent: Literal["lwm", "dqn", "random"] = "lwm"
    threads: Positive[int] | None = 1  # torch's threads; a small network gains little from more
    test_num: Positive[int] = 128  # episodes in a test
    # the width of the Q-network's GRU and heads
    hidden_size: Annotated[Positive[int], NETWORK] = 128
    # keep the hidden states from one episode to the next
    carry_state: Annotated[bool, NETWORK] = True
    # epsilon, the chance of a random action, in tests
    eps_test: Annotated[Fraction, NETWORK] = 0.01
    # stop in time to have written everything by then
    max_minutes: Annotated[Positive[float] | None, NETWORK] = None
    eps_train: Training[Fraction] = 0.01  # epsilon, the chance of a random action, in training
    # episodes that --watch first plays in the terminal
    shown_episodes: Annotated[NonNegative[int], Role.INCIDENTAL, IN_TERMINAL] = 3

    def trains(self) -> bool:
        return not self.watch and self.agent != "random"

    def has_world_model(self) -> bool:
        return self.agent == "lwm"


# Longer returns and more random actions get the agent out of loops far sooner. Without stored
# states, it would never train on a hidden state from late in an episode.
# fmt: off
LABYRINTH = dict(
    hidden_size=64, world_size=64, lr=2e-3, world_lr=2e-3, gamma=0.97, n_step=5, eps_train=0.05,
    burn_in=8, unroll=24, stored_state=True, carry_state=False, truncation_is_terminal=False,
    bonus_scale=0.5, average_updates=300, warmup_steps=10_240, pretrain_updates=300,
    pretrain_batch_size=32, pretrain_window=32, training_num=64, step_per_collect=64,
    step_per_epoch=40_000, epoch=10,
)
# fmt: on
# Ermolov and Sebe's settings: 1,000,000 steps with the warm-up.
REFERENCE = dict(epoch=99)
RECIPES = {"mylib/Labyrinth-v0": LABYRINTH}


def training_sizes(cfg: Settings) -> list[int]:
    """The size of each training env, from the largest down, in turn."""
    least = cfg.least_size or cfg.size
    if not 0 <= cfg.size - least < cfg.training_num:
        raise UsageError("--least-size must be at most --size, and each size needs an env.")
    return list(islice(cycle(range(cfg.size, least - 1, -1)), cfg.training_num))


def make_policy(cfg: Settings, observations: Any, actions: Any) -> BasePolicy:
    if cfg.agent == "random":
        return RandomPolicy(actions)
    net = RecurrentQ(make_encoder(observations), actions.n, cfg.hidden_size, embedding_size=32)
    bonus = None
    if cfg.agent == "lwm":  # the flags themselves are the latents
        options = dict(embedding_size=32, flags=True, clip=None)
        bonus = cfg.make_world_model(make_encoder(observations), actions, **options)
    return cfg.make_policy(net, bonus, policy_class=RecurrentDQNPolicy)


def main(cfg: Settings) -> None:
    with Run(cfg, f"{cfg.agent}-size{cfg.size}") as run:
        env_fn = partial(make_env, cfg.task, size=cfg.size)
        train_envs = DummyVectorEnv([partial(env_fn, size=size) for size in training_sizes(cfg)])
        test_envs = DummyVectorEnv([env_fn] * cfg.test_num)
        run.closes(train_envs, test_envs)
        train_envs.seed(run.seeds("train", cfg.training_num))
        test_envs.seed(run.seeds("test", cfg.test_num))

        policy: Any = make_policy(cfg, train_envs.observation_space[0], train_envs.action_space[0])
        run.start(policy, env_fn)

        player = partial(
            Collector, policy, exploration_noise=True, max_episode_steps=cfg.max_test_steps
        )
        if cfg.watch:
            if cfg.shown_episodes and not cfg.render:
                with closing(DummyVectorEnv([partial(env_fn, render_mode="human")])) as shown:
                    shown.seed(run.seeds("shown", 1))
                    policy.eval()
                    player(shown).collect(n_episode=cfg.shown_episodes, render=0.1)
            return run.watch(player(test_envs))

        buffer_class = PrioritizedVectorReplayBuffer if cfg.alpha else VectorReplayBuffer
        buffer = cfg.make_buffer(buffer_class)
        train_collector = Collector(policy, train_envs, buffer, exploration_noise=True)
        options = cfg.trainer_options()
        if cfg.agent == "random":
            options["max_epoch"] = 0
        else:
            cfg.warm_up(run, train_collector)
            options["train_fn"] = lambda epoch, env_step: policy.set_eps(cfg.eps_train)
            options["test_fn"] = lambda epoch, env_step: policy.set_eps(cfg.eps_test)
        trainer = OffpolicyTrainer(
            policy,
            train_collector,
            player(test_envs),
            save_best_fn=run.save_best,
            logger=run.logger,
            halt_fn=run.should_halt,
            **options,
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, {"reference": REFERENCE}))
