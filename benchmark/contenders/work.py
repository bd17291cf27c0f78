"""What all contenders share: the shape of a job, and its inputs.

It imports no torch, as RLtools cannot share a process with it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

if TYPE_CHECKING:
    from torch.optim import Adam

PONG = "PongNoFrameskip-v4"
ENVS, COLLECTING_ENVS = 10, 16
ACTIONS, QUANTILES = 6, 200
OFFLINE_ROWS = 20_000
PRIORITIZED_RINGS = 100
EPISODE_STEPS, NOISE_SCREENS = 1000, 500
HIDDEN, DQN_BATCH = [128, 128], 64
# The units of work in one call, which takes the slowest contender about a second or two.
PONG_STEPS, CARTPOLE_STEPS, DRAWS, UPDATES = 200, 1600, 100, 20
# PPO has Stable-Baselines3's defaults, with its 2,048-step rollout shared among eight envs.
PPO_ENVS, ROLLOUT, PASSES, MINIBATCH, PPO_HIDDEN = 8, 2048, 10, 64, [64, 64]
PPO_LOSS = dict(vf_coef=0.5, ent_coef=0.0, max_grad_norm=0.5, gae_lambda=0.95)
# SAC has RLtools' defaults. Each step of its one env is followed by an update of both critics,
# their targets, the actor and the temperature, all from one batch with 1-step returns.
SAC, WIDE_SAC = (64, 100), (256, 256)  # the width of both hidden layers, and the batch's size
SAC_LR, TAU, GAMMA, FIRST_ALPHA, TARGET_ENTROPY = 1e-3, 0.005, 0.99, 0.5, -1.0
SAC_ROWS = 10_000
SAC_WARMUP = 256  # steps before the first update, enough for either batch; they are not timed


@dataclass
class Work:
    """A job that is set up. Each call of `advance` does `units` more steps, draws or updates."""

    advance: Callable[[], object]
    units: int
    optims: Sequence["Adam"] = ()  # a peer's, to be timed fused as well


def pendulum_steps(batch_size: int) -> int:
    """In one call of a SAC job."""
    return 20_000 // batch_size


def cartpole() -> gym.Env:
    return gym.make("CartPole-v1")


def pendulum() -> gym.Env:
    """Its actions run from -1 to 1, as RLtools requires."""
    return gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(-1), np.float32(1))


def pong() -> gym.Env:
    import ale_py

    gym.register_envs(ale_py)
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(gym.make(PONG)), 4)


def atari_rows(rows: int) -> Iterator[dict]:
    """Made-up steps of all the envs at once, until there are this many rows."""
    rng = np.random.default_rng(0)
    # So many screens of noise that a batch has next to no two alike, and so no scenery to share.
    noise = rng.integers(256, size=(ENVS, NOISE_SCREENS, 84, 84), dtype=np.uint8)
    for step in range(1, rows // ENVS + 1):
        first = step - (step - 1) % EPISODE_STEPS  # an episode starts from this frame, repeated
        frames = noise.take(np.arange(step - 3, step + 2).clip(first), axis=1, mode="wrap")
        yield dict(
            obs=frames[:, :-1],
            obs_next=frames[:, 1:],
            act=rng.integers(ACTIONS, size=ENVS),
            rew=rng.random(ENVS),
            terminated=np.full(ENVS, step % EPISODE_STEPS == 0),
            truncated=np.zeros(ENVS, bool),
        )
