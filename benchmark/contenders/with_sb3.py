"""The jobs in Stable-Baselines3 and sb3-contrib, whose targets are not double Q."""

from functools import partial

import numpy as np
import work
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv
from work import ENVS, Work

SHARED = dict(
    n_steps=3,
    train_freq=1,
    learning_starts=32 * ENVS,
    exploration_initial_eps=0.1,
    exploration_final_eps=0.1,
    device="cpu",
)


def training(model, steps, updates=True) -> Work:
    model.set_logger(Logger(None, []))
    model.learn(model.learning_starts)
    optim = model.policy.optimizer if updates else None
    return Work(lambda: model.learn(steps, reset_num_timesteps=False), steps, optim)


def reference() -> Work:
    model = QRDQN(
        "CnnPolicy",
        DummyVecEnv([work.pong] * ENVS),
        learning_rate=1e-4,
        buffer_size=100_000,
        batch_size=32,
        target_update_interval=500 * ENVS,
        policy_kwargs={"n_quantiles": work.QUANTILES},
        **SHARED,
    )
    return training(model, work.PONG_STEPS)


def small_dqn(count, updates):
    return DQN(
        "MlpPolicy",
        DummyVecEnv([work.cartpole] * count),
        learning_rate=1e-3,
        buffer_size=20_000,
        batch_size=64,
        gradient_steps=updates,
        target_update_interval=100 * count,
        policy_kwargs={"net_arch": work.HIDDEN},
        **SHARED,
    )


def cartpole() -> Work:
    return training(small_dqn(ENVS, 1), work.CARTPOLE_STEPS)


def ppo() -> Work:
    model = PPO(
        "MlpPolicy",
        DummyVecEnv([work.cartpole] * work.PPO_ENVS),
        n_steps=work.ROLLOUT // work.PPO_ENVS,
        batch_size=work.MINIBATCH,
        n_epochs=work.PASSES,
        policy_kwargs={"net_arch": work.PPO_HIDDEN},
        device="cpu",
        **work.PPO_LOSS,
    )
    model.set_logger(Logger(None, []))
    advance = partial(model.learn, work.ROLLOUT, reset_num_timesteps=False)
    return Work(advance, work.ROLLOUT, model.policy.optimizer)


def collect() -> Work:
    return training(small_dqn(work.COLLECTING_ENVS, 0), work.CARTPOLE_STEPS, updates=False)


def draw(rows) -> Work:
    frames, actions = spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(work.ACTIONS)
    buffer = NStepReplayBuffer(rows, frames, actions, "cpu", ENVS, n_steps=3, gamma=0.99)
    for step in work.atari_rows(rows):
        fields = (step[key] for key in ("obs", "obs_next", "act", "rew", "terminated"))
        buffer.add(*fields, [{}] * ENVS)

    def advance():
        for _ in range(work.DRAWS):
            buffer.sample(32)

    return Work(advance, work.DRAWS)
