"""A small task that needs memory."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

_POSITIONS = [0, 2]


def without_velocities(**kwargs: Any) -> gym.Env[Any, Any]:
    """CartPole that shows where the cart and the pole are, but not how fast they move."""
    env = CartPoleEnv(**kwargs)
    high = env.observation_space.high[_POSITIONS]  # type: ignore[attr-defined]
    space = gym.spaces.Box(-high, high)
    return gym.wrappers.TransformObservation(env, lambda obs: obs[_POSITIONS], space)
