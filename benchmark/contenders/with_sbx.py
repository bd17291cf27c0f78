"""The small jobs in SBX, which compiles its updates with JAX."""

import jax
import sb3_models
import sbx
import work
from work import Work

jax.config.update("jax_platforms", "cpu")


def awaited(model, steps) -> Work:
    """JAX returns before it has computed, so each call waits for the arrays that it left."""
    queue = sb3_models.learning(model, steps).advance

    def advance():
        queue()
        jax.block_until_ready(jax.live_arrays())

    return Work(advance, steps)


def cartpole() -> Work:
    return awaited(sb3_models.dqn(sbx.DQN, work.ENVS, updates=1), work.CARTPOLE_STEPS)


def ppo() -> Work:
    return awaited(sb3_models.ppo(sbx.PPO), work.ROLLOUT)


def sac(width, batch_size) -> Work:
    return awaited(sb3_models.sac(sbx.SAC, width, batch_size), work.pendulum_steps(batch_size))
