"""The collector and the buffer, judged by a plain list of what the envs really did."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Fixed

from mylib.data import Collector, ReplayBuffer, VectorReplayBuffer
from mylib.data.files import HDF5Writer
from mylib.env import DummyVectorEnv
from mylib.policy import BasePolicy

GAMMA = 0.5


@dataclass
class Happened:
    obs: list  # the last `depth` frames
    act: int
    rew: float
    terminated: bool
    truncated: bool
    obs_next: list
    age: int  # earlier steps in its episode

    @property
    def done(self):
        return self.terminated or self.truncated


class Diarist(gym.Env):
    """Never shows the same frame twice, ends episodes at random, and writes down each step."""

    def __init__(self, name, depth, stacks_itself, pads_with_zeros, end_chance):
        self.action_space = gym.spaces.Discrete(3)
        self.observation_space = gym.spaces.Box(0, np.inf, (depth,) if stacks_itself else ())
        self.depth, self.stacks_itself, self.pads_with_zeros = depth, stacks_itself, pads_with_zeros
        self.frame, self.end_chance = 10_000 * name, end_chance
        self.diary = []

    def observe(self):
        return np.array(self.stack if self.stacks_itself else self.frame)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.diary and not self.diary[-1].done:
            self.diary[-1].truncated = True
        self.frame, self.age = self.frame + 1, 0
        self.stack = [0 if self.pads_with_zeros else self.frame] * (self.depth - 1) + [self.frame]
        return self.observe(), {}

    def step(self, action):
        self.frame += 1
        before, self.stack = self.stack, [*self.stack[1:], self.frame]
        rew = float(self.np_random.integers(-3, 4))
        flags = (self.np_random.random(2) < self.end_chance).tolist()
        self.diary.append(Happened(before, int(action), rew, *flags, self.stack, self.age))
        self.age += 1
        return self.observe(), rew, *flags, {}


def plain_nstep_return(rows, n_step):
    total = 0.0
    for k, happened in enumerate(rows[:n_step]):
        total += GAMMA**k * happened.rew
        if happened.done:
            break
    return total + (0 if happened.terminated else GAMMA ** (k + 1) * sum(happened.obs_next))


def sum_of_next_frames(buffer, indices):
    return torch.tensor(buffer[indices].obs_next.reshape(len(indices), -1).sum(1)).double()


calls = st.one_of(
    st.tuples(st.just("steps"), st.integers(1, 12)),
    st.tuples(st.just("episodes"), st.integers(1, 4)),
    st.tuples(st.sampled_from(["reset", "new collector"]), st.just(0)),
)


class World:
    """Some diarists, and the buffer options that suit them."""

    def __init__(self, env_num, depth, layout, ignore_obs_next, end_chance, n_step, seed):
        self.diarists = [
            Diarist(k, depth, layout != "buffer stacks", "zero" in layout, end_chance)
            for k in range(env_num)
        ]
        self.env_num, self.n_step, self.seed = env_num, n_step, seed
        self.options = {
            "stack_num": 1 if layout == "env stacks" else depth,
            "ignore_obs_next": ignore_obs_next,
            "save_only_last_obs": "last only" in layout,
        }

    def play(self, script, buffer):
        """Yields after each call of the script."""
        envs = DummyVectorEnv([lambda env=env: env for env in self.diarists])
        envs.seed(self.seed)
        policy = Fixed(lambda batch: batch.obs.reshape(len(batch.obs), -1)[:, -1] % 3)
        self.collector = Collector(policy, envs, buffer, max_episode_steps=9)
        for call, count in script:
            if call == "steps":
                steps = count * self.env_num
                assert self.collector.collect(n_step=steps)["n/st"] == steps
            elif call == "episodes":
                assert self.collector.collect(n_episode=count)["n/ep"] == count
            elif call == "reset":
                self.collector.reset_env()
            else:
                self.collector = Collector(policy, envs, self.collector.buffer, max_episode_steps=9)
            yield

    def check(self, buffer):
        capacity = buffer.maxsize // self.env_num
        expected = {}  # for each row that may be sampled, what happened from it on
        for k, env in enumerate(self.diarists):
            oldest = max(0, len(env.diary) - capacity)
            for t in range(oldest, len(env.diary)):
                if t - min(env.diary[t].age, self.options["stack_num"] - 1) >= oldest:
                    expected[k * capacity + t % capacity] = env.diary[t:]
        assert buffer.sample_indices(0).tolist() == list(expected)
        if not expected:
            return
        indices = np.concatenate([list(expected), buffer.sample_indices(10)])
        batch = BasePolicy.compute_nstep_return(
            buffer[indices], buffer, indices, sum_of_next_frames, GAMMA, self.n_step
        )
        for index, stored in zip(indices, batch):
            happened = expected[index][0]
            assert np.ravel(stored.obs).tolist() == happened.obs
            assert np.ravel(stored.obs_next).tolist() == happened.obs_next
            assert (stored.act, stored.rew) == (happened.act, happened.rew)
            assert (stored.terminated, stored.truncated) == (
                happened.terminated,
                happened.truncated,
            )
            assert stored.returns.item() == plain_nstep_return(expected[index], self.n_step)


worlds = st.builds(
    World,
    env_num=st.integers(1, 3),
    depth=st.integers(1, 4),
    layout=st.sampled_from(["buffer stacks", "env stacks", "last only", "last only, zero padding"]),
    ignore_obs_next=st.booleans(),
    end_chance=st.sampled_from([0.02, 0.1, 0.4]),
    n_step=st.integers(1, 5),
    seed=st.integers(0, 1000),
)
scripts = st.lists(calls, min_size=1, max_size=6)
pytestmark = pytest.mark.filterwarnings("ignore:An episode was cut off")


@settings(max_examples=200)
@given(world=worlds, capacity=st.integers(1, 14), script=scripts)
def test_the_buffer_holds_exactly_what_happened(world, capacity, script):
    buffer = VectorReplayBuffer(world.env_num * capacity, world.env_num, **world.options)
    for _ in world.play(script, buffer):
        world.check(buffer)


@pytest.mark.thorough
@settings(max_examples=30)
@given(world=worlds, capacity=st.integers(1, 14), script=scripts)
def test_so_does_one_that_is_saved_and_loaded_along_the_way(world, capacity, script):
    buffer = VectorReplayBuffer(world.env_num * capacity, world.env_num, **world.options)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "buffer.hdf5")
        for _ in world.play(script, buffer):
            world.collector.buffer.save_hdf5(path)
            world.collector.buffer = ReplayBuffer.load_hdf5(path)
            world.check(world.collector.buffer)
        with ReplayBuffer.load_hdf5(path, lazy=True) as lazy:
            world.check(lazy)


@pytest.mark.thorough
@settings(max_examples=30)
@given(world=worlds, block=st.sampled_from([1, 2, 8]), script=scripts, lazy=st.booleans())
def test_so_does_a_file_that_was_streamed_to(world, block, script, lazy):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr("mylib.data.formats.writer._MAX_BLOCK_ROWS", block)
        with HDF5Writer(Path(folder, "buffer.hdf5"), world.env_num, **world.options) as writer:
            list(world.play(script, writer))
        world.check(ReplayBuffer.load_hdf5(Path(folder, "buffer.hdf5"), lazy=lazy))
