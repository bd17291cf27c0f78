"""The jobs as mylib does them best: with its network, its emulator and its allocator."""

import gymnasium as gym
import script
import work
from work import Work

from mylib.core.resources import reuse_freed_memory
from mylib.data.transitions import Reads
from mylib.env import make_atari_env
from mylib.net.atari import QRDQN

reuse_freed_memory()


def network():
    return QRDQN(4, 84, 84, work.ACTIONS, work.QUANTILES)


def reference(overlap=0):
    threads = 1 if overlap else None
    _, envs, _ = make_atari_env(work.PONG, 0, work.ENVS, 1, env_threads=threads)
    return script.reference(network(), envs, overlap=bool(overlap))


def cartpole():
    return script.cartpole(gym.make_vec("CartPole-v1", work.ENVS))


def ppo():
    return script.ppo(gym.make_vec("CartPole-v1", work.PPO_ENVS), dist_fn=None)


def sac(width, batch_size):
    return script.sac(width, batch_size)


def collect():
    return script.collect(gym.make_vec("CartPole-v1", work.COLLECTING_ENVS))


def draw(rows):
    """What a loss in torch reads: stacks, actions and returns, and the stacks three steps on."""
    buffer, reads = script.filled(rows), Reads(n_step=3, gamma=0.99)

    def advance():
        for _ in range(work.DRAWS):
            buffer.transitions(buffer.sample_indices(32), reads)

    return Work(advance, work.DRAWS)


def cql(overlap=0):
    return script.cql(network(), overlap=bool(overlap))
