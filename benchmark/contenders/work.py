"""What all contenders share: the shape of a job, and its inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch
from torch import nn

PONG = "PongNoFrameskip-v4"
ENVS, COLLECTING_ENVS = 10, 16
ACTIONS, QUANTILES = 6, 200
OFFLINE_ROWS = 20_000
PRIORITIZED_RINGS = 100
EPISODE_STEPS = 1000
HIDDEN = [128, 128]
# The units of work in one call, each under a second.
PONG_STEPS, CARTPOLE_STEPS, DRAWS, UPDATES = 200, 1600, 100, 20
# PPO has Stable-Baselines3's defaults, with its 2,048-step rollout shared among eight envs.
PPO_ENVS, ROLLOUT, PASSES, MINIBATCH, PPO_HIDDEN = 8, 2048, 10, 64, [64, 64]
PPO_LOSS = dict(vf_coef=0.5, ent_coef=0.0, max_grad_norm=0.5, gae_lambda=0.95)


@dataclass
class Work:
    """A job that is set up. Each call of `advance` does `units` more steps, draws or updates."""

    advance: Callable[[], object]
    units: int
    optim: torch.optim.Adam | None = None  # a peer's, to be timed fused as well


def cartpole() -> gym.Env:
    return gym.make("CartPole-v1")


def pong() -> gym.Env:
    import ale_py

    gym.register_envs(ale_py)
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(gym.make(PONG)), 4)


def atari_rows(rows: int) -> Iterator[dict]:
    """Made-up steps of all the envs at once, until there are this many rows."""
    rng = np.random.default_rng(0)
    obs = rng.integers(256, size=(ENVS, 1, 84, 84), dtype=np.uint8).repeat(4, 1)
    for step in range(1, rows // ENVS + 1):
        yield dict(
            obs=obs,
            obs_next=obs,
            act=rng.integers(ACTIONS, size=ENVS),
            rew=rng.random(ENVS),
            terminated=np.full(ENVS, step % EPISODE_STEPS == 0),
            truncated=np.zeros(ENVS, bool),
        )


class OwnQRDQN(nn.Module):
    """The Nature network as a user would write it, which no library can tune."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(inplace=True)),
            *(nn.Conv2d(32, 64, 4, 2), nn.ReLU(inplace=True)),
            *(nn.Conv2d(64, 64, 3), nn.ReLU(inplace=True), nn.Flatten()),
            *(nn.Linear(3136, 512), nn.ReLU(inplace=True), nn.Linear(512, ACTIONS * QUANTILES)),
        )

    def forward(self, obs, state=None, info=None):
        out = self.layers(torch.as_tensor(obs, dtype=torch.float32))
        return out.view(-1, ACTIONS, QUANTILES), state


class Worthless(nn.Module):
    """Values every action at 0, so that drawing a batch can be timed without a network."""

    def __init__(self) -> None:
        super().__init__()
        self.values = nn.Parameter(torch.zeros(ACTIONS))

    def forward(self, obs, state=None, info=None):
        return self.values.expand(len(obs), -1), state
