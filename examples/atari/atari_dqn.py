"""Train DQN, C51, IQN or Rainbow on Atari: python examples/atari/atari_dqn.py --algo rainbow"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch

from mylib.core import LinearSchedule
from mylib.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.env import make_atari_env, wrap_deepmind
from mylib.net import atari
from mylib.net.discrete import ImplicitQuantileNetwork, NoisyLinear
from mylib.policy import C51Policy, DQNPolicy, IQNPolicy
from mylib.run import BonusSettings, Fraction, NonNegative, Positive, Run, parse_settings
from mylib.trainer import OffpolicyTrainer


@dataclass(frozen=True)
class Settings(BonusSettings):
    """Q-learning on an Atari game. Steps are the agent's, summed over envs; each is 4 frames."""

    task: str = "PongNoFrameskip-v4"  # a NoFrameskip-v4 or ALE/...-v5 id
    algo: Literal["dqn", "c51", "iqn", "rainbow"] = "dqn"  # rainbow is c51 with its options on
    threads: Positive[int] | None = 1  # for torch; the compact network gains little from more
    wandb_project: str | None = "atari.benchmark"  # the project to log to
    network: Literal["compact", "nature"] = "compact"  # nature is Mnih et al.'s, and far slower
    dueling: bool = True  # learn the state's value and the actions' advantages apart
    noisy_std: NonNegative[float] = 0.0  # above 0, the linear layers' weights start this noisy
    num_atoms: Positive[int] = 51  # c51: per action
    v_min: float = -10.0  # c51: the lowest return
    v_max: float = 10.0  # and the highest
    huber: bool = True  # use the Huber form of the loss; c51's has none
    gains: tuple[float, float] = (0.2, 2.0)  # compact: on what is still, and on what moves
    frames_stack: Positive[int] = 4  # frames in an observation
    scale_obs: int = 0  # 1 gives pixels from 0 to 1, which take four times the memory
    lr: NonNegative[float] = 1e-3  # learning rate at first
    lr_final: NonNegative[float] | None = 1e-4  # and at the end; None keeps it constant
    lr_decay_start: NonNegative[int] = 200_000  # the step at which the rate starts to fall
    lr_decay_end: NonNegative[int] = 1_000_000  # the step at which it stops
    adam_eps: Positive[float] = 1e-4  # added to Adam's denominator
    gamma: Fraction = 0.99  # discount per step
    n_step: Positive[int] = 5  # steps of real reward in a target
    double: bool = False  # use a double-Q target
    target_update_freq: NonNegative[int] = 100  # updates between copies to the target network
    tau: Fraction = 1.0  # the fraction of the way that a copy moves it
    average_updates: NonNegative[int] = 100  # tests use the weights averaged over this many; or 0
    eps_train: Fraction = 1.0  # chance of a random action at first
    eps_train_final: Fraction = 0.01  # the same from --eps-decay-steps on
    eps_decay_steps: NonNegative[int] = 100_000  # steps over which it falls
    eps_test: Fraction = 0.005  # the same in tests
    buffer_size: Positive[int] = 300_000  # transitions kept, at 7 kB each
    prioritized: bool = False  # draw rows with large errors more often
    alpha: NonNegative[float] = 0.5  # how much more often
    beta: Fraction = 0.4  # how much of that bias the loss undoes at first
    beta_steps: NonNegative[int] = 1_000_000  # steps until it undoes all
    warmup_steps: NonNegative[int] = 3200  # random steps before learning starts
    batch_size: Positive[int] = 64  # transitions per update
    training_num: Positive[int] = 16  # envs to train on
    env_threads: Positive[int] = 2  # to emulate them; this changes only the speed
    step_per_collect: Positive[int] = 64  # steps between rounds of updates
    update_per_step: NonNegative[float] = 0.0625  # updates for each step
    step_per_epoch: Positive[int] = 50_000  # steps between tests
    overlap: bool = True  # collect on a second core while learning
    stop_reward: float | None = None  # stop at this test mean; by default 20 for Pong
    test_from_reward: float | None = None  # skip tests until training games average this
    confirm_num: NonNegative[int] = 0  # games added to a test that would stop the run
    bonus_scale: NonNegative[float] | None = 0.01  # the bonus's weight
    save_buffer_name: str | None = None  # at the end, record --buffer-size steps to this file


# fmt: off
PONG = dict(
    n_step=8, lr_final=2e-4, lr_decay_start=130_000, lr_decay_end=300_000, eps_decay_steps=35_000,
    step_per_epoch=16_000, test_from_reward=10.0, gains=(1.0, 1.0), eps_test=0.001,
    confirm_num=10, v_min=-3.0, v_max=3.0, num_atoms=31, buffer_size=100_000,
)
RAINBOW = dict(double=True, dueling=True, noisy_std=0.1, prioritized=True)
# Tianshou's published settings.
REFERENCE = dict(
    network="nature", dueling=False, huber=False, lr=1e-4, lr_final=None, adam_eps=1e-8, n_step=3,
    double=True, target_update_freq=500, average_updates=0, eps_train_final=0.05,
    eps_decay_steps=1_000_000, warmup_steps=320, batch_size=32, training_num=10,
    step_per_collect=10, update_per_step=0.1, step_per_epoch=100_000, beta_steps=5_000_000,
    buffer_size=100_000, threads=None,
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
        pixels: dict = dict(white=1.0 if cfg.scale_obs else 255.0, gains=cfg.gains)
        if cfg.algo == "iqn":
            features = atari.CompactFeatures(c, h, w, cfg.device, **pixels)
            return ImplicitQuantileNetwork(features, actions, [128], **head)
        if cfg.algo == "dqn":
            return atari.CompactDQN(c, h, w, actions, **pixels, **head)
        return atari.CompactC51(c, h, w, actions, atoms, **pixels, **head)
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
        layout = dict(stack_num=cfg.frames_stack, ignore_obs_next=True, save_only_last_obs=True)
        run.records_buffer(cfg.save_buffer_name, cfg.buffer_size, **layout)
        frames: dict = {"frame_stack": cfg.frames_stack, "scale": bool(cfg.scale_obs)}
        env, train_envs, test_envs = make_atari_env(
            cfg.task,
            cfg.seed,
            cfg.training_num,
            cfg.test_num,
            training_threads=cfg.env_threads,
            **frames,
        )
        run.closes(env, train_envs, test_envs)

        net = make_network(cfg, env.observation_space.shape, env.action_space.n)
        for part in net.modules():
            if isinstance(part, atari.CompactFeatures):
                part.set_background(test_envs.reset()[0])
        net.to(cfg.device)
        optim = torch.optim.Adam(net.parameters(), lr=cfg.lr, eps=cfg.adam_eps, fused=True)
        c51 = partial(C51Policy, num_atoms=cfg.num_atoms, v_min=cfg.v_min, v_max=cfg.v_max)
        kinds: dict = {"dqn": DQNPolicy, "c51": c51, "iqn": IQNPolicy, "rainbow": c51}
        policy = kinds[cfg.algo](
            net,
            optim,
            cfg.gamma,
            estimation_step=cfg.n_step,
            target_update_freq=cfg.target_update_freq,
            is_double=cfg.double,
            clip_loss_grad=cfg.huber,
            tau=cfg.tau,
            average_updates=cfg.average_updates,
            bonus=cfg.make_bonus(env.observation_space, env.action_space, newest=1),
        ).to(cfg.device)
        run.start(policy, partial(wrap_deepmind, cfg.task, False, False, **frames))

        test_collector = Collector(
            policy, test_envs, exploration_noise=True, max_episode_steps=cfg.max_test_steps
        )
        if cfg.watch:
            policy.set_eps(cfg.eps_test)
            return run.watch(test_collector)

        prioritized = partial(PrioritizedVectorReplayBuffer, alpha=cfg.alpha, beta=cfg.beta)
        kind: Any = prioritized if cfg.prioritized else VectorReplayBuffer
        buffer = kind(cfg.buffer_size, cfg.training_num, **layout)
        train_collector = Collector(policy, train_envs, buffer, exploration_noise=True)
        if cfg.warmup_steps and not run.resumes:
            train_collector.collect(n_step=cfg.warmup_steps, random=True)

        eps = LinearSchedule(cfg.eps_train, cfg.eps_train_final, cfg.eps_decay_steps)
        lr_final = cfg.lr if cfg.lr_final is None else cfg.lr_final
        lr = LinearSchedule(cfg.lr, lr_final, cfg.lr_decay_end, cfg.lr_decay_start)
        beta = LinearSchedule(cfg.beta, 1.0, cfg.beta_steps)

        def train_fn(epoch: int, env_step: int) -> None:
            policy.set_eps(eps(env_step))
            optim.param_groups[0]["lr"] = lr(env_step)
            if cfg.prioritized:
                buffer.set_beta(beta(env_step))
            if env_step % 1000 < cfg.step_per_collect:
                run.logger.write("train/env_step", env_step, {"train/eps": eps(env_step)})

        threshold = 20 if "Pong" in cfg.task else env.spec.reward_threshold
        goal = threshold if cfg.stop_reward is None else cfg.stop_reward
        trainer = OffpolicyTrainer(
            policy,
            train_collector,
            test_collector,
            max_epoch=cfg.epoch,
            step_per_epoch=cfg.step_per_epoch,
            step_per_collect=cfg.step_per_collect,
            episode_per_test=cfg.test_num,
            batch_size=cfg.batch_size,
            update_per_step=cfg.update_per_step,
            train_fn=train_fn,
            test_fn=lambda epoch, env_step: policy.set_eps(cfg.eps_test),
            stop_fn=lambda reward: cfg.early_stop and goal is not None and reward >= goal,
            save_best_fn=run.save_best,
            logger=run.logger,
            test_in_train=False,
            test_from_reward=cfg.test_from_reward if cfg.early_stop else None,
            confirm_episodes=cfg.confirm_num,
            halt_fn=run.should_halt,
            overlap=cfg.overlap,
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, PRESETS, algos=ALGOS))
