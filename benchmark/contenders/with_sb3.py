"""The jobs in Stable-Baselines3 and sb3-contrib, whose targets are not double Q."""

import numpy as np
import sb3_models
import work
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv
from work import ENVS, Work


def reference() -> Work:
    model = QRDQN(
        "CnnPolicy",
        DummyVecEnv([work.pong] * ENVS),
        learning_rate=1e-4,
        buffer_size=100_000,
        batch_size=32,
        target_update_interval=500 * ENVS,
        policy_kwargs={"n_quantiles": work.QUANTILES},
        **sb3_models.Q_LEARNING,
    )
    return sb3_models.learning(model, work.PONG_STEPS, [model.policy.optimizer])


def cartpole() -> Work:
    model = sb3_models.dqn(DQN, ENVS, updates=1)
    return sb3_models.learning(model, work.CARTPOLE_STEPS, [model.policy.optimizer])


def ppo() -> Work:
    model = sb3_models.ppo(PPO)
    return sb3_models.learning(model, work.ROLLOUT, [model.policy.optimizer])


def sac(width, batch_size) -> Work:
    model = sb3_models.sac(SAC, width, batch_size)
    optims = [model.actor.optimizer, model.critic.optimizer, model.ent_coef_optimizer]
    return sb3_models.learning(model, work.pendulum_steps(batch_size), optims)


def collect() -> Work:
    model = sb3_models.dqn(DQN, work.COLLECTING_ENVS, updates=0)
    return sb3_models.learning(model, work.CARTPOLE_STEPS)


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
