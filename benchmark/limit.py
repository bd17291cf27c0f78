"""The most steps a second that this machine could give each job.

A step costs at least its matrix products, at the speed that all the cores reach on a large one,
and then the env's own time. Activations, losses, Adam and the buffer count as free.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

import gymnasium as gym
import numpy as np
import torch
from contenders import work

from mylib.env import make_atari_env
from mylib.env.adapt import backend_of

REFERENCE_FLOP_PER_UPDATE = 3.2e9
SIDE, ENV_STEPS = 2048, 1000
CARTPOLE_OBS, CARTPOLE_ACTIONS, PENDULUM_OBS, PENDULUM_ACTIONS = 4, 2, 3, 1
Q_NETWORK = [CARTPOLE_OBS, *work.HIDDEN, CARTPOLE_ACTIONS]


@cache
def matrix_speed() -> float:
    """FLOP/s in float32. Whether torch's library or NumPy's is faster depends on the CPU."""
    tensor = torch.randn(SIDE, SIDE)
    array = tensor.numpy()
    seconds = min(_fastest(lambda: tensor @ tensor, 10), _fastest(lambda: array @ array, 10))
    return 2 * SIDE**3 / seconds


@dataclass(frozen=True)
class Limit:
    """What one step of one env costs."""

    flop: float
    env_seconds: float
    flop_per_second: float = field(default_factory=matrix_speed)

    @property
    def rate(self) -> float:
        return 1 / (self.flop / self.flop_per_second + self.env_seconds)


def forward(widths: list[int]) -> int:
    """The FLOP for one row. Either gradient, the weights' or the inputs', costs the same again."""
    return sum(2 * inputs * outputs for inputs, outputs in pairwise(widths))


def trained(widths: list[int]) -> int:
    """A forward pass and both gradients, of which the first layer needs only the weights'."""
    return 2 * forward(widths) + forward(widths[1:])


def reference() -> Limit:
    envs, ids = make_atari_env(work.PONG, 0, work.ENVS, 1)[1], np.arange(work.ENVS)
    envs.reset()
    backend, steps = backend_of(envs), 50
    seconds = _fastest(lambda: [backend.advance(ids % 6, ids, {}) for _ in range(steps)], 5)
    return Limit(REFERENCE_FLOP_PER_UPDATE / work.ENVS, seconds / steps / work.ENVS)


def collect(native: bool) -> Limit:
    return Limit(forward(Q_NETWORK), _cartpole_seconds(work.COLLECTING_ENVS, native))


def dqn(native: bool) -> Limit:
    acting = target = forward(Q_NETWORK)
    update = work.DQN_BATCH * (target + trained(Q_NETWORK))
    return Limit(acting + update / work.ENVS, _cartpole_seconds(work.ENVS, native))


def ppo(native: bool) -> Limit:
    networks = [[CARTPOLE_OBS, *work.PPO_HIDDEN, outputs] for outputs in (CARTPOLE_ACTIONS, 1)]
    flop = sum(forward(widths) + work.PASSES * trained(widths) for widths in networks)
    return Limit(flop, _cartpole_seconds(work.PPO_ENVS, native))


def sac(width: int, batch_size: int) -> Limit:
    actor = [PENDULUM_OBS, width, width, 2 * PENDULUM_ACTIONS]
    critic = [PENDULUM_OBS + PENDULUM_ACTIONS, width, width, 1]
    target = forward(actor) + 2 * forward(critic)
    critics_step = 2 * trained(critic)
    actors_step = trained(actor) + 2 * 2 * forward(critic)  # through both critics, and back
    update = batch_size * (target + critics_step + actors_step)
    return Limit(forward(actor) + update, _single_env_seconds(work.pendulum()))


def _cartpole_seconds(count: int, native: bool) -> float:
    """In gymnasium's `native` vector env, which steps `count` as arrays, or else one by one."""
    if not native:
        return _single_env_seconds(work.cartpole())
    envs = gym.make_vec("CartPole-v1", count)
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(ENV_STEPS)]
    return _fastest(lambda: [envs.step(act) for act in actions], 5) / ENV_STEPS / count


def _single_env_seconds(env: gym.Env) -> float:
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(ENV_STEPS)]

    def play() -> None:
        for act in actions:
            _, _, terminated, truncated, _ = env.step(act)
            if terminated or truncated:
                env.reset()

    return _fastest(play, 5) / ENV_STEPS


def _fastest(call: Callable[[], object], repeats: int) -> float:
    def seconds() -> float:
        began = time.perf_counter()
        call()
        return time.perf_counter() - began

    return min(seconds() for _ in range(repeats))
