"""Train DQN, C51, IQN or Rainbow on Atari: python examples/atari/atari_dqn.py --algo rainbow"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import torch

from mylib.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.net import atari
from mylib.net.discrete import ImplicitQuantileNetwork, NoisyLinear
from mylib.policy import C51Policy, DQNPolicy, IQNPolicy
from mylib.run import AtariDQNSettings, NonNegative, Positive, Run, needs, parse_settings
from mylib.trainer import OffpolicyTrainer


@dataclass(frozen=True)
class Settings(AtariDQNSettings):
    """Q-learning on an Atari game. Steps are the agent's, summed over envs; each is 4 frames."""

    # the algorithm; rainbow is c51 with noisy layers, a dueling head and prioritised replay
    algo: Literal["dqn", "c51", "iqn", "rainbow"] = "dqn"
    # use a dueling head, which learns the state's value and the advantages separately
    dueling: bool = True
    # the initial standard deviation of noisy layers; 0 uses plain layers
    noisy_std: NonNegative[float] = 0.0
    huber: Annotated[bool, needs("algo", "dqn", "iqn")] = True  # use the Huber loss
    # c51: the number of atoms for each action
    num_atoms: Annotated[Positive[int], needs("algo", "c51", "rainbow")] = 51
    # c51: the lowest return that the atoms cover
    v_min: Annotated[float, needs("algo", "c51", "rainbow")] = -10.0
    # c51: the highest return that the atoms cover
    v_max: Annotated[float, needs("algo", "c51", "rainbow")] = 10.0


# fmt: off
PONG = dict(
    n_step=8, lr_final=2e-4, lr_decay_start=130_000, lr_decay_end=300_000, eps_decay_steps=35_000,
    step_per_epoch=16_000, test_from_reward=10.0, gains=(1.0, 1.0), eps_test=0.001,
    confirm_episodes=10, v_min=-3.0, v_max=3.0, num_atoms=31, buffer_size=100_000,
)
RAINBOW = dict(double=True, dueling=True, noisy_std=0.1, prioritized=True)
# Tianshou's published settings.
REFERENCE = dict(
    network="nature", dueling=False, huber=False, lr=1e-4, lr_final=None, adam_eps=1e-8, n_step=3,
    double=True, target_update_freq=500, average_updates=0, eps_train_final=0.05,
    eps_decay_steps=1_000_000, warmup_steps=320, batch_size=32, training_num=10,
    step_per_collect=10, update_per_step=0.1, step_per_epoch=100_000, beta_steps=5_000_000,
    buffer_size=100_000,
)
# fmt: on
RECIPES = {"PongNoFrameskip-v4": PONG}
PRESETS = {"reference": REFERENCE, ("reference", "rainbow"): dict(lr=6.25e-5)}
ALGOS = {"iqn": dict(huber=True), "rainbow": RAINBOW}


def make_network(cfg: Settings, frames: tuple[int, int, int], actions: int) -> torch.nn.Module:
    c, h, w = frames
    noisy, atoms = cfg.noisy_std > 0, 1 if cfg.algo == "dqn" else cfg.num_atoms
    linear = partial(NoisyLinear, noisy_std=cfg.noisy_std) if noisy else torch.nn.Linear
    head: dict = dict(device=cfg.device, dueling=cfg.dueling, linear_layer=linear)
    if cfg.network == "compact":
        if cfg.algo == "iqn":
            features = atari.CompactFeatures(c, h, w, cfg.device, **cfg.pixels())
            return ImplicitQuantileNetwork(features, actions, [128], **head)
        if cfg.algo == "dqn":
            return atari.CompactDQN(c, h, w, actions, **cfg.pixels(), **head)
        return atari.CompactC51(c, h, w, actions, atoms, **cfg.pixels(), **head)
    if cfg.algo == "iqn":
        convolutions = atari.DQN(c, h, w, actions, cfg.device, features_only=True)
        return ImplicitQuantileNetwork(convolutions, actions, [512], **head)
    if cfg.dueling or noisy:
        return atari.Rainbow(c, h, w, actions, atoms, cfg.noisy_std, cfg.device, cfg.dueling, noisy)
    if cfg.algo == "dqn":
        return atari.DQN(c, h, w, actions, cfg.device)
    return atari.C51(c, h, w, actions, atoms, cfg.device)


def main(cfg: Settings) -> None:
    with Run(cfg, cfg.algo) as run:
        run.records_buffer(cfg.save_buffer_name, cfg.buffer_size, **cfg.layout())
        env, train_envs, test_envs = cfg.make_envs()
        run.closes(env, train_envs, test_envs)

        net = make_network(cfg, env.observation_space.shape, env.action_space.n)
        for part in net.modules():
            if isinstance(part, atari.CompactFeatures):
                part.set_background(test_envs.reset()[0])
        net.to(cfg.device)
        optim = torch.optim.Adam(net.parameters(), lr=cfg.lr, eps=cfg.adam_eps, fused=True)
        c51 = partial(C51Policy, num_atoms=cfg.num_atoms, v_min=cfg.v_min, v_max=cfg.v_max)
        kinds: dict = {"dqn": DQNPolicy, "c51": c51, "iqn": IQNPolicy, "rainbow": c51}
        bonus = cfg.make_bonus(env.observation_space, env.action_space, newest=1)
        policy = kinds[cfg.algo](net, optim, bonus=bonus, **cfg.policy_options()).to(cfg.device)
        run.start(policy, cfg.make_env)

        test_collector = Collector(
            policy, test_envs, exploration_noise=True, max_episode_steps=cfg.max_test_steps
        )
        if cfg.watch:
            policy.set_eps(cfg.eps_test)
            return run.watch(test_collector)

        buffer_class = PrioritizedVectorReplayBuffer if cfg.prioritized else VectorReplayBuffer
        buffer = cfg.make_buffer(buffer_class, **cfg.layout())
        train_collector = Collector(policy, train_envs, buffer, exploration_noise=True)
        cfg.warm_up(run, train_collector)

        def train_fn(epoch: int, env_step: int) -> None:
            cfg.anneal(policy, buffer, env_step)
            if env_step % 1000 < cfg.step_per_collect:
                run.logger.write("train/env_step", env_step, {"train/eps": policy.eps})

        trainer = OffpolicyTrainer(
            policy,
            train_collector,
            test_collector,
            train_fn=train_fn,
            test_fn=lambda epoch, env_step: policy.set_eps(cfg.eps_test),
            save_best_fn=run.save_best,
            logger=run.logger,
            halt_fn=run.should_halt,
            **cfg.trainer_options(),
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, PRESETS, algos=ALGOS))
