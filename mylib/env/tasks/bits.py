"""Flipping bits until they match a goal (Andrychowicz et al. 2017)."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError


class BitFlipEnv(gym.Env[Any, Any]):
    """Each action flips one bit. A step pays -1 unless it reaches the goal, which ends the episode.

    It has gymnasium-robotics' goal interface, and is cut off after as many steps as it has bits.
    """

    def __init__(self, bits: int = 15) -> None:
        if bits < 1:
            raise UsageError(f"there must be at least 1 bit, got {bits}")
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space, self._bits = spaces.Discrete(bits), bits

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._goal = self.np_random.integers(2, size=(2, self._bits), dtype=np.int8)
        self._steps = 0
        if (self._state == self._goal).all():
            return self.reset()
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state[action] ^= 1
        self._steps += 1
        reached = bool(self.compute_terminated(self._state, self._goal, {}))
        return (
            self._observe(),
            reached - 1.0,
            reached,
            self._steps >= self._bits,
            {"is_success": reached},
        )

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1)

    def _observe(self) -> dict[str, np.ndarray]:
        state = self._state
        return dict(
            observation=state.copy(), achieved_goal=state.copy(), desired_goal=self._goal.copy()
        )
