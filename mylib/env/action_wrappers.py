"""Wrappers that change an env's actions or its endings."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError

_Recording = gym.utils.RecordConstructorArgs


class ContinuousToDiscrete(gym.ActionWrapper[Any, Any, Any], _Recording):
    """Each axis of a Box becomes a choice among evenly spaced values, its bounds included.

    Args:
        action_per_dim: how many, for all axes or for each.
    """

    def __init__(self, env: gym.Env[Any, Any], action_per_dim: int | list[int]) -> None:
        _Recording.__init__(self, action_per_dim=action_per_dim)
        gym.ActionWrapper.__init__(self, env)
        if not (isinstance(box := env.action_space, spaces.Box) and box.is_bounded()):
            raise UsageError(f"ContinuousToDiscrete needs a Box with bounds, not {box}")
        counts = np.broadcast_to(action_per_dim, box.shape)
        self.action_space = spaces.MultiDiscrete(counts)
        self._low, self._spacing = box.low, (box.high - box.low) / np.maximum(counts - 1, 1)

    def action(self, act: Any) -> np.ndarray:
        """Of one action, or of a batch."""
        return (self._low + np.asarray(act) * self._spacing).astype(self._low.dtype)


class MultiDiscreteToDiscrete(gym.ActionWrapper[Any, Any, Any], _Recording):
    """Numbers every combination of a MultiDiscrete's choices. The last part changes fastest."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        _Recording.__init__(self)
        gym.ActionWrapper.__init__(self, env)
        if not isinstance(parts := env.action_space, spaces.MultiDiscrete) or parts.nvec.ndim > 1:
            raise UsageError(f"MultiDiscreteToDiscrete needs a flat MultiDiscrete, not {parts}")
        self._parts, self.action_space = parts, spaces.Discrete(int(parts.nvec.prod()))

    def action(self, act: Any) -> np.ndarray:
        """Of one action, or of a batch."""
        return np.stack(np.unravel_index(act, self._parts.nvec.tolist()), -1) + self._parts.start


class TruncatedAsTerminated(gym.Wrapper[Any, Any, Any, Any], _Recording):
    """Makes a time limit a true end, for an env whose observations show the time."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        _Recording.__init__(self)
        gym.Wrapper.__init__(self, env)

    def step(self, act: Any) -> Any:
        obs, rew, terminated, truncated, info = self.env.step(act)
        return obs, rew, terminated or truncated, truncated, info
