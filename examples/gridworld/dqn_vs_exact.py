"""Train DQN in a grid world, and draw it beside V*: python examples/gridworld/dqn_vs_exact.py"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import tyro
from matplotlib.figure import Figure

from mylib.core import LinearSchedule
from mylib.data import Batch, Collector, VectorReplayBuffer, to_numpy
from mylib.env import DummyVectorEnv
from mylib.net.common import Net
from mylib.net.encoders import make_encoder
from mylib.policy import DQNPolicy
from mylib.run import (
    Fraction,
    Needs,
    NonNegative,
    Positive,
    Run,
    RunSettings,
    Training,
    WorldSettings,
    parse_settings,
)
from mylib.tabular import MDP, Solution, heat_map, mdp_of, value_iteration
from mylib.trainer import OffpolicyTrainer

GOAL = Needs("a goal, and this script trains for every epoch", lambda cfg: not cfg.early_stop)


@dataclass(frozen=True)
class Settings(WorldSettings, RunSettings):
    """DQN on state ids. A map with no goal gets one on its last floor cell."""

    # classic_fourrooms, dayan, mirrored_rooms, four_state, openroom, a file, or a MiniGrid id
    map: Annotated[str, tyro.conf.arg(aliases=["--task"])] = "classic_fourrooms"
    task: tyro.conf.Suppress[str] = ""
    device: str = "cpu"  # cpu, cuda or cuda:N; a small network is faster on the CPU than on a GPU
    threads: Positive[int] | None = 1  # torch's threads; a small network is fastest on one
    # widths of the hidden layers; with none, the network is a table
    hidden_sizes: tuple[Positive[int], ...] = (128,)
    lr: Training[NonNegative[float]] = 3e-4  # Adam's learning rate
    lr_decay: Training[bool] = True  # lower the learning rates linearly, to 0 after --epoch
    gamma: Fraction = 0.9  # the discount factor
    target_update_freq: NonNegative[int] = 50  # updates between copies to the target network
    # epsilon in training, which is high because every action's value is wanted
    eps_train: Training[Fraction] = 1.0
    buffer_size: Training[Positive[int]] = 100_000  # the replay buffer's size, in transitions
    batch_size: Training[Positive[int]] = 128  # transitions per update
    # envs to train on; an update follows each step of them all
    training_num: Training[Positive[int]] = 16
    step_per_epoch: Training[Positive[int]] = 16_000  # steps between tests
    epoch: NonNegative[int] = 5  # epochs to train for
    # stop at the goal; --no-early-stop trains for every epoch, and tests after each
    early_stop: Annotated[bool, GOAL] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "task", self.map)  # which names the run


RECIPES: dict = {}


@torch.no_grad()
def learned_values(policy: DQNPolicy, mdp: MDP) -> np.ndarray:
    """Q [S, A]. Nothing is learned for a terminal state, whose value is 0 by definition."""
    parts = np.array_split(np.arange(mdp.num_states), -(-mdp.num_states // 256))
    q = [policy(Batch(obs={"state": states}, info={})).logits for states in parts]
    return to_numpy(torch.cat(q)) * ~mdp.terminal[:, None]


def compare(q: np.ndarray, mdp: MDP, exact: Solution, folder: Path | None) -> None:
    values, best = q.max(1), exact.values
    worst = np.abs(values - best).max()
    print(f"The largest error in a state's value is {worst:.4f}", flush=True)
    if folder is None:
        return
    np.savez(folder / "values.npz", learned=q, exact=exact.action_values)
    left, middle, right = (figure := Figure((13, 3.8), layout="constrained")).subplots(1, 3)
    draw = partial(heat_map, mdp, low=min(*best, *values), high=max(*best, *values))
    draw(best, exact.policy, title="V*", axes=left)
    draw(values, q.argmax(1), title="DQN", axes=middle)
    draw(values - best, low=-worst, high=worst, cmap="RdBu_r", title="DQN − V*", axes=right)
    figure.savefig(folder / "values.png")


def main(cfg: Settings) -> None:
    with Run(cfg, "dqn") as run:
        env_fn = partial(cfg.make_env, needs_goal=True)
        mdp = mdp_of(env := env_fn())
        exact = value_iteration(mdp, cfg.gamma, 1e-10)
        train_envs = DummyVectorEnv([env_fn] * cfg.training_num)
        test_envs = DummyVectorEnv([env_fn] * cfg.test_num)
        run.closes(env, train_envs, test_envs)
        train_envs.seed(run.seeds("train", cfg.training_num))
        test_envs.seed(run.seeds("test", cfg.test_num))

        encoder = make_encoder(env.observation_space)
        net = Net(encoder, mdp.num_actions, cfg.hidden_sizes, device=cfg.device).to(cfg.device)
        optim = torch.optim.Adam(net.parameters(), cfg.lr)
        lr = LinearSchedule(cfg.lr, 0 if cfg.lr_decay else cfg.lr, cfg.epoch * cfg.step_per_epoch)
        # One-step targets: longer ones would mix in the values of the random actions.
        policy = DQNPolicy(
            net,
            optim,
            discount_factor=cfg.gamma,
            estimation_step=1,
            target_update_freq=cfg.target_update_freq,
        )
        policy.set_eps(cfg.eps_train)
        run.start(policy, env_fn)

        test_collector = Collector(policy, test_envs, max_episode_steps=cfg.max_test_steps)
        if cfg.watch:
            run.watch(test_collector)
        else:
            buffer = VectorReplayBuffer(cfg.buffer_size, cfg.training_num)
            trainer = OffpolicyTrainer(
                policy,
                Collector(policy, train_envs, buffer, exploration_noise=True),
                test_collector,
                max_epoch=cfg.epoch,
                step_per_epoch=cfg.step_per_epoch,
                step_per_collect=cfg.training_num,
                episode_per_test=cfg.test_num,
                batch_size=cfg.batch_size,
                update_per_step=1 / cfg.training_num,
                train_fn=lambda epoch, env_step: optim.param_groups[0].update(lr=lr(env_step)),
                # Values keep improving after play is perfect, so the last weights are kept.
                test_fn=lambda epoch, env_step: run.save_best(policy),
                logger=run.logger,
                test_in_train=False,
                halt_fn=run.should_halt,
            )
            run.train(trainer)
        compare(learned_values(policy, mdp), mdp, exact, run.directory)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES))
