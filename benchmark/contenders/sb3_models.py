"""The small jobs' models in Stable-Baselines3's interface, which SBX shares."""

from functools import partial

import work
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv
from work import Work

Q_LEARNING = dict(
    n_steps=3,
    train_freq=1,
    learning_starts=32 * work.ENVS,
    exploration_initial_eps=0.1,
    exploration_final_eps=0.1,
    device="cpu",
)


def learning(model, steps, optims=()) -> Work:
    model.set_logger(Logger(None, []))
    model.learn(max(Q_LEARNING["learning_starts"], work.SAC_WARMUP))  # until updates begin
    return Work(partial(model.learn, steps, reset_num_timesteps=False), steps, optims)


def dqn(kind, envs, updates):
    return kind(
        "MlpPolicy",
        DummyVecEnv([work.cartpole] * envs),
        learning_rate=1e-3,
        buffer_size=20_000,
        batch_size=work.DQN_BATCH,
        gradient_steps=updates,
        target_update_interval=100 * envs,
        policy_kwargs={"net_arch": work.HIDDEN},
        **Q_LEARNING,
    )


def ppo(kind):
    return kind(
        "MlpPolicy",
        DummyVecEnv([work.cartpole] * work.PPO_ENVS),
        n_steps=work.ROLLOUT // work.PPO_ENVS,
        batch_size=work.MINIBATCH,
        n_epochs=work.PASSES,
        policy_kwargs={"net_arch": work.PPO_HIDDEN},
        device="cpu",
        **work.PPO_LOSS,
    )


def sac(kind, width, batch_size):
    return kind(
        "MlpPolicy",
        DummyVecEnv([work.pendulum]),
        learning_rate=work.SAC_LR,
        buffer_size=work.SAC_ROWS,
        learning_starts=work.SAC_WARMUP,
        batch_size=batch_size,
        tau=work.TAU,
        gamma=work.GAMMA,
        train_freq=1,
        gradient_steps=1,
        ent_coef=f"auto_{work.FIRST_ALPHA}",
        target_entropy=work.TARGET_ENTROPY,
        policy_kwargs={"net_arch": [width] * 2},
        device="cpu",
    )
